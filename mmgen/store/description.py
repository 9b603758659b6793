"""What `config.json` says about a trained model: all that is needed to use its weights.

The names of the types below, and of their fields, are part of the run folder's format.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

from mmgen.data import preprocessing
from mmgen.data.dataset import ClassName
from mmgen.errors import UserError
from mmgen.models import cnn, conditional_va, dpbn, likelihoods, max_margin, rbm, tied, untied_vae
from mmgen.nets import architecture


@dataclass(frozen=True)
class Description:
    model: Any
    preprocessing: preprocessing.Preprocessing
    classes: tuple[ClassName, ...]
    example_shape: tuple[int, ...]
    columns: tuple[str, ...] = ()


_TYPES = {
    cls.__name__: cls
    for cls in (
        Description,
        *(architecture.Architecture, architecture.Conv, architecture.Dense, architecture.Grid),
        *(preprocessing.Pixels, preprocessing.ContrastNormalized, preprocessing.Ranged),
        preprocessing.Standardized,
        *(likelihoods.Bernoulli, likelihoods.Gaussian),
        *(max_margin.MaxMarginVae, cnn.Cnn, conditional_va.ConditionalVa),
        *(dpbn.Dpbn, dpbn.Pbn, rbm.Rbm, tied.TiedAutoencoder, untied_vae.UntiedVae),
    )
}


def to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {f.name: to_json(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    return [to_json(item) for item in value] if isinstance(value, tuple) else value


def from_json(value: Any) -> Any:
    if isinstance(value, dict):
        if value["type"] not in _TYPES:
            raise UserError(f"This run has a {value['type']}, which {__name__} does not list.")
        fields = {name: from_json(item) for name, item in value.items() if name != "type"}
        return _TYPES[value["type"]](**fields)
    return tuple(from_json(item) for item in value) if isinstance(value, list) else value
