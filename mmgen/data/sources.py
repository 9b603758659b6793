"""From what `--dataset` says to the splits of a run."""

import os
from pathlib import Path

import platformdirs

from mmgen.data import builtin, idx, npz, svhn
from mmgen.data.dataset import Dataset, Source
from mmgen.data.splits import Selection, select
from mmgen.errors import UserError


def load_dataset(selection: Selection, data_dir: str = "") -> Dataset:
    folder = data_dir or os.environ.get("MMGEN_DATA_DIR") or platformdirs.user_cache_dir("mmgen")
    return select(_read(selection.dataset, Path(folder).expanduser(), selection.extra), selection)


def _read(dataset: str, data_dir: Path, extra: bool) -> Source:
    if dataset in builtin.NAMES:
        return builtin.read(dataset, data_dir, extra)
    path = Path(dataset).expanduser()
    if path.is_file() and path.suffix.lower() == ".npz":
        return npz.read(path)
    if any(svhn.find(path, name) for name in (svhn.TRAIN, svhn.TEST)):
        return svhn.read_folder(path, extra)
    if any(idx.find(path, name) for name in idx.NAMES):
        return idx.read_folder(path)
    problem = "is in no form that mmgen reads" if path.exists() else "does not exist"
    raise UserError(
        f"--dataset={dataset} {problem}. Name one of {', '.join(builtin.NAMES)}, an .npz file, "
        "or a folder of IDX files or of SVHN's .mat files."
    )
