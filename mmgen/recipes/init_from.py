"""The trained weights that `--init_from` names."""

from pathlib import Path

import jax
import jax.numpy as jnp

from mmgen.data.dataset import ClassName
from mmgen.errors import UserError
from mmgen.models.max_margin import MaxMarginVae
from mmgen.protocol import Params
from mmgen.store import weights
from mmgen.store.folder import RunFolder

_NETWORKS = ("encoder", "posterior", "decoder")


def starting_weights(origin: str, model: MaxMarginVae, classes: tuple[ClassName, ...]) -> Params:
    """The networks in a run or an `.npz`, and the classifier too if it is for the same classes.

    Args:
        origin: A run folder, a workdir with one run, or a file of weights. Empty gives none.
        model: What the weights must fit.
        classes: Those of the data that it will be trained on.
    """
    if not origin:
        return {}
    path = Path(origin).expanduser()
    folder = RunFolder(path.parent) if path.is_file() else RunFolder.find(path)
    params = weights.read(path) if path.is_file() else folder.read_model()[1]
    if not (start := {name: params[name] for name in _NETWORKS if name in params}):
        raise UserError(f"--init_from={path} holds no encoder or decoder. Name a VAE's weights.")
    fresh = jax.eval_shape(model.init, jax.random.key(0), jnp.zeros((1, *model.shape)))
    if problem := weights.misfit(start, {name: fresh[name] for name in start}):
        raise UserError(
            f"--init_from={origin} does not fit this network: {problem}. Use the same --network, "
            "--latents and image size."
        )
    # A bare file does not say what its classes are, so there the shape decides.
    is_of_run = folder.is_run and (path.is_dir() or path.name == "weights.npz")
    has_other_classes = is_of_run and folder.read_config()["trained"]["classes"] != list(classes)
    if has_other_classes or weights.misfit(params.get("classifier"), fresh["classifier"]):
        return start
    return start | {"classifier": params["classifier"]}
