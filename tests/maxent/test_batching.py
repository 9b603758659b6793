"""A caller's vmap must neither batch LAPACK, which can deadlock, nor undo the solver's savings."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import PartitionSpec

from mmgen import maxent
from mmgen.maxent import hessian
from mmgen.models.dpbn import Dpbn

EVERY_TRANSFORMATION = """
import os
if hasattr(os, "sched_setaffinity"):  # Two cores, so that each of them is a device.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np
from jax.sharding import Mesh, PartitionSpec
from mmgen import maxent
from mmgen.models.dpbn import Dpbn

rng = np.random.default_rng(0)
x, weights = rng.uniform(0.1, 0.9, (2, 4, 16, 200)), rng.normal(size=(2, 4, 200, 96)) / 9

def loss(weights, x):
    rebuilt, solution = maxent.reconstruct(x @ weights, weights, "unit", init=x[:, :96] / 9)
    log_p, converged = maxent.log_likelihood(x, [maxent.Layer(weights, np.zeros(96), "unit")])
    return rebuilt.var() + log_p.mean(), converged & solution.converged

def member(weights, x):
    start = Dpbn((96, 70), ("unit", "unit"), 2).init(jax.random.key(x.argmax()), x)
    return *jax.grad(loss, has_aux=True)(weights, x), start

mesh, rows = Mesh(jax.devices(), "d"), PartitionSpec("d")
nested = jax.shard_map(jax.vmap(jax.vmap(member)), mesh=mesh, in_specs=rows, out_specs=rows)
results = [f(weights, x) for f in (jax.pmap(jax.vmap(member)), jax.jit(nested))]
assert all(converged.all() for _, converged, _ in results)
np.testing.assert_allclose(results[0][0], results[1][0], atol=1e-2)
"""


def finishes(process):
    try:
        _, errors = process.communicate(timeout=300)
    finally:
        process.kill()  # A deadlocked process ignores SIGTERM.
    assert process.returncode == 0, errors


@pytest.mark.slow
def test_no_transformation_hangs_with_every_core_a_device(start):
    finishes(start("-c", EVERY_TRANSFORMATION))


def loss(weights, x):
    rebuilt = maxent.reconstruct(x @ weights, weights, "unit", init=x[:, :96])[0]
    layer = maxent.Layer(weights, jnp.zeros(96), "unit")
    return rebuilt.var() + maxent.log_likelihood(x, [layer])[0].sum()


def initial_weights(_, x):
    return Dpbn((96, 70), ("unit", "unit"), 2).init(jax.random.key(x.argmax()), x)


@pytest.mark.parametrize(
    "fn",
    [
        jax.grad(loss),
        initial_weights,
        pytest.param(jax.grad(lambda *a: jax.grad(loss)(*a).var()), marks=pytest.mark.slow),
    ],
    ids=["gradient", "init", "second derivative"],
)
def test_lapack_never_gets_a_batch(fn):
    shapes = [jax.ShapeDtypeStruct((2, 3, *each), np.float32) for each in [(1100, 96), (5, 1100)]]
    text = jax.jit(jax.vmap(jax.vmap(fn))).lower(*shapes).as_text()
    operands = re.findall(r"custom_call @lapack.* : \(tensor<([\dx]+)xf32>", text)
    assert operands and all(shape.count("x") == 1 for shape in operands)


def test_vmap_factorises_no_more_often_than_a_batch_does(rng, monkeypatch):
    factorize, calls = hessian.factorize, []

    def counted(matrices):
        jax.debug.callback(lambda: calls.append(1))
        return factorize(matrices)

    monkeypatch.setattr(hessian, "factorize", counted)
    weights = rng.normal(size=(31, 5))
    z = rng.beta(0.3, 0.3, (3, 31)) @ weights

    def steps(z):  # With a tolerance of its own, so that no other test shares this compilation.
        return maxent.invert(z, weights, "unit", tol=1.1e-5).steps

    most = int(jax.vmap(steps)(z).max())
    jax.effects_barrier()
    assert 0 < len(calls) <= (most + 1) // 2


@pytest.mark.slow
def test_vmap_over_an_explicitly_sharded_axis(rng):
    x, weights = rng.uniform(0.2, 0.8, (2, 3, 20)), rng.normal(size=(2, 20, 4))

    def gradient(x, weights):
        return jax.grad(lambda w: maxent.reconstruct(x @ w, w, "unit")[0].var())(weights)

    expected = [jax.jit(gradient)(*member) for member in zip(x, weights, strict=True)]
    with jax.set_mesh(jax.make_mesh((2,), ("members",))):
        ours = jax.jit(jax.vmap(gradient))(*jax.device_put((x, weights), PartitionSpec("members")))
    np.testing.assert_allclose(ours, expected, atol=1e-5)
