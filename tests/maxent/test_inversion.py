import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from jax.sharding import PartitionSpec
from jax.test_util import check_grads
from scipy import optimize

from mmgen import maxent


def inside(rng, data_range, shape):
    """Data that crowds the range's edges, as pixels do."""
    p = rng.beta(0.2, 0.6, shape).clip(0.005, 0.995)
    scaled = {"real": 10 * p - 3, "positive": 10 * p, "unit": p, "positive_exponential": 200 * p}
    return scaled[data_range].astype(np.float32)


def problem(rng, data_range="unit", examples=6, inputs=20, features=4):
    weights = rng.normal(size=(inputs, features)).astype(np.float32)
    return inside(rng, data_range, (examples, inputs)) @ weights, weights


def test_the_gaussian_prior_gives_least_squares(rng):
    z, weights = problem(rng, "real")
    x, _ = maxent.reconstruct(z, weights, "real")
    np.testing.assert_allclose(x, z @ np.linalg.pinv(weights), atol=1e-4)


def test_the_exponential_prior_gives_burgs_maximum_entropy(rng, float64):
    weights = np.hstack([np.ones((6, 1)), rng.normal(size=(6, 1))])
    start = rng.uniform(0.5, 3, 6)
    best = optimize.minimize(
        lambda x: -np.log(x).sum(),
        start,
        bounds=[(1e-3, None)] * 6,
        constraints=optimize.LinearConstraint(weights.T, start @ weights, start @ weights),
        tol=1e-14,
    )
    x, _ = maxent.reconstruct(start @ weights, weights, "positive_exponential")
    np.testing.assert_allclose(x, best.x, 1e-5)


@pytest.mark.parametrize("data_range", maxent.DATA_RANGES)
@given(seed=st.integers(0, 10**6), log_scale=st.integers(-6, 6), log_condition=st.integers(0, 4))
@example(seed=1859, log_scale=0, log_condition=0)
def test_converges_whatever_the_scale_and_correlation(data_range, seed, log_scale, log_condition):
    rng = np.random.default_rng(seed)
    left = np.linalg.qr(rng.normal(size=(100, 5)) + rng.integers(2))[0]
    right = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    mixed = left * np.logspace(0, -log_condition, 5) @ right
    weights = (mixed * np.logspace(0, log_scale, 5)).astype(np.float32)
    z = inside(rng, data_range, (8, 100)) @ weights
    x, solution = maxent.reconstruct(z, weights, data_range)
    assert solution.converged.all()
    tolerance = 2e-3 if data_range == "positive_exponential" else 5e-5  # There x reaches 10,000.
    assert (abs(x @ weights - z) <= tolerance * (abs(x) @ abs(weights))).all()


@pytest.mark.parametrize("data_range", ["positive", "unit", "positive_exponential"])
@pytest.mark.parametrize(("features", "examples"), [(24, 131), (256, 10)])
def test_converges_on_digits(digits, data_range, features, examples):
    x = 0.01 + 0.98 * digits.train.x.reshape(-1, 784).astype(np.float32) / 255
    weights = np.linalg.eigh(x.T @ x)[1][:, -features:]
    z = x[::30][:examples] @ weights * (1 if data_range == "unit" else 10)
    solution = maxent.invert(z, weights, data_range)
    assert solution.converged.all()
    np.testing.assert_allclose(
        maxent.gamma(solution.h, weights, data_range), z, atol=1e-4 * abs(z).max()
    )


@pytest.mark.parametrize("data_range", maxent.DATA_RANGES)
@pytest.mark.slow
def test_derivatives_up_to_second_order_match_finite_differences(rng, float64, data_range):
    weights = rng.normal(size=(7, 3))
    z = rng.uniform(0.2, 0.8, (2, 7)) @ weights

    @jax.jit
    def solve(z, weights, epsilon):
        x, solution = maxent.reconstruct(z, weights, data_range, epsilon=epsilon)
        return x, solution.h

    modes = ("fwd", "rev") if data_range == "unit" else ("rev",)
    check_grads(solve, (z, weights, 0.01), order=2, modes=modes, eps=1e-5, atol=1e-4, rtol=1e-4)


def test_a_start_at_the_root_stays_there(rng):
    z, weights = problem(rng)
    root = maxent.invert(z, weights, "unit", tol=1e-6).h
    again = maxent.invert(z, weights, "unit", init=root)
    assert again.converged.all() and not again.steps.any()
    np.testing.assert_allclose(again.h, root, atol=1e-5)


