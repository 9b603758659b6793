"""A missing value reaches neither the loss nor its gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mmgen.models.classifier import Hyper
from mmgen.models.likelihoods import Bernoulli, Gaussian
from mmgen.models.max_margin import MaxMarginVae
from mmgen.models.rbm import Rbm
from mmgen.models.tied import TiedAutoencoder
from mmgen.models.untied_vae import UntiedVae
from mmgen.nets.papers import Sizes, table
from mmgen.protocol import Batch


def vae(likelihood, **options):
    encoder, decoder = table(Sizes((6,), *likelihood.output_shape((1,))))
    networks = {"encoder": encoder.clone(reads_missing=True), "decoder": decoder, "latents": 2}
    options |= {"shape": (6,), "classes": 2, "masking": 0.2, "has_missing": True}
    return MaxMarginVae(**networks, likelihood=likelihood, **options)


@pytest.mark.parametrize(
    "model",
    [
        vae(Bernoulli(), binarize=True),
        vae(Gaussian(0.05)),
        *(kind((2,), ("unit",), 2, True) for kind in (TiedAutoencoder, UntiedVae, Rbm)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_output_for_a_missing_value_gets_no_gradient(model, rng):
    x, keys = rng.uniform(0.1, 0.9, (20, 6)), jax.random.split(jax.random.key(0), 20)
    params = jax.jit(model.init)(keys[0], x)
    x[:, 0] = np.nan
    batch, hyper = Batch(x, np.arange(20) % 2, np.ones(20)), Hyper(1.0, 1.0, 0.0, 1.0, 0.0, 20)
    grads = jax.jit(jax.grad(lambda p: model.loss(p, batch, keys, hyper)[0].sum()))(params)
    assert all(jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(grads))
    if not isinstance(model, Rbm):  # A density over whole rows takes the gap as its mean.
        bias = grads["decoder"][max(grads["decoder"])]["bias"]
        assert bias[0] == 0 and bias[1] != 0
