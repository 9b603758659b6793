"""The trained weights that `--init_from` names."""

from pathlib import Path

import jax
import jax.numpy as jnp

from mmgen.data.dataset import ClassName, Dataset
from mmgen.data.preprocessing import Preprocessing
from mmgen.data.scaling import white_level
from mmgen.data.tables.columns import Column
from mmgen.errors import UserError
from mmgen.models.max_margin import MaxMarginVae
from mmgen.protocol import Params
from mmgen.store import weights
from mmgen.store.description import from_json
from mmgen.store.folder import RunFolder

_NETWORKS = ("encoder", "posterior", "decoder")


def starting_weights(
    origin: str, model: MaxMarginVae, classes: tuple[ClassName, ...], trains: bool
) -> Params:
    """The networks in a run or an `.npz`, and the classifier too if it is for the same classes.

    Args:
        origin: A run folder, a workdir with one run, or a file of weights. Empty gives none.
        model: What the weights must fit.
        classes: Those of the data that it will be trained on.
        trains: Whether it will be trained at all. If so, a classifier that Pegasos fitted is left
            behind, since its weights are on another scale. It then starts at zero, as in the paper.
    """
    if not origin:
        return {}
    path, folder = Path(origin).expanduser(), _run(origin)
    params = folder.read_model()[1] if folder else weights.read(path)
    if not (start := {name: params[name] for name in _NETWORKS if name in params}):
        raise UserError(f"--init_from={path} holds no encoder or decoder. Name a VAE's weights.")
    fresh = jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, *model.shape)))
    if problem := weights.misfit(start, {name: fresh[name] for name in start}):
        raise UserError(
            f"--init_from={origin} does not fit this network: {problem}. Use the same --network, "
            "--latents and image size."
        )
    # A bare file does not say what its classes are, so there the shape decides.
    config = folder.read_config() if folder else {}
    has_other_classes = config and config["trained"]["classes"] != list(classes)
    is_of_pegasos = trains and config.get("settings", {}).get("C") == 0
    if (
        has_other_classes
        or is_of_pegasos
        or weights.misfit(params.get("classifier"), fresh["classifier"])
    ):
        return start
    return start | {name: params[name] for name in ("classifier", "labels") if name in params}


def preprocessing_of(origin: str, data: Dataset, own: Preprocessing) -> Preprocessing:
    """The run's own scaling or bins in place of `own`, since its weights expect no others."""
    if not origin or not (folder := _run(origin)) or white_level(data):
        return own
    theirs = from_json(folder.read_config()["trained"])
    if not theirs or type(theirs.preprocessing) is not type(own):
        return own
    if _meanings(theirs.schema) != _meanings(data.schema):
        raise UserError(
            f"--init_from={origin} was trained on other columns or categories. Give the table the "
            "same ones, in the same order."
        )
    return theirs.preprocessing if theirs.example_shape == data.example_shape else own


def _meanings(schema: tuple[Column, ...]) -> list[tuple]:
    """What each value stands for. Files and frames spell true and false differently."""
    return [(column.name, [str(each).lower() for each in column.categories]) for column in schema]


def _run(origin: str) -> RunFolder | None:
    """The run that `origin` is, or is the weights of."""
    path = Path(origin).expanduser()
    if not path.is_file():
        return RunFolder.find(path)
    folder = RunFolder(path.parent)
    return folder if path.name == "weights.npz" and folder.is_run and folder.is_done else None
