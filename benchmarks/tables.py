"""The defaults on two small tables, against a tuned RBF SVM and a tuned KNNImputer.

Five-fold cross-validation. Each peer's settings are chosen inside the training folds, but for the
imputer's, which get the benefit of the best on the test folds.
"""

import numpy as np
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.impute import KNNImputer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from mmgen.report.tables import markdown_table
from mmgen.sklearn import MaxMarginClassifier

SVM = Pipeline([("scale", StandardScaler()), ("svm", SVC())])
SVM_GRID = {
    "scale__with_std": [True, False],
    "svm__C": [1, 10, 100],
    "svm__gamma": ["scale", 1e-3, 1e-2],
}


def row(name: str, x: np.ndarray, y: np.ndarray, unit: np.ndarray | float) -> list[str]:
    is_hidden = np.random.default_rng(1).random(x.shape) < 0.2
    holed = np.where(is_hidden, np.nan, x)
    ours, svm, filled = np.empty_like(y), np.empty_like(y), np.empty_like(x)
    neighbours = {k: np.empty_like(x) for k in (3, 5, 10)}
    for train, test in StratifiedKFold(5, shuffle=True, random_state=1).split(x, y):
        model = MaxMarginClassifier().fit(x[train], y[train])
        ours[test], filled[test] = model.predict(x[test]), model.impute(holed[test])
        svm[test] = GridSearchCV(SVM, SVM_GRID, cv=3).fit(x[train], y[train]).predict(x[test])
        for k, theirs in neighbours.items():
            imputer = KNNImputer(n_neighbors=k, weights="distance").fit(x[train] / unit)
            theirs[test] = unit * imputer.transform(holed[test] / unit)

    def mse(guess: np.ndarray) -> float:
        return np.mean(((guess - x) / unit)[is_hidden] ** 2)

    accuracies = (f"{np.mean(predicted == y):.1%}" for predicted in (ours, svm))
    return [name, *accuracies, f"{mse(filled):.3g}", f"{min(map(mse, neighbours.values())):.3g}"]


def main() -> None:
    cancer = load_breast_cancer(return_X_y=True)
    rows = [
        row("digits", *load_digits(return_X_y=True), 1.0),
        row("breast cancer", *cancer, cancer[0].std(0)),
    ]
    print(markdown_table(["", "Accuracy", "RBF SVM", "Imputation MSE", "KNNImputer"], rows))


if __name__ == "__main__":
    main()