@pytest.mark.parametrize("data_range", ["positive", "unit", "positive_exponential"])
def test_impossible_rows_are_flagged_and_disturb_no_others(rng, data_range):
    weights = np.abs(rng.normal(size=(20, 4))).astype(np.float32)
    good = inside(rng, data_range, (6, 20)) @ weights
    mixed = np.vstack([good[:2], -good[:1], np.full((3, 4), [[-1e30], [np.nan], [np.inf]])])

    @jax.jit
    def solve(z, counted):
        def loss(z, weights):
            x, solution = maxent.reconstruct(z, weights, data_range)
            return jnp.sum(counted[:, None] * x**2) + jnp.sum(counted @ solution.h), (x, solution)

        return jax.grad(loss, (0, 1), has_aux=True)(z, weights)

    (dz, dw), (x, solution) = solve(mixed.astype(np.float32), jnp.ones(6))
    (clean_dz, clean_dw), (clean_x, _) = solve(good, 1.0 * (jnp.arange(6) < 2))
    assert solution.converged.tolist() == [True] * 2 + [False] * 4
    assert all(np.isfinite(array).all() for array in (x, solution.h, solution.residual))
    np.testing.assert_array_equal(x[:2], clean_x[:2])
    np.testing.assert_array_equal(dz, clean_dz)
    np.testing.assert_allclose(dw, clean_dw, 1e-5)


def test_epsilon_gives_every_z_a_root(rng):
    _, weights = problem(rng)
    z = 100 * rng.normal(size=(6, 4)).astype(np.float32)
    assert not maxent.invert(z, weights, "unit").converged.any()
    h, converged, *_ = maxent.invert(z, weights, "unit", epsilon=1e-3)
    assert converged.all()
    left = maxent.gamma(h, weights, "unit") + 1e-3 * h @ weights.T @ weights
    np.testing.assert_allclose(left, z, atol=0.01)


@pytest.mark.parametrize("fault", ["dependent", "zero", "nan"])
def test_bad_weights_flag_every_example(rng, fault):
    z, weights = problem(rng)
    weights[:, 3] = {"dependent": weights[:, 0] - weights[:, 1], "zero": 0, "nan": np.nan}[fault]
    x, solution = maxent.reconstruct(z, weights, "unit")
    assert not solution.converged.any() and np.isfinite(x).all()
    assert not jax.grad(lambda w: maxent.reconstruct(z, w, "unit")[0].sum())(weights).any()


def test_as_many_features_as_inputs_is_an_error():
    with pytest.raises(ValueError, match="M < N"):
        maxent.invert(jnp.ones(3), jnp.eye(3), "unit")


def test_any_leading_axes_and_any_transformation(rng):
    z, weights = problem(rng)

    def solve(z):
        return maxent.invert(z, weights, "unit").h

    mesh, rows = jax.sharding.Mesh(jax.devices(), "d"), PartitionSpec("d")
    sharded = jax.shard_map(solve, mesh=mesh, in_specs=rows, out_specs=rows)
    for h in (
        solve(z.reshape(2, 3, 4)),
        jnp.stack([solve(row) for row in z]),
        jax.vmap(solve)(z),
        jax.pmap(solve)(z.reshape(2, 3, 4)),
        sharded(z),
    ):
        np.testing.assert_allclose(np.reshape(h, (6, 4)), solve(z), atol=1e-3)
    gradients = [jax.jit(jax.grad(lambda z, f=f: f(z).sum()))(z) for f in (solve, sharded)]
    np.testing.assert_allclose(*gradients, rtol=1e-2, atol=1e-3)
    assert solve(z[:0]).shape == (0, 4)


def loss_gradient(**options):
    return jax.jit(jax.grad(lambda z, w: maxent.reconstruct(z, w, "unit", **options)[0].var(), 1))


def test_memory_does_not_grow_with_the_steps(rng):
    compiled = [
        loss_gradient(max_steps=steps).lower(*problem(rng)).compile() for steps in (5, 5000)
    ]
    assert len({each.memory_analysis().temp_size_in_bytes for each in compiled}) == 1


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_multiply_at_full_precision(rng, platform):
    module = jax.export.export(loss_gradient(), platforms=[platform])(*problem(rng)).mlir_module()
    products = [line for line in module.splitlines() if "stablehlo.dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
