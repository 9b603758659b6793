import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from mmgen.nets.cpu.conv import conv, unpool_conv


def reference(x, kernel, padding, unpool):
    if unpool:
        x = jnp.zeros((2 * x.shape[0], 2 * x.shape[1], *x.shape[2:])).at[::2, ::2].set(x)
    pad = [(len(kernel) - 1,) * 2] * 2 if padding == "full" else padding.upper()
    return lax.conv_general_dilated(x, kernel, (1, 1), pad, None, None, ("HWNC", "HWIO", "HWNC"))


@pytest.mark.parametrize("padding", ["valid", "same", "full"])
@pytest.mark.parametrize(
    ("height", "width", "size", "cin", "cout", "unpool"),
    [
        (3, 3, 3, 9, 2, False),
        (5, 7, 3, 16, 9, False),
        (12, 13, 3, 9, 16, False),
        (31, 4, 3, 9, 3, False),
        (67, 3, 3, 9, 3, False),
        (9, 7, 5, 3, 4, False),
        (5, 3, 3, 4, 9, True),
        (3, 7, 5, 9, 2, True),
        (3, 2, 1, 2, 9, True),
    ],
)
def test_values_and_gradients_match_xla(rng, padding, height, width, size, cin, cout, unpool):
    x = rng.normal(size=(height, width, 3, cin)).astype(np.float32)
    kernel = rng.normal(size=(size, size, cin, cout)).astype(np.float32)

    @jax.jit
    def both(x, kernel):
        def with_gradients(fn):
            y, pullback = jax.vjp(fn, x, kernel)
            return y, *pullback(jnp.sin(jnp.arange(y.size)).reshape(y.shape))

        return (
            with_gradients(lambda x, k: (unpool_conv if unpool else conv)(x, k, padding)),
            with_gradients(lambda x, k: reference(x, k, padding, unpool)),
        )

    for ours, expected in zip(*both(x, kernel), strict=True):
        np.testing.assert_allclose(ours, expected, atol=5e-5 * abs(expected).max())


@pytest.mark.parametrize("padding", ["valid", "same", "full"])
def test_a_lone_example_matches_xla(rng, padding):
    x, kernel = jnp.array(rng.normal(size=(6, 5, 1, 9))), jnp.array(rng.normal(size=(3, 3, 9, 10)))
    ours = jax.jit(conv, static_argnums=2)(x, kernel, padding)
    np.testing.assert_allclose(ours, reference(x, kernel, padding, False), atol=1e-4)


@pytest.mark.parametrize("unpool", [False, True])
def test_the_accelerators_path_gives_the_same_values(rng, monkeypatch, unpool):
    monkeypatch.setattr(lax, "platform_dependent", lambda *args, cpu, default: default(*args))
    x, kernel = rng.normal(size=(5, 3, 2, 4)), rng.normal(size=(3, 3, 4, 2))
    for padding in ("valid", "same", "full"):
        ours = (unpool_conv if unpool else conv)(jnp.asarray(x), jnp.asarray(kernel), padding)
        np.testing.assert_allclose(ours, reference(x, kernel, padding, unpool), atol=1e-5)


@pytest.mark.parametrize(("platform", "uses_xla"), [("cpu", False), ("cuda", True), ("tpu", True)])
def test_only_accelerators_get_xlas_convolution(platform, uses_xla):
    gradient = jax.jit(jax.grad(lambda x, kernel: conv(x, kernel, "same").sum(), (0, 1)))
    exported = jax.export.export(gradient, platforms=[platform])
    module = exported(jnp.ones((5, 5, 2, 16)), jnp.ones((3, 3, 16, 16))).mlir_module()
    assert ("stablehlo.convolution" in module) == uses_xla
