"""From what `--dataset` says to the splits of a run."""

from pathlib import Path

from mmgen.data import builtin
from mmgen.data.dataset import Dataset, Source
from mmgen.data.readers import idx, images, npz, svhn, tfds
from mmgen.data.splits import Selection, select
from mmgen.data.tables import delimited, table
from mmgen.errors import UserError

DATA_DIR_HELP = "Holds built-in data sets; else $MMGEN_DATA_DIR, else your cache."


def load_dataset(selection: Selection, data_dir: str = "") -> Dataset:
    """The splits that `selection` describes. Built-in sets are looked for in `data_dir`."""
    return select(_read(selection, builtin.data_directory(data_dir)), selection)


def load_again(selection: Selection, fingerprint: str, dataset: str, data_dir: str) -> Dataset:
    """The data that a run was trained on, which may have moved to `dataset`."""
    selection = selection._replace(dataset=dataset or selection.dataset)
    advice = "Name the data that the run was trained on with --dataset."
    if is_path(selection.dataset) and not Path(selection.dataset).expanduser().exists():
        raise UserError(f"{selection.dataset} does not exist. {advice}")
    data = load_dataset(selection, data_dir)
    if data.fingerprint != fingerprint:
        raise UserError(f"{selection.dataset} is not the data that it was. {advice}")
    return data


def is_path(dataset: str) -> bool:
    return bool(dataset) and dataset not in builtin.NAMES and not dataset.startswith(tfds.PREFIX)


def _read(selection: Selection, data_dir: Path) -> Source:
    dataset, path = selection.dataset, Path(selection.dataset).expanduser()
    if dataset in builtin.NAMES:
        return builtin.read(dataset, data_dir, selection.extra)
    if dataset.startswith(tfds.PREFIX):
        return tfds.read(dataset.removeprefix(tfds.PREFIX), data_dir, selection.image_size)
    if path.is_file() and path.suffix.lower() == ".npz":
        return npz.read(path)
    if path.is_file() and path.suffix.lower() in delimited.SUFFIXES:
        return table.read(path, selection.label_column, selection.ignore_columns)
    if any(svhn.find(path, name) for name in (svhn.TRAIN, svhn.TEST)):
        return svhn.read_folder(path, selection.extra)
    if any(idx.find(path, name) for name in idx.NAMES):
        return idx.read_folder(path)
    if dataset and path.is_dir():
        return images.read_folder(path, selection.image_size)
    problem = "is in no form that mmgen reads" if path.exists() else "does not exist"
    raise UserError(
        f"--dataset={dataset} {problem}. Name one of {', '.join(builtin.NAMES)}, tfds:NAME, a .csv "
        "or .npz file, or a folder of images, IDX files or SVHN's .mat files."
    )
