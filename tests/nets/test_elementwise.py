import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mmgen.nets.cpu.elementwise import dropout, max_pool, relu


def test_pooling_and_relu_match_flax_even_on_ties(rng):
    x = jnp.asarray(rng.integers(-2, 3, (6, 4, 3, 5)), float)
    weights = rng.normal(size=(3, 2, 3, 5))

    def flax_pool(x):
        return jnp.moveaxis(nn.max_pool(jnp.moveaxis(x, 2, 0), (2, 2), (2, 2)), 0, 2)

    ours = jax.value_and_grad(lambda x: jnp.sum(weights * relu(max_pool(x))))(x)
    theirs = jax.value_and_grad(lambda x: jnp.sum(weights * nn.relu(flax_pool(x))))(x)
    jax.tree.map(np.testing.assert_allclose, ours, theirs)


@pytest.mark.parametrize("rate", [0.5, 0.25, 0.3, 0.125])
def test_dropout_drops_its_rate_independently_and_keeps_the_mean(rate):
    keys = jax.random.split(jax.random.key(0), 4000)
    y = np.asarray(dropout(keys, jnp.ones((2, 4000, 37)), rate))
    assert (y == 0).mean() == pytest.approx(rate, abs=0.005)
    assert y.mean() == pytest.approx(1, abs=0.01)
    assert abs(np.corrcoef(np.hstack(y).T) - np.eye(74)).max() < 0.08


def test_an_examples_mask_depends_on_its_key_alone():
    keys, x = jax.random.split(jax.random.key(0), 4), jnp.ones((3, 3, 4, 8))
    np.testing.assert_array_equal(
        dropout(keys, x, 0.5)[:, :, 2:], dropout(keys[2:], x[:, :, 2:], 0.5)
    )
