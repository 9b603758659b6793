import re
from contextlib import suppress
from unittest import SkipTest

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import estimator_checks_generator

from mmgen.sklearn import MaxEntAutoencoder, MaxMarginClassifier

TRAINED_CHECKS = "classifiers_(train|classes)|class_weight|equivalence|transformer_general"
# These come close to another check, and each would compile for one more shape of data.
REPEATED_CHECKS = (
    "positive_only|estimators_dtypes|weights_(pandas|not_an|list|not_over)|pipeline|f_contiguous"
    "|data_not_an_array|dict_unchanged|check_is_fitted|features_in$|fit2d_predict1d|n_iter"
    "|returns_self|readonly_memmap|overwrite_params|order_invariance|preserve_dtypes|idempotent"
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator", [MaxMarginClassifier(epochs=30), MaxEntAutoencoder(epochs=5)], ids=repr
)
def test_the_estimator_protocol(estimator):
    """Each new shape of data compiles a step, so checks of the interface alone take none."""
    passed = 0
    for own, check in estimator_checks_generator(estimator):
        if re.search(REPEATED_CHECKS, check.func.__name__):
            continue
        needs_training = re.search(TRAINED_CHECKS, check.func.__name__)
        with suppress(SkipTest):
            check(own if needs_training else clone(own).set_params(epochs=0))
            passed += 1
    assert passed > 25


@pytest.mark.slow
def test_a_search_over_a_pipeline_compiles_once(monkeypatch):
    from mmgen.models.max_margin import MaxMarginVae

    traces, loss = [], MaxMarginVae.loss
    monkeypatch.setattr(MaxMarginVae, "loss", lambda *given: traces.append(0) or loss(*given))
    x, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(PCA(3), MaxMarginClassifier(epochs=51))
    grid = {"maxmarginclassifier__C": [1, 10]}
    assert GridSearchCV(pipeline, grid, cv=3, refit=False).fit(x, y).best_score_ > 0.9
    assert len(traces) == 2  # For the metrics' names, and for the step.


def test_on_real_values_the_autoencoder_matches_pca():
    x = load_iris().data
    x = (x - x.mean(0)) / x.std(0)
    ours, pca = MaxEntAutoencoder(2).fit(x), PCA(2).fit(x)
    expected = np.mean((pca.inverse_transform(pca.transform(x)) - x) ** 2)
    assert -ours.score(x) == pytest.approx(expected, rel=0.05)
    assert np.mean((ours.inverse_transform(ours.transform(x)) - x) ** 2) < 1.05 * expected
