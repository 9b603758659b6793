"""Every public function of `losses` and `maxent`, in the settings that other JAX code may use."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from mmgen import losses, maxent

RNG = np.random.default_rng(0)
# Whole numbers, so that every type holds them exactly.
X, LABELS = RNG.integers(1, 9, (4, 5)), np.array([0, 2, 1, 2])
W, BIAS = RNG.integers(0, 4, (5, 3)), np.array([1, 0, 2])
COST, KEY = np.array([[0, 1, 2], [3, 0, 1], [2, 2, 0]]), jax.random.PRNGKey(0)


def layers(w, b):
    return [maxent.Layer(w, b, "positive"), maxent.Layer(w[:3, :1] + 1, b[:1], "real")]


def decoder(x):
    return lambda z: losses.gaussian_log_likelihood(z, 0.0, x)


def features(x, w):
    return jnp.dot(x, w)  # At most 120, which every type holds.


# Each takes a batch x, its labels y, weights w and a bias b.
CALLS = {
    "bernoulli_log_likelihood": lambda f, x, y, w, b: f(x, w[:, 0] > 1, where=x > 1),
    "categorical_log_likelihood": lambda f, x, y, w, b: f(x, y, event_ndims=0, where=y > 0),
    "gaussian_log_likelihood": lambda f, x, y, w, b: f(x, w[:, 0], w[:, 1]),
    "gaussian_kl": lambda f, x, y, w, b: f(x * 3, w[:, 0]),
    "gaussian_sample": lambda f, x, y, w, b: f(KEY, x, w[:, 0], 2),
    "elbo": lambda f, x, y, w, b: f(
        KEY, decoder(x), x, w[:, 0], num_samples=2, estimator="score_function", analytic_kl=False
    ),
    "elbo_terms": lambda f, x, y, w, b: (
        f(jax.vmap(jax.random.fold_in, (None, 0))(KEY, y), decoder(x), x, w[:, 0]).log_likelihood
    ),
    "importance_log_likelihood": lambda f, x, y, w, b: f(
        KEY, decoder(x), x, w[:, 0], num_samples=2
    ),
    "hinge_loss": lambda f, x, y, w, b: f(x[:, :3], y, cost=COST, temperature=b[0]),
    "hat_loss": lambda f, x, y, w, b: f(x, cost=b[2]),
    "expected_hinge_loss": lambda f, x, y, w, b: f(x * 8, w, y, bias=b),
    "sampled_hinge_loss": lambda f, x, y, w, b: f(
        KEY, x, w[:, 0], w, y, bias=b, cost=COST, estimator="score_function"
    ),
    "classifier_penalty": lambda f, x, y, w, b: f(w * 9, num_examples=x.shape[0]),
    "max_margin_objective": lambda f, x, y, w, b: f(x[:, 0], x[:, 1], w, C=99, num_examples=7),
    "activation": lambda f, x, y, w, b: f(x, "unit", scale=w[:, 0] + 1),
    "activation_slope": lambda f, x, y, w, b: f(x, "positive", scale=w[:, 0] + 1),
    "log_partition": lambda f, x, y, w, b: f(x, "positive"),
    "gamma": lambda f, x, y, w, b: f(x[:, :3] * 8, w * 8, "positive"),
    "encode": lambda f, x, y, w, b: f(x * 8, layers(w, b)),
    "invert": lambda f, x, y, w, b: (lambda solution: solution.h + solution.status[:, None])(
        f(features(x, w), w, "positive", init=b)
    ),
    "reconstruct": lambda f, x, y, w, b: f(features(x, w), w, "unit", epsilon=b[0])[0],
    "decode": lambda f, x, y, w, b: f(features(x, w), layers(w, b)[:1], epsilon=0.5)[0],
    "log_likelihood": lambda f, x, y, w, b: f(x, layers(w, b)[:1])[0],
}
SOLVES = "invert", "reconstruct", "decode", "log_likelihood"
PUBLIC = {name: getattr(module, name) for module in (losses, maxent) for name in module.__all__}
FUNCTIONS = {name: each for name, each in PUBLIC.items() if callable(each) and name.islower()}
NAMES = [pytest.param(n, marks=pytest.mark.slow if n in SOLVES else ()) for n in FUNCTIONS]


def arguments(dtype=jnp.float32):
    return jnp.asarray(X, dtype), jnp.asarray(LABELS), *(jnp.asarray(a, dtype) for a in (W, BIAS))


def assert_same(ours, expected):
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(expected), strict=True):
        assert a.dtype == jnp.float32 and np.isfinite(a).all()
        np.testing.assert_allclose(a, b, 1e-4, 1e-4 * abs(b).max())


@pytest.mark.parametrize("name", NAMES)
def test_the_same_answer_in_every_setting(name):
    def value(*arrays):
        return CALLS[name](FUNCTIONS[name], *arrays)

    def with_gradients(*arrays):
        return value(*arrays), jax.grad(lambda *a: value(*a).sum(), (0, 2))(*arrays)

    with jax.numpy_rank_promotion("raise"):
        expected = jax.jit(with_gradients)(*arguments())

    for dtype in (jnp.bfloat16, jnp.uint8):
        assert_same(jax.jit(value)(*arguments(dtype)), expected[0])

    shapes = jax.export.symbolic_args_specs(arguments(), ("batch, _", "batch", None, None))
    assert_same(jax.export.export(jax.jit(with_gradients))(*shapes).call(*arguments()), expected)

    with jax.set_mesh(jax.make_mesh((2,), ("rows",))):
        x, y, w, b = arguments()
        x, y = jax.device_put((x, y), PartitionSpec("rows"))
        sharded = jax.jit(with_gradients)(x, y, w, b)
    assert_same(sharded, expected)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_docstring_explains_every_argument(name):
    parameters = inspect.signature(FUNCTIONS[name]).parameters
    for word in ("Args", *parameters, "Returns", "Examples", "References"):
        assert f"{word}:" in FUNCTIONS[name].__doc__
