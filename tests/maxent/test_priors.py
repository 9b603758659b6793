import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmgen import maxent

LOG_PARTITIONS = {
    "real": lambda a: a**2 / 2,
    "positive": lambda a: a**2 / 2 + mpmath.log(2 * mpmath.ncdf(a)),
    "unit": lambda a: mpmath.log(mpmath.expm1(a) / a),
    "positive_exponential": lambda a: -mpmath.log(1 - a),
}
MAGNITUDES = np.concatenate([np.logspace(-5, 3, 33), np.linspace(0.3, 6, 20), [0.999, 1.001]])


@pytest.mark.parametrize("data_range", maxent.DATA_RANGES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_log_partition_activation_and_slope_match_mpmath(float64, data_range, dtype, tolerance):
    a = np.concatenate([-MAGNITUDES, MAGNITUDES]).astype(dtype)
    a = a[a < 1] if data_range == "positive_exponential" else a
    with mpmath.workdps(40):
        derivatives = [list(mpmath.diffs(LOG_PARTITIONS[data_range], float(v), 2)) for v in a]
    slope_by_autodiff = jax.vmap(jax.grad(jax.grad(maxent.log_partition)), (0, None))
    functions = maxent.log_partition, maxent.activation, maxent.activation_slope, slope_by_autodiff
    for order, function in zip((0, 1, 2, 2), functions, strict=True):
        ours = jax.jit(function, static_argnums=1)(a, data_range)
        assert ours.dtype == dtype
        np.testing.assert_allclose(ours, np.array(derivatives, float)[:, order], tolerance)


def test_known_values():
    a = jnp.array([0.0, -100.0, 20.0])
    np.testing.assert_allclose(maxent.activation(a, "unit"), [0.5, 0.01, 0.95], 1e-6)
    np.testing.assert_allclose(maxent.activation_slope(a, "unit"), [1 / 12, 1e-4, 0.0025], 1e-5)
    tg = maxent.activation(jnp.array([-6.0, -10.0, -100.0]), "positive")
    np.testing.assert_allclose(tg, [0.1584826, 0.0980932, 0.0099980], 1e-5)


@pytest.mark.parametrize("data_range", ["unit", "positive"])
def test_higher_derivatives_are_right_where_the_formulas_change(float64, data_range):
    a = jnp.array([0.0, 1.0, -1.0, 20.0, -100.0, 1000.0])
    third = jax.vmap(jax.grad(jax.grad(maxent.activation)), (0, None))(a, data_range)
    ahead, behind = (maxent.activation_slope(a + step, data_range) for step in (1e-5, -1e-5))
    np.testing.assert_allclose(third, (ahead - behind) / 2e-5, atol=1e-8)


@given(st.floats(-(2.0**50), 2.0**50, width=32))
def test_activations_stay_in_their_ranges(a):
    assert maxent.activation(a, "positive") > 0
    assert 0 < maxent.activation(a, "unit") <= 1


def test_a_small_scale_gives_relu():
    a = jnp.linspace(-3, 3, 13)
    np.testing.assert_allclose(maxent.activation(a, "positive", scale=1e-4), a.clip(0), atol=1e-4)


def test_an_unknown_range_is_an_error():
    with pytest.raises(ValueError, match=r"one of real, positive.*'binary'"):
        maxent.activation(0.0, "binary")
