"""The figures of one run. Each is skipped where the model or the data cannot give it."""

from collections.abc import Callable

import numpy as np

from mmgen.data.dataset import Dataset, Split
from mmgen.data.splits import rank_in_class
from mmgen.report import pictures
from mmgen.store import logs
from mmgen.store.folder import RunFolder
from mmgen.trained import TrainedModel

RunFigure = Callable[[RunFolder, TrainedModel, Dataset], None]

_GRID_SIDE = 8
_ROW_LENGTH = 16
_EMBEDDED_EXAMPLES = 2000


def curves(folder: RunFolder, model: TrainedModel, data: Dataset) -> None:
    """One row for each stage, and one panel for each metric."""
    stages: dict[str, list[logs.Record]] = {}
    for record in logs.read(folder.path):
        stages.setdefault(record["stage"], []).append(record)
    if not stages:
        return
    with pictures.plot(folder.figures / "curves.png", 12, 3 * len(stages)) as figure:
        rows = figure.subfigures(len(stages), squeeze=False).flat
        for row, (stage, records) in zip(rows, stages.items(), strict=True):
            row.suptitle(stage)
            names = [key.removeprefix("train_") for key in records[0] if key.startswith("train_")]
            for axes, name in zip(
                row.subplots(1, len(names), squeeze=False).flat, names, strict=True
            ):
                for key in filter(records[0].__contains__, (f"train_{name}", f"val_{name}")):
                    values = [record.get(key, np.nan) for record in records]
                    axes.plot([record["epoch"] for record in records], values, ".-", label=key)
                axes.set_xlabel("epoch")
                axes.legend()


def samples(folder: RunFolder, model: TrainedModel, data: Dataset) -> None:
    """Samples, and for comparison as many test images as the model sees them."""
    if model.can("sample") and len(data.shape) == 3:
        real = pictures.as_returned(model, mixed(data.test, _GRID_SIDE**2).x)
        for name, images in {"data": real, "samples": model.sample(_GRID_SIDE**2)}.items():
            grid = pictures.grid(pictures.brightness(model, images), _GRID_SIDE)
            grid.save(folder.figures / f"{name}.png")


def reconstructions(folder: RunFolder, model: TrainedModel, data: Dataset) -> None:
    """Test images above their reconstructions."""
    if model.can("reconstruct") and len(data.shape) == 3:
        x = mixed(data.test, _ROW_LENGTH).x
        images = np.concatenate([pictures.as_returned(model, x), model.reconstruct(x)])
        grid = pictures.grid(pictures.brightness(model, images), len(x))
        grid.save(folder.figures / "reconstructions.png")


def embedding(folder: RunFolder, model: TrainedModel, data: Dataset) -> None:
    """t-SNE of the test images' features, coloured by class."""
    from sklearn.manifold import TSNE  # Slow to import.

    x, y = mixed(data.test, _EMBEDDED_EXAMPLES)
    if len(y) < 4:
        return
    tsne = TSNE(perplexity=min(30, (len(y) - 1) / 3), random_state=0)
    points = tsne.fit_transform(model.features(x))
    with pictures.plot(folder.figures / "embedding.png", 5.5, 4.5) as figure:
        axes = figure.subplots()
        for index, name in enumerate(data.classes):
            axes.plot(*points[y == index].T, ".", markersize=3, label=str(name))
        axes.set_axis_off()
        figure.legend(loc="outside right center", markerscale=3)


def mixed(split: Split, count: int) -> Split:
    """`count` examples that take the classes in turn."""
    return split.take(np.lexsort((split.y, rank_in_class(split.y)))[:count])


STANDARD: tuple[RunFigure, ...] = (curves, samples, reconstructions)
