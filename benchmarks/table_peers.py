"""The usual tools for classifying, imputing and sampling a table. Each gets every column."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import (
    ExtraTreesRegressor,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.impute import IterativeImputer, KNNImputer

MOST_COLUMNS = 200  # For the tools that fit a model to each column.
TVAE_ROW_PASSES = 2_000_000


class Tool(NamedTuple):
    """A fitted tool. `sample` gives rows with their `label`. A job that it does not do is None."""

    predict: Callable[[pd.DataFrame], np.ndarray] | None = None
    impute: Callable[[pd.DataFrame], pd.DataFrame] | None = None
    sample: Callable[[int], pd.DataFrame] | None = None


def boosted_trees(x: pd.DataFrame, y: pd.Series) -> Tool:
    return Tool(HistGradientBoostingClassifier(random_state=0).fit(x, y).predict)


def random_forest(x: pd.DataFrame, y: pd.Series) -> Tool:
    forest = RandomForestClassifier(300, random_state=0, n_jobs=-1).fit(_coded(x), y)
    return Tool(lambda test: forest.predict(_coded(test)))


def column_means(x: pd.DataFrame, y: pd.Series) -> Tool:
    usual = {n: own.mode()[0] if own.dtype == "category" else own.mean() for n, own in x.items()}
    return Tool(impute=lambda test: test.fillna(usual))


def neighbours(x: pd.DataFrame, y: pd.Series) -> Tool:
    """On standardised numbers and one-hot categories."""
    numbers = x.select_dtypes("number").columns
    mean, spread = x[numbers].mean(), x[numbers].std().replace(0, 1)

    def parts(frame: pd.DataFrame) -> dict[str, np.ndarray]:
        return {
            name: ((own - mean[name]) / spread[name]).to_numpy()[:, None]
            if name in numbers
            else np.where(own.isna().to_numpy()[:, None], np.nan, pd.get_dummies(own))
            for name, own in frame.items()
        }

    imputer = KNNImputer(n_neighbors=10, weights="distance", keep_empty_features=True)
    imputer.fit(np.hstack(list(parts(x).values())))

    def impute(test: pd.DataFrame) -> pd.DataFrame:
        own = list(parts(test).values())
        ends = np.cumsum([part.shape[1] for part in own])[:-1]
        filled = dict(zip(test, np.hsplit(imputer.transform(np.hstack(own)), ends), strict=True))
        return pd.DataFrame(
            {
                name: part[:, 0] * spread[name] + mean[name]
                if name in numbers
                else x[name].cat.categories[part.argmax(1)]
                for name, part in filled.items()
            }
        )

    return Tool(impute=impute)


def iterated_forest(x: pd.DataFrame, y: pd.Series) -> Tool:
    """On the training and test rows together. Fitted to complete rows, it stops after one round."""

    def impute(test: pd.DataFrame) -> pd.DataFrame:
        trees = ExtraTreesRegressor(50, min_samples_leaf=2, max_features=0.5, n_jobs=-1)
        imputer = IterativeImputer(
            trees.set_params(random_state=0), max_iter=3, tol=0, keep_empty_features=True
        )
        with warnings.catch_warnings(action="ignore"):
            filled = imputer.fit_transform(_coded(pd.concat([x, test])))[len(x) :]
        frame = pd.DataFrame(filled, columns=x.columns)
        for name in x.select_dtypes("category"):
            frame[name] = x[name].cat.categories[frame[name].round().astype(int)]
        return frame

    return Tool(impute=impute if x.shape[1] <= MOST_COLUMNS else None)


def mice_forest(x: pd.DataFrame, y: pd.Series) -> Tool:
    """With predictions in place of matched draws, which would double its squared error."""
    import miceforest

    def impute(test: pd.DataFrame) -> pd.DataFrame:
        both = pd.concat([x, test], ignore_index=True)
        both = both.apply(
            lambda c: c.cat.remove_unused_categories() if c.dtype == "category" else c
        )
        is_constant = both.nunique() < 2
        varying = both.loc[:, ~is_constant].rename(
            columns=lambda name: f"c{x.columns.get_loc(name)}"
        )
        with warnings.catch_warnings(action="ignore"):
            kernel = miceforest.ImputationKernel(varying, mean_match_candidates=0, random_state=0)
            kernel.mice(3)
        filled = kernel.complete_data().set_axis(both.columns[~is_constant], axis=1)
        return filled.join(both.loc[:, is_constant].ffill())[len(x) :].reset_index(drop=True)

    return Tool(impute=impute if x.shape[1] <= MOST_COLUMNS else None)


def tvae(x: pd.DataFrame, y: pd.Series) -> Tool:
    """On the complete rows, since it takes no gaps. Whole columns are rounded afterwards."""
    from ctgan import TVAE

    rows: Any = x.assign(label=y).dropna().reset_index(drop=True)
    if x.shape[1] > MOST_COLUMNS or len(rows) < 100:
        return Tool()
    discrete = [
        n for n in rows if n == "label" or rows[n].dtype == "category" or rows[n].nunique() <= 10
    ]
    whole = [name for name in rows if name not in discrete and not (rows[name] % 1).any()]
    # Its default of 300 epochs is too few steps for a small table, and too slow on a large one.
    model = TVAE(epochs=min(TVAE_ROW_PASSES // len(rows), 1000))
    model.set_random_state(0)
    with warnings.catch_warnings(action="ignore"):
        model.fit(rows.astype(dict.fromkeys(rows.select_dtypes("category"), object)), discrete)
    return Tool(sample=lambda n: model.sample(n).round(dict.fromkeys(whole, 0)))


PEERS = {
    "boosted_trees": boosted_trees,
    "random_forest": random_forest,
    "mean": column_means,
    "knn": neighbours,
    "extra_trees": iterated_forest,
    "miceforest": mice_forest,
    "tvae": tvae,
}


def _coded(frame: pd.DataFrame) -> np.ndarray:
    codes = {
        n: own.cat.codes.where(own.notna()) for n, own in frame.select_dtypes("category").items()
    }
    return frame.assign(**codes).to_numpy(float)
