"""What D-PBN shares with its baselines: imputation, and inference that can be exported."""

from pathlib import Path

import jax
import numpy as np
import pytest

import mmgen
from mmgen.models.dpbn import Dpbn
from mmgen.models.tied import TiedAutoencoder
from mmgen.models.untied_vae import UntiedVae

KEY = jax.random.key(0)
STORE = Path(__file__).parent.parent / "store"


def error_relative_to_the_mean(model, train, test, rng, missing=0.2):
    means = np.nanmean(train, 0)
    params = jax.jit(model.init)(KEY, train)
    params |= jax.jit(model.fit_imputation)(params, train, means)
    is_hidden = rng.uniform(size=test.shape) < missing
    filled = model.impute(params, np.where(is_hidden, np.nan, test), None, "fit")
    np.testing.assert_array_equal(filled[~is_hidden], test[~is_hidden].astype(np.float32))
    return np.mean((filled - test)[is_hidden] ** 2) / np.mean((means - test)[is_hidden] ** 2)


@pytest.mark.parametrize(
    "model",
    [
        TiedAutoencoder((4,), ("real",), 2, has_missing=True),
        pytest.param(Dpbn((4,), ("unit",), 2, has_missing=True), marks=pytest.mark.slow),
    ],
    ids=["tied", "dpbn"],
)
@pytest.mark.parametrize(("factors", "limit"), [(0, 1.001), (3, 0.3)])
def test_impute_never_loses_to_the_column_mean(rng, model, factors, limit):
    signal = rng.normal(size=(800, factors)) @ rng.normal(size=(factors, 12))
    x = 0.5 + 0.05 * (signal + rng.normal(size=(800, 12)) * np.linspace(0.2, 0.6, 12))
    train = np.where(rng.uniform(size=(300, 12)) < 0.05, np.nan, x[:300])
    assert error_relative_to_the_mean(model, train, x[300:], rng) < limit


@pytest.mark.slow
@pytest.mark.computes
def test_impute_fills_in_digits(rng, digits):
    x = 0.01 + 0.98 * rng.permutation(digits.train.x.reshape(-1, 784)) / 255
    model = Dpbn((24,), ("unit",), 2)
    assert error_relative_to_the_mean(model, x[:2000], x[2000:2100], rng) < 0.55


@pytest.mark.parametrize(
    "run", ["format_1/aec", pytest.param("format_2/dpbn_table", marks=pytest.mark.slow)]
)
def test_an_old_run_still_fills_gaps_from_its_reconstruction(run):
    model, x = mmgen.load(STORE / run), np.load((STORE / run).parent / "expected.npz")["x"]
    damaged = np.where(np.arange(x.size).reshape(x.shape) % 7 == 0, np.nan, x)
    filled, is_hidden = model.impute(damaged), np.isnan(damaged)
    echo = model.reconstruct(filled)
    assert abs(filled - echo)[is_hidden].mean() < 0.05 * np.nanstd(x)


@pytest.mark.parametrize(
    "kind", [TiedAutoencoder, UntiedVae, pytest.param(Dpbn, marks=pytest.mark.slow)]
)
def test_inference_exports_with_a_symbolic_batch(rng, kind):
    model, x = kind((4, 2), ("unit", "real"), 2), rng.uniform(0.2, 0.8, (7, 3, 3))
    params, x = jax.jit(model.init)(KEY, x), x.astype(np.float32)

    @jax.jit
    def infer(x):
        code, holed = model.features(params, x), x.at[:, 0, 0].set(np.nan)
        answers = model.scores(params, x), model.reconstruct(params, x)
        return (
            code,
            *answers,
            model.generate(params, code),
            model.impute(params, holed, None, "fit"),
        )

    exported = jax.export.export(infer)(*jax.export.symbolic_args_specs((x,), "batch, ..."))
    for ours, expected in zip(exported.call(x), infer(x), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_the_start_does_not_depend_on_the_signs_of_eigenvectors(monkeypatch):
    x = np.random.default_rng(0).uniform(0.1, 0.9, (50, 12)).astype(np.float32)
    model, eigh = Dpbn(sizes=(6, 3), ranges=("unit", "unit"), classes=2), jax.numpy.linalg.eigh
    expected = jax.jit(lambda: model.init(KEY, x))()["encoder"]

    def with_other_signs(matrix):
        values, vectors = eigh(matrix)
        return values, vectors * (-1) ** np.arange(len(values))

    monkeypatch.setattr(jax.numpy.linalg, "eigh", with_other_signs)
    found = jax.jit(lambda: model.init(KEY, x))()["encoder"]
    np.testing.assert_allclose(found["1"]["kernel"], expected["1"]["kernel"], atol=1e-4)
