"""Value and gradient of the reconstruction error through the Newton solve, from a cold start."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import TORCH_ENVIRONMENT, Row, isolated, rate
from mmgen import maxent
from mmgen.data.preprocessing import dithered
from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection

BATCH = 500
PEERS = ("Optimistix", "tuned Optimistix", "PyTorch")


def rows(
    sizes: tuple[int, ...] = (12, 24, 48, 128), peers: tuple[str, ...] = PEERS
) -> Iterator[Row]:
    x = dithered(load_dataset(Selection("mnist_5k")), 255).train.x.reshape(-1, 784) / 255
    components = np.linalg.eigh(x.T @ x)[1]
    x = x[:: len(x) // BATCH]
    for features in sizes:
        weights = np.ascontiguousarray(components[:, -features:])
        ours, loss = isolated(_time_jax, _mmgen, x, weights)
        timers = {
            "Optimistix": partial(isolated, _time_jax, partial(_optimistix, False)),
            "tuned Optimistix": partial(isolated, _time_jax, partial(_optimistix, True)),
            "PyTorch": partial(isolated, _time_torch, environment=TORCH_ENVIRONMENT),
        }
        rates = {}
        for name in peers:
            rates[name], theirs = timers[name](x, weights)
            np.testing.assert_allclose(theirs, loss, 1e-3, err_msg=f"{name} solved it differently")
        yield Row(f"Solve, 784→{features}", ours, rates)


def _time_jax(reconstruct: Callable[..., Any], x: Any, weights: Any) -> tuple[float, float]:
    step = jax.jit(jax.value_and_grad(lambda w, x: jnp.mean((reconstruct(x @ w, w) - x) ** 2)))
    x, weights = jnp.asarray(x), jnp.asarray(weights)
    return rate(lambda: jax.block_until_ready(step(weights, x)), BATCH), float(step(weights, x)[0])


def _mmgen(z: Any, weights: Any) -> Any:
    return maxent.reconstruct(z, weights, "unit")[0]


def _optimistix(is_tuned: bool, z: Any, weights: Any) -> Any:
    """With our activation and our start. Tuned, it takes Cholesky steps and stops much sooner."""
    import lineax
    import optimistix

    tolerance = 1e-2 if is_tuned else 1e-3

    def mismatch(h: Any, arguments: Any) -> Any:
        z, weights = arguments
        return maxent.activation(weights @ h, "unit") @ weights - z

    def solve(z: Any) -> Any:
        return optimistix.root_find(
            mismatch,
            optimistix.Newton(rtol=tolerance, atol=tolerance),
            jax.lax.stop_gradient(12 * (z - 0.5 * weights.sum(0))),
            (z, weights),
            tags=frozenset({lineax.positive_semidefinite_tag} if is_tuned else ()),
            throw=False,
        ).value

    return maxent.activation(jax.vmap(solve)(z) @ weights.T, "unit")


def _time_torch(x: Any, weights: Any) -> tuple[float, float]:
    """One batched loop of undamped steps, and one more on the tape for the implicit gradient."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, weights = (torch.as_tensor(array, device=device) for array in (x, weights))
    weights.requires_grad_()
    features = weights.shape[1]

    def moments(a: Any) -> tuple[Any, Any]:
        is_near = a.abs() < 0.1
        far = torch.where(is_near, 1.0, a)
        inverse, half_coth = 1 / far, 0.5 / torch.tanh(far / 2)
        mean = 0.5 + torch.where(is_near, a / 12, half_coth - inverse)
        with torch.no_grad():
            return mean, torch.where(is_near, 1 / 12, inverse**2 + (0.25 - half_coth**2))

    def step() -> float:
        z = x @ weights
        with torch.no_grad():
            table = (weights[:, :, None] * weights[:, None]).flatten(1)
            h, magnitudes = 12 * (z - 0.5 * weights.sum(0)), weights.abs()
            for _ in range(100):
                mean, slope = moments(h @ weights.T)
                factor = torch.linalg.cholesky_ex((slope @ table).view(-1, features, features)).L
                mismatch = mean @ weights - z
                if (mismatch.abs() <= 1e-5 * (mean @ magnitudes)).all():
                    break
                h -= torch.cholesky_solve(mismatch[..., None], factor)[..., 0]
        mismatch = moments(h @ weights.T)[0] @ weights - z
        root = h - torch.cholesky_solve(mismatch[..., None], factor)[..., 0]
        loss = ((moments(root @ weights.T)[0] - x) ** 2).mean()
        torch.autograd.grad(loss, weights)
        return loss.item()

    return rate(step, BATCH), step()
