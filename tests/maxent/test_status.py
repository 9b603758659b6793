import numpy as np
import pytest
from scipy import optimize

from mmgen import maxent
from mmgen.maxent import Status


def has_preimage(z, weights, upper):
    program = optimize.linprog(np.zeros(len(weights)), A_eq=weights.T, b_eq=z, bounds=(0, upper))
    return program.status == 0


@pytest.mark.parametrize("data_range", ["unit", "positive", "positive_exponential"])
@pytest.mark.parametrize(
    ("inputs", "features"), [(20, 4), pytest.param(200, 24, marks=pytest.mark.slow)]
)
def test_no_root_agrees_with_a_linear_program(rng, data_range, inputs, features):
    weights = rng.normal(size=(inputs, features)).astype(np.float32)
    weights[:, 0] = abs(weights[:, 0])  # Or a positive x could give every z.
    inside = rng.uniform(size=(100, inputs)) @ weights
    spread = inputs / features**0.5 * rng.uniform(size=(100, 1)) ** 2 * 3
    z = (inside + spread * rng.normal(size=inside.shape)).astype(np.float32)
    upper = 1 if data_range == "unit" else None
    exists = np.array([has_preimage(row, weights, upper) for row in z])
    solution = maxent.invert(z, weights, data_range)
    is_claimed = np.asarray(solution.status == Status.NO_ROOT)
    assert 10 < exists.sum() < 90
    assert not is_claimed[exists].any()
    assert is_claimed[~exists].mean() > 0.95
    np.testing.assert_array_equal(solution.converged, solution.status == Status.CONVERGED)
    hurried = maxent.invert(z, weights, data_range, max_steps=1).status
    assert Status.STEP_LIMIT in hurried[exists] and Status.NO_ROOT not in hurried[exists]


def test_each_failure_has_its_own_code(rng):
    weights = rng.normal(size=(20, 4)).astype(np.float32)
    z = np.vstack(
        [rng.uniform(size=20) @ weights, np.full((4, 4), [[99], [-1e30], [np.nan], [np.inf]])]
    )

    def names(weights=weights, epsilon=0.0, **options):
        solution = maxent.invert(z, weights, "unit", epsilon=epsilon, **options)
        return [Status(code).name for code in solution.status.tolist()]

    assert names() == ["CONVERGED", "NO_ROOT", "NO_ROOT", "BAD_INPUT", "BAD_INPUT"]
    assert names(epsilon=0.1)[:2] == ["CONVERGED"] * 2
    assert names(epsilon=np.nan) == ["BAD_INPUT"] * 5
    assert names(weights[:, [0, 1, 2, 2]]) == names(weights * np.nan) == ["BAD_WEIGHTS"] * 5
    assert names(tol=1e-20)[0] == "STALLED"
