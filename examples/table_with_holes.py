"""A table with a fifth of its cells missing: train on it, classify it, and fill it in."""

import numpy as np
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split

from mmgen.sklearn import MaxMarginClassifier

whole, labels = load_wine(return_X_y=True)
holed = np.where(np.random.default_rng(0).random(whole.shape) < 0.2, np.nan, whole)
x, x_test, y, y_test, _, truth = train_test_split(holed, labels, whole, random_state=0)

model = MaxMarginClassifier().fit(x, y)
accuracy = model.score(x_test, y_test)
misses = (model.impute(x_test) - truth) / whole.std(0)
mse = np.mean(misses[np.isnan(x_test)] ** 2)
print(f"Accuracy {accuracy:.1%}. Imputation MSE {mse:.2f}, where a column's mean gives about 1.")
