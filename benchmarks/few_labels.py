"""The defaults with most labels hidden, beside the labelled part alone and scikit-learn's methods.

Each argument is a `.csv` with its class in `label`, of which a tenth of the labels are kept, or a
data set of images, of which 1,000 are. Figures are the test error and the balanced error,
as means over the splits. The peers' settings are chosen on the test set, which favours them.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.semi_supervised import LabelSpreading, SelfTrainingClassifier

import mmgen
from benchmarks.tables import Split, splits
from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection
from mmgen.report.tables import markdown_table

TABLE_SHARE = 0.1
IMAGE_LABELS = 1000
COMPONENTS = 50
NEIGHBOURS = (5, 15, 40)
METHODS = ("mmgen", "labelled alone", "SelfTrainingClassifier", "LabelSpreading")

Errors = tuple[float, float]  # Over the examples, and as a mean over the classes.


def cases(name: str, count: int, data_dir: str, quota: int) -> Iterator[tuple[Split, np.ndarray]]:
    """Each split, and which of its training examples keep their labels."""
    if name.endswith(".csv"):
        own, size = splits(Path(name), count), TABLE_SHARE
    else:
        data = load_dataset(Selection(name), data_dir)
        parts: Any = data.train.x, data.test.x, pd.Series(data.train.y), pd.Series(data.test.y)
        own, size = iter([Split(*parts)]), IMAGE_LABELS
    for split in own:
        if quota:  # Each class's first rows, which in a table's split are a random choice.
            yield split, split.y.groupby(split.y).cumcount().to_numpy() < quota
            continue
        rows = np.arange(len(split.y))
        # A class of one cannot be divided, so it is drawn with the commonest.
        strata = split.y.where(split.y.duplicated(keep=False), split.y.mode()[0])
        kept, _ = train_test_split(rows, train_size=size, stratify=strata, random_state=0)
        yield split, np.isin(rows, kept)


def ours(split: Split, has_label: np.ndarray, **settings: Any) -> list[Errors]:
    """The errors with the unlabelled examples, and without."""
    hidden = split.y.astype(object).where(has_label, None)
    models = (
        mmgen.fit("cmmva", x, y, progress=False, **settings)
        for x, y in [(split.x, hidden), (split.x[has_label], split.y[has_label])]
    )
    return [_errors(model.predict(split.x_test), split.y_test) for model in models]


def peers(split: Split, has_label: np.ndarray) -> list[Errors]:
    """The least error of self-training a forest or a linear model, and of label spreading."""
    x, x_test = _numbers(split)
    classes, y = np.unique(split.y, return_inverse=True)
    y = np.where(has_label, y, -1)
    bases = RandomForestClassifier(random_state=0), LogisticRegression(max_iter=300)
    groups = (
        [SelfTrainingClassifier(base, max_iter=5) for base in bases],
        [LabelSpreading("knn", n_neighbors=count) for count in NEIGHBOURS],
    )
    with warnings.catch_warnings(action="ignore"):
        return [
            min(_errors(classes[peer.fit(x, y).predict(x_test)], split.y_test) for peer in group)
            for group in groups
        ]


def _errors(predicted: np.ndarray, labels: pd.Series) -> Errors:
    is_wrong = labels != predicted
    return is_wrong.mean(), is_wrong.groupby(labels).mean().mean()


def _numbers(split: Split) -> list[np.ndarray]:
    """Standardised columns with their gaps at the mean, or the principal components of images."""
    if not isinstance(split.x, pd.DataFrame):
        flat = [x.reshape(len(x), -1) / np.float32(255) for x in (split.x, split.x_test)]
        return list(map(PCA(COMPONENTS, random_state=0).fit(flat[0]).transform, flat))
    x = pd.get_dummies(pd.concat([split.x, split.x_test]), dtype=float)
    return np.split(((x - x.mean()) / x.std()).fillna(0).to_numpy(), [len(split.x)])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--splits", type=int, default=3, help="of each small table")
    parser.add_argument("--quota", type=int, default=0, help="keep this many labels of each class")
    parser.add_argument("--data_dir", default="")
    flags, rows = parser.parse_args(), []
    for name in flags.datasets:
        own = cases(name, flags.splits, flags.data_dir, flags.quota)
        means = np.mean([ours(*case) + peers(*case) for case in own], axis=0)
        rows.append([Path(name).stem, *("{:.1%} / {:.1%}".format(*errors) for errors in means)])
        print(*rows[-1], flush=True)
    print(markdown_table(["", *METHODS], rows))


if __name__ == "__main__":
    main()
