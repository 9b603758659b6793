"""Plain Flax layers give the same values and gradients through our CPU layers as through XLA's."""

from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from mmgen.nets import calling
from mmgen.nets.cpu.rewriting import tuned

KEY = jax.random.key(0)


class Scanned(nn.Module):
    @nn.compact
    def __call__(self, x):
        def block(conv, x, _):
            return nn.relu(conv(x)), None

        scan = nn.scan(block, variable_axes={"params": 0}, split_rngs={"params": True}, length=2)
        return scan(nn.remat(nn.Conv)(10, (3, 3)), x, None)[0]


class ChannelsFirst(nn.Module):
    @nn.compact
    def __call__(self, x):
        kernel = self.param("kernel", nn.initializers.normal(), (4, x.shape[1], 3, 3))
        return jax.jit(partial(lax.conv, window_strides=(1, 1), padding="SAME"))(x, kernel)


LAYERS = {
    "3x3": nn.Conv(12, (3, 3)),
    "few outputs": nn.Conv(2, (5, 5), padding=4),
    "1x1": nn.Conv(12, (1, 1)),
    "even": nn.Conv(12, (4, 4)),
    "strided": nn.Conv(12, (3, 2), strides=(2, 3)),
    "dilated": nn.Conv(12, (3, 3), kernel_dilation=2, padding="VALID"),
    "cropping": nn.Conv(12, (3, 3), padding=[(-1, 2), (0, -2)]),
    "grouped": nn.Conv(6, (3, 3), feature_group_count=2),
    "depthwise": nn.Conv(10, (3, 3), feature_group_count=10),
    "1-D": nn.Conv(4, (3,), padding="CAUSAL"),
    "transposed": nn.ConvTranspose(12, (4, 4), (2, 2)),
    "transposed, valid": nn.ConvTranspose(3, (3, 3), (3, 3), "VALID"),
    "transposed, short": nn.ConvTranspose(12, (1, 1), (2, 2)),
    "pooled": nn.Sequential([nn.Conv(12, (3, 3)), lambda x: nn.max_pool(x, (2, 2), (2, 2))]),
    "scanned": Scanned(),
    "channels first": ChannelsFirst(),
}


@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_match_and_no_convolution_is_left(name, rng):
    layer, x = LAYERS[name], np.float32(rng.normal(size=(3, 7, 6, 10)))
    params = jax.tree.map(
        lambda a: np.float32(0.2 * rng.normal(size=a.shape)), jax.eval_shape(layer.init, KEY, x)
    )

    def results(wrap, params, x):
        y, backward = jax.vjp(lambda p, x: wrap(lambda: layer.apply(p, x)), params, x)
        return y, backward(jnp.sin(y))

    ours = jax.jit(partial(results, tuned)).lower(params, x)
    assert "stablehlo.convolution" not in ours.as_text()
    assert "select_and_scatter" not in ours.as_text()
    expected = jax.jit(partial(results, lambda fn: fn()))(params, x)
    for got, wanted in zip(
        *map(jax.tree.leaves, (ours.compile()(params, x), expected)), strict=True
    ):
        np.testing.assert_allclose(got, wanted, atol=3e-4 * abs(wanted).max())


def test_an_accelerator_keeps_the_convolution(rng):
    layer, x = LAYERS["3x3"], jnp.zeros((3, 7, 6, 10))
    traced = jax.jit(lambda p: tuned(lambda: layer.apply(p, x))).trace(layer.init(KEY, x))
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert text.count("stablehlo.convolution") == 1 and "dot_general" not in text


def test_dropout_follows_each_examples_key_and_not_its_batch():
    def masks(keys):
        def draw(key):
            first, second = jax.random.split(key)
            return [jax.random.bernoulli(k, 0.3, (len(keys), 2000)) for k in (first, second, first)]

        return np.array(tuned(draw, keys))

    keys = jax.random.split(KEY, 6)
    whole = masks(keys)
    np.testing.assert_array_equal(masks(keys[4:]), whole[:, 4:])
    np.testing.assert_array_equal(whole[0], whole[2])
    assert whole.mean() == pytest.approx(0.3, abs=0.01)
    assert abs(np.corrcoef(whole[:2].reshape(12, -1)) - np.eye(12)).max() < 0.1


def test_flaxs_dropout_is_such_a_draw_and_a_fixed_random_matrix_is_not():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x, train):
            fixed = jax.random.normal(jax.random.key(1), (4, 50))
            return nn.Dropout(0.5, deterministic=not train)(x), fixed

    keys = jax.random.split(KEY, 4)
    (whole, fixed), (part, _) = (
        calling.apply("net", Net(), {"net": {}}, jnp.ones((len(own), 50)), own)
        for own in (keys, keys[2:])
    )
    np.testing.assert_array_equal(part, whole[2:])
    np.testing.assert_array_equal(fixed, jax.random.normal(jax.random.key(1), (4, 50)))
