"""The defaults on a folder of tables, beside the usual tools for each of three jobs.

Each `.csv` has its class in `label`. A split is a stratified 70/30.

- Classifying: accuracy and balanced accuracy, and accuracy with 30% of the test cells hidden.
- Imputing: a fifth of the test cells are hidden. The error is the mean square over the numbers, in
  each column's variance, and the share of categories that are wrong.
- Sampling: the AUC with which boosted trees tell samples from complete test rows. 0.5 is best.
  Their distance is the median to the nearest training row, over that of test rows. Copies give 0.

The last rows are means over every other table, in the order of their names. The defaults were
chosen on the first of those halves.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import pairwise_distances_argmin_min, recall_score
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.preprocessing import scale

from benchmarks import table_peers
from benchmarks.table_peers import Tool
from mmgen.report.tables import markdown_table

LARGE_ROWS = 4000  # A larger table gets one split, whose noise is already small.
FEWEST_COMPLETE_ROWS = 50
MOST_JUDGED_ROWS = 3000
TOOLS: dict[str, Callable[[pd.DataFrame, pd.Series], Tool]] = {
    "mmgen": lambda x, y: ours(x, y),
    **table_peers.PEERS,
}
FIGURES = {
    "accuracy": "{:.1%}",
    "balanced accuracy": "{:.1%}",
    "accuracy with gaps": "{:.1%}",
    "imputation error": "{:.3f}",
    "wrong categories": "{:.1%}",
    "samples' AUC": "{:.3f}",
    "samples' distance": "{:.2f}",
    "seconds to fit": "{:.1f}",
    "seconds to impute": "{:.2f}",
}


class Split(NamedTuple):
    x: pd.DataFrame
    x_test: pd.DataFrame
    y: pd.Series
    y_test: pd.Series


def ours(x: pd.DataFrame, y: pd.Series, **settings: Any) -> Tool:
    import mmgen

    model = mmgen.fit("mmva", x, y, progress=False, **settings)
    return Tool(model.predict, model.impute, model.sample)


def splits(path: Path, count: int, first_seed: int = 0) -> Iterator[Split]:
    x = pd.read_csv(path, na_values=["?"])
    x = x[x.groupby("label")["label"].transform("size") > 1].reset_index(drop=True)
    y = x.pop("label")
    x = x.dropna(axis=1, how="all")
    x = x.astype({n: float if x[n].dtype.kind in "iuf" else "category" for n in x})
    for seed in range(1 if len(x) > LARGE_ROWS else count):
        parts = train_test_split(x, y, test_size=0.3, stratify=y, random_state=first_seed + seed)
        yield Split(*(part.reset_index(drop=True) for part in parts))


def measured(make: Callable[[pd.DataFrame, pd.Series], Tool], split: Split) -> dict[str, float]:
    """The figures of whichever jobs a tool does."""
    started, chance = time.perf_counter(), np.random.default_rng(0).random(split.x_test.shape)
    tool, figures = make(split.x, split.y), {}
    if any(tool):
        figures["seconds to fit"] = time.perf_counter() - started
    if tool.predict:
        predicted = tool.predict(split.x_test)
        recalls = recall_score(split.y_test, predicted, labels=split.y_test.unique(), average=None)
        figures["accuracy"] = np.mean(predicted == split.y_test)
        figures["balanced accuracy"] = recalls.mean()
        with_gaps = tool.predict(split.x_test.mask(chance < 0.3))
        figures["accuracy with gaps"] = np.mean(with_gaps == split.y_test)
    if tool.impute:
        holed, started = split.x_test.mask(chance < 0.2), time.perf_counter()
        filled = tool.impute(holed)
        figures["seconds to impute"] = time.perf_counter() - started
        figures |= imputation_errors(split, holed, filled)
    real = split.x_test.join(split.y_test).dropna()[:MOST_JUDGED_ROWS]
    if tool.sample and len(real) >= FEWEST_COMPLETE_ROWS:
        drawn = tool.sample(len(real))
        figures["samples' AUC"] = detectability(real, drawn)
        figures["samples' distance"] = relative_distance(split.x.dropna(), real, drawn)
    return figures


def imputation_errors(split: Split, holed: pd.DataFrame, filled: pd.DataFrame) -> dict[str, float]:
    squares, wrong = [], []
    for name, truth in split.x_test.items():
        rows = holed[name].isna() & truth.notna()
        if truth.dtype == "category":
            wrong += list(filled[name][rows].astype(str) != truth[rows].astype(str))
        elif (spread := pd.concat([split.x[name], truth]).std()) > 0:
            squares += list(((filled[name][rows] - truth[rows]) / spread) ** 2)
    errors = {"imputation error": squares, "wrong categories": wrong}
    return {name: np.mean(values) for name, values in errors.items() if values}


def detectability(real: pd.DataFrame, drawn: pd.DataFrame) -> float:
    both = pd.concat([real[drawn.columns], drawn], ignore_index=True)
    named = [name for name in drawn if name == "label" or real[name].dtype == "category"]
    both = both.astype(dict.fromkeys(named, str)).astype(dict.fromkeys(named, "category"))
    is_real, folds = (
        np.arange(len(both)) < len(real),
        StratifiedKFold(3, shuffle=True, random_state=0),
    )
    judge = HistGradientBoostingClassifier(random_state=0)
    return cross_val_score(judge, both, is_real, cv=folds, scoring="roc_auc").mean()


def relative_distance(train: pd.DataFrame, real: pd.DataFrame, drawn: pd.DataFrame) -> float:
    columns = train.columns.intersection(drawn.columns)
    rows = scale(pd.get_dummies(pd.concat([own[columns] for own in (train, real, drawn)])))
    distances = pairwise_distances_argmin_min(rows[len(train) :], rows[: len(train)])[1]
    return np.median(distances[len(real) :]) / np.median(distances[: len(real)])


def report(results: dict[str, dict[str, dict[str, float]]]) -> str:
    """A table for each figure. Its means cover the tables on which every tool has it."""
    names, tables = sorted(results), []
    for figure, layout in FIGURES.items():
        frame = pd.DataFrame(
            {tool: {n: results[n].get(tool, {}).get(figure) for n in names} for tool in TOOLS},
            dtype=float,
        ).dropna(axis=1, how="all")
        whole = frame.dropna()
        for title, half in {"first half": names[::2], "second half": names[1::2]}.items():
            frame.loc[f"**Mean, {title}**"] = whole[whole.index.isin(half)].mean()
        rows = [
            [name, *("" if np.isnan(value) else layout.format(value) for value in row)]
            for name, row in frame.dropna(how="all").iterrows()
        ]
        tables.append(markdown_table([figure.capitalize().replace("auc", "AUC"), *frame], rows))
    return "\n".join(tables)


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.tables",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--splits", type=int, default=3)
    parser.add_argument("--tools", nargs="*", choices=TOOLS, default=list(TOOLS))
    parser.add_argument("--results", type=Path, help="a .json that is added to, and not done again")
    options = parser.parse_args()
    kept = options.results
    results = json.loads(kept.read_text()) if kept and kept.exists() else {}
    for path in sorted(options.folder.glob("*.csv"), key=lambda path: path.stat().st_size):
        own = results.setdefault(path.stem, {})
        for tool in (tool for tool in options.tools if tool not in own):
            each = [measured(TOOLS[tool], split) for split in splits(path, options.splits)]
            own[tool] = pd.DataFrame(each).mean().to_dict()
            print(path.stem, tool, {k: round(v, 3) for k, v in own[tool].items()}, file=sys.stderr)
            if kept:
                kept.write_text(json.dumps(results, indent=1))
    print(report(results))


if __name__ == "__main__":
    main()
