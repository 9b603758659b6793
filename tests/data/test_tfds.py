"""Sets that TFDS itself prepares, from arrays."""

import io
import shutil
import struct

import numpy as np
import pytest
from PIL import Image
from tensorboardX.record_writer import masked_crc32c

from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection
from mmgen.errors import UserError

tfds = pytest.importorskip("tensorflow_datasets")

X = np.random.default_rng(0).integers(0, 256, (12, 5, 4, 3), np.uint8)


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    class Toy(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "picture": tfds.features.Image(shape=(5, 4, 3)),
                "coarse": tfds.features.ClassLabel(num_classes=1),
                "kind": tfds.features.ClassLabel(names=["pear", "apple"]),
            }
            return tfds.core.DatasetInfo(
                builder=self,
                features=tfds.features.FeaturesDict(features),
                supervised_keys=("picture", "kind"),
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples(0, 8), "test": self._generate_examples(8, 12)}

        def _generate_examples(self, start, end):
            return (
                (i, {"picture": png(X[i]), "coarse": 0, "kind": i % 2}) for i in range(start, end)
            )

    folder = tmp_path_factory.mktemp("tfds")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        builder = Toy(data_dir=folder, file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    return folder


def check(data):
    assert data.classes == ("pear", "apple")
    for split, rows in [(data.train, range(8)), (data.test, range(8, 12))]:
        read = {(x.tobytes(), int(y)) for x, y in zip(*split, strict=True)}
        assert read == {(X[i].tobytes(), i % 2) for i in rows}


def test_a_prepared_set_reads_as_it_was_written(data_dir):
    check(load_dataset(Selection("tfds:toy"), data_dir))


def test_the_folder_may_have_any_name(data_dir, tmp_path):
    moved = shutil.copytree(data_dir, tmp_path / "Project [2026]" / "it's a*b@2")
    check(load_dataset(Selection("tfds:toy"), moved))


def test_tfrecords_read_as_they_were_written(data_dir, tmp_path):
    """TFDS needs TensorFlow to write these, so its records are framed here."""
    source, target = data_dir / "toy/1.0.0", tmp_path / "Project [2026]/toy/1.0.0"
    target.mkdir(parents=True)
    for path in filter(lambda path: "array_record" not in path.name, source.iterdir()):
        (target / path.name).write_text(path.read_text().replace("array_record", "tfrecord"))
    for split in ("train", "test"):
        records = tfds.builder_from_directory(source).as_data_source(split).data_source
        with (target / f"toy-{split}.tfrecord-00000-of-00001").open("wb") as file:
            for record in (records[index] for index in range(len(records))):
                for part in (struct.pack("<Q", len(record)), record):
                    file.write(part + struct.pack("<I", masked_crc32c(part)))
    check(load_dataset(Selection("tfds:toy:1.0.0"), target.parents[1]))


def test_a_set_that_is_not_prepared_says_how(data_dir):
    with pytest.raises(UserError, match=r"builder\('absent'\).download_and_prepare"):
        load_dataset(Selection("tfds:absent"), data_dir)
