"""An image-classification set that TensorFlow Datasets has prepared, read without TensorFlow."""

import io
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmgen.data.dataset import Source
from mmgen.data.labels import source_from_parts
from mmgen.data.readers import images
from mmgen.errors import UserError

PREFIX = "tfds:"

# TensorFlow 2.22 cannot be imported beside NumPy 2.6, and the `tfds build` command needs Beam.
_PREPARING = """\
    python -m venv tfds-env
    tfds-env/bin/pip install tensorflow tensorflow-datasets importlib_resources pillow "numpy<2.5"
    tfds-env/bin/python -c "import tensorflow_datasets as t; t.builder('{}').download_and_prepare()"
"""


def read(name: str, data_dir: Path, longest_side: int) -> Source:
    """Reads a prepared set. Nothing is fetched.

    Args:
        name: NAME, NAME/CONFIG, or either with :VERSION.
        data_dir: It is looked for here, and then in $TFDS_DATA_DIR or ~/tensorflow_datasets.
        longest_side: The size to which larger images are shrunk.

    Returns:
        The labelled examples of its train, validation and test splits.
    """
    folder = _find(name, data_dir)
    import tensorflow_datasets as tfds  # Slow to import.

    builder = tfds.builder_from_directory(folder)
    features = builder.info.features
    preferred = [*(builder.info.supervised_keys or ()), "image", "label"]
    image, label = (
        _feature(name, features, kind, preferred)
        for kind in (tfds.features.Image, tfds.features.ClassLabel)
    )
    names, undecoded = features[label].names, {image: tfds.decode.SkipDecoding()}

    def labelled(split: str) -> list[tuple[bytes, int]]:
        if split not in builder.info.splits:
            return []
        parsed = (
            features.deserialize_example_np(r, decoders=undecoded) for r in _records(builder, split)
        )
        return [(each[image], int(each[label])) for each in parsed if each[label] >= 0]

    train, validation, test = map(labelled, ("train", "validation", "test"))
    if not train:
        raise UserError(f"{PREFIX}{name} has no labelled split called train. Choose another set.")
    files, y = zip(*train, *validation, *test, strict=True)
    x = images.read_all(list(map(io.BytesIO, files)), longest_side)
    source = source_from_parts(folder, x, np.array(y), len(validation), len(test))
    if all(name.isdecimal() for name in names):
        names = list(map(int, names))
    return source._replace(classes=tuple(names[int(index)] for index in source.classes))


def _find(name: str, data_dir: Path) -> Path:
    """The newest version, in our data directory or in that of TFDS."""
    if not re.fullmatch(r"\w+(/\w[\w.=-]*)?(:[\d.]+)?", name):
        raise UserError(f"{PREFIX}{name} is not NAME, NAME/CONFIG or NAME:VERSION. Correct it.")
    stem, _, version = name.partition(":")
    roots = [data_dir, Path(os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")).expanduser()]
    for root in roots:
        infos = [
            info.parent
            for config in ("", "*/")
            for info in (root / stem).glob(f"{config}{version or '*'}/dataset_info.json")
            if re.fullmatch(r"\d+\.\d+\.\d+", info.parent.name)
        ]
        if len(configs := sorted({folder.parent.name for folder in infos})) > 1:
            raise UserError(
                f"{stem} has the configs {', '.join(configs)}. Name one as {stem}/CONFIG."
            )
        if infos:
            return max(infos, key=lambda folder: [*map(int, folder.name.split("."))])
    raise UserError(
        f"No prepared {name} is in {roots[0]} or {roots[1]}. Preparing it takes TensorFlow, in an "
        f"environment of its own:\n{_PREPARING.format(name).rstrip()}"
    )


def _feature(name: str, features: Any, kind: type, preferred: list[Any]) -> str:
    fitting = [key for key, feature in features.items() if isinstance(feature, kind)]
    chosen = [key for key in preferred if key in fitting] or fitting
    if not chosen:
        raise UserError(
            f"{PREFIX}{name} has no {kind.__name__}. Choose an image-classification set."
        )
    return chosen[0]


def _records(builder: Any, split: str) -> Iterator[bytes]:
    if builder.info.file_format.value != "tfrecord":
        source = builder.as_data_source(split).data_source
        yield from source.__getitems__(list(range(len(source))))
        return
    # TFDS reads its default format through TensorFlow alone. Each record is a length and a
    # checksum, then the bytes and a checksum.
    for shard in builder.info.splits[split].file_instructions:
        with Path(shard.filename).open("rb") as file:
            for _ in range(shard.examples_in_shard):
                (length,) = struct.unpack("<Q4x", file.read(12).ljust(12, b"\xff"))
                if file.tell() + length > os.fstat(file.fileno()).st_size:
                    raise UserError(f"{shard.filename} is cut short. Prepare the set again.")
                yield file.read(length + 4)[:-4]
