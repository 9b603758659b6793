"""Downloads, against a mirror on loopback that serves a small stand-in for MNIST."""

import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest

from mmgen.data.catalogue import CATALOGUE, Entry
from mmgen.data.dataset import fingerprint
from mmgen.data.readers import idx
from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection
from mmgen.errors import UserError

ARRAYS = [np.arange(16, dtype=np.uint8).reshape(4, 2, 2), np.array([0, 1, 0, 1], np.uint8)] * 2


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    for name, array in zip(idx.NAMES, ARRAYS, strict=True):
        header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
        (served / name).write_bytes(gzip.compress(header + array.tobytes()))
    sums = {name: hashlib.sha256((served / name).read_bytes()).hexdigest() for name in idx.NAMES}
    monkeypatch.setitem(CATALOGUE, "mnist", Entry("unused", sums, fingerprint(ARRAYS)))
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("MMGEN_DATA_MIRROR", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield served
        server.shutdown()


def load(data_dir, name="mnist"):
    return load_dataset(Selection(name), str(data_dir))


def test_downloads_once_and_then_writes_nothing(mirror, tmp_path):
    np.testing.assert_array_equal(load(tmp_path).train.y, ARRAYS[1])
    (mirror / idx.NAMES[0]).unlink()
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    load(tmp_path)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_download_with_the_wrong_checksum_is_not_kept(mirror, tmp_path):
    (mirror / idx.NAMES[0]).write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match="wrong checksum"):
        load(tmp_path)
    assert not any(path.read_bytes() for path in (tmp_path / "mnist").iterdir())


def test_a_damaged_file_is_fetched_again_or_named(mirror, tmp_path):
    load(tmp_path)
    path = tmp_path / "mnist" / idx.NAMES[0]
    path.write_text("<html>404</html>")
    assert len(load(tmp_path).train.y) == 4
    path.write_text("<html>404</html>")
    (mirror / path.name).unlink()
    with pytest.raises(UserError, match=f"{path.name} is damaged"):
        load(tmp_path)


def test_without_data_the_message_says_what_to_do(mirror, tmp_path):
    (mirror / idx.NAMES[0]).unlink()
    with pytest.raises(UserError, match=r"not in .*mnist.*--dataset=mnist_5k works offline"):
        load(tmp_path)


def test_one_data_set_never_stands_in_for_another(mirror, tmp_path):
    mirror.rename(tmp_path / "fashion_mnist")
    with pytest.raises(UserError, match="does not hold the official fashion_mnist"):
        load(tmp_path, "fashion_mnist")


def test_real_mnist_holds_out_its_last_examples(real_data):
    data_dir = str(real_data("mnist").parent)
    whole = load(data_dir)
    split = load_dataset(Selection("mnist", validation_share=1 / 6), data_dir)
    assert whole.train.x.shape == (60_000, 28, 28, 1) and whole.test.y[:3].tolist() == [7, 2, 1]
    np.testing.assert_array_equal(split.validation.x, whole.train.x[50_000:])
