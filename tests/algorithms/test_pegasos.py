import jax
import numpy as np
import pytest
from sklearn.svm import LinearSVC

from mmgen.algorithms.pegasos import pegasos


def test_reaches_the_optimum_that_liblinear_finds(rng):
    y = rng.integers(0, 3, 300)
    x = (rng.normal(size=(300, 5)) + 1.5 * np.eye(5)[y]).astype(np.float32)

    def objective(weights, bias):
        scores = np.asarray(x @ weights + bias)
        hinge = (scores + 1 - np.eye(3)[y]).max(1) - scores[np.arange(300), y]
        return hinge.mean() + 0.005 * (np.sum(weights**2) + np.sum(bias**2))

    svm = LinearSVC(C=1 / 3, multi_class="crammer_singer", tol=1e-6, random_state=0).fit(x, y)
    ours = pegasos(jax.random.key(0), x, y, 3, regularizer=0.01, steps=20_050)
    assert objective(*ours) == pytest.approx(objective(svm.coef_.T, svm.intercept_), 2e-3)
