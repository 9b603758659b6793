import gzip
import struct

import numpy as np
import pytest
import scipy.io

from mmgen.data.labels import from_text
from mmgen.data.readers import idx
from mmgen.data.sources import load_dataset
from mmgen.data.splits import Selection
from mmgen.errors import UserError

IMAGES = np.arange(6 * 4 * 5, dtype=np.uint8).reshape(6, 4, 5)
LABELS = np.array([0, 1, 2, 0, 1, 2], np.uint8)


def as_idx(array):
    return (
        struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape) + array.tobytes()
    )


def load(path, **options):
    return load_dataset(Selection(str(path), **options))


@pytest.mark.parametrize(
    ("rename", "pack"),
    [
        (str, gzip.compress),
        (str, bytes),
        (lambda name: name[:-3].replace("-idx", ".idx"), bytes),
        (str.upper, lambda content: gzip.compress(content, 1)),
    ],
)
def test_idx_files_read_alike_however_they_are_packed_and_named(tmp_path, rename, pack):
    for name, array in zip(idx.NAMES, [IMAGES, LABELS, IMAGES[:2], LABELS[:2]], strict=True):
        (tmp_path / rename(name)).write_bytes(pack(as_idx(array)))
    data = load(tmp_path)
    np.testing.assert_array_equal(data.train.x[..., 0], IMAGES)
    assert data.test.y.tolist() == [0, 1] and data.example_shape == (4, 5)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(as_idx(IMAGES))[:-20],
        gzip.compress(b"")[:10] + b"\xff" * 40,
        as_idx(IMAGES)[:-1],
        as_idx(IMAGES) + b"\0",
        b"<html>404 Not Found</html>",
        b"",
        struct.pack(">3sB3I", b"\0\0\x08", 3, 2**31, 2**31, 2**31),
        struct.pack(">3sB3I", b"\0\0\x08", 3, 2**20, 100, 100),
    ],
)
def test_a_damaged_idx_file_is_named(tmp_path, content):
    (tmp_path / "images.gz").write_bytes(content)
    with pytest.raises(UserError, match=r"images\.gz is damaged"):
        idx.read(tmp_path / "images.gz")


def write_svhn(folder, name, labels):
    x = np.random.default_rng(0).integers(0, 256, (32, 32, 3, len(labels)), np.uint8)
    scipy.io.savemat(folder / f"{name}_32x32.mat", {"X": x, "y": np.reshape(labels, (-1, 1))})
    return x


def test_svhn_stores_zero_as_ten_and_examples_last(tmp_path):
    write_svhn(tmp_path, "train", np.arange(1, 11))
    x = write_svhn(tmp_path, "test", [10, 1])
    test = load(tmp_path).test
    assert test.y.tolist() == [0, 1]
    np.testing.assert_array_equal(test.x[1], x[..., 1])


def test_svhn_validation_is_two_from_train_for_each_from_extra(tmp_path):
    train = write_svhn(tmp_path, "train", np.repeat(np.arange(1, 11), np.arange(5, 15)))
    write_svhn(tmp_path, "test", [1])
    with pytest.raises(UserError, match="lacks extra_32x32"):
        load(tmp_path, extra=True)
    write_svhn(tmp_path, "extra", np.repeat(np.arange(1, 11), 20))
    x, y = load(tmp_path, extra=True, validation_size=60).validation
    from_train = np.array([(image[..., None] == train).all((0, 1, 2)).any() for image in x])
    assert np.bincount(y[from_train]).tolist() == [4] * 10
    assert np.bincount(y[~from_train]).tolist() == [2] * 10


@pytest.mark.parametrize("kept", [0, 50, 5000])
def test_a_truncated_mat_file_is_named(tmp_path, kept):
    write_svhn(tmp_path, "train", [1, 2])
    path = tmp_path / "train_32x32.mat"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"train_32x32\.mat is damaged"):
        load(tmp_path)


def test_npz_labels_keep_their_own_names(tmp_path):
    names = np.array(["owl", "cat", "dog"])[LABELS]
    np.savez(
        tmp_path / "a.npz", X_train=IMAGES, y_train=names, X_test=IMAGES, y_test=names[:, None]
    )
    data = load(tmp_path / "a.npz")
    assert data.classes == ("cat", "dog", "owl") and data.test.y.tolist() == [2, 0, 1] * 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": IMAGES}, "holds images. It needs x_train"),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "Cannot read"),
        ({"x": IMAGES, "y": np.eye(3)[LABELS]}, "not one-hot"),
        ({"x": IMAGES, "y": LABELS + 0.5}, "whole numbers or text"),
        ({"x": IMAGES[:, None], "y": LABELS}, "channels first"),
        ({"x": IMAGES + np.inf, "y": LABELS}, "infinity"),
        ({"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES}, "It needs"),
        ({"x_train": IMAGES, "y_train": LABELS, "x_test": IMAGES, "y_test": LABELS + 1}, r"\[3\]"),
    ],
)
def test_a_bad_npz_gets_a_message(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(UserError, match=message):
        load(tmp_path / "a.npz")


def test_a_misspelt_name_is_no_other_data_set():
    with pytest.raises(UserError, match="mnsit does not exist"):
        load("mnsit")


@pytest.mark.parametrize("dtype", [">f4", ">f8", ">u2", ">i4"])
def test_big_endian_arrays_are_read_as_native_ones(tmp_path, dtype):
    np.savez(tmp_path / "big.npz", x=IMAGES.astype(dtype), y=LABELS.astype(dtype))
    np.savez(tmp_path / "own.npz", x=IMAGES.astype(dtype[1:]), y=LABELS)
    assert load(tmp_path / "big.npz").fingerprint == load(tmp_path / "own.npz").fingerprint


@pytest.mark.parametrize("value", [1e30, 9.97e36, 1e300])
def test_an_absurd_value_is_named_by_its_place_in_the_file(tmp_path, value):
    x = IMAGES.astype(float)
    x[4, 2, 1] = value
    np.savez(tmp_path / "a.npz", x=x, y=LABELS)
    with pytest.raises(UserError, match=r"Cell \[4, 2, 1\] of the examples in .*a\.npz"):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": LABELS, "X": IMAGES}, "differ only in case"),
        ({"y": np.array([b"\xe9", b"\xe8"] * 3)}, "not UTF-8"),
        ({"y": LABELS * 1e30}, "whole numbers or text"),
    ],
)
def test_arrays_or_labels_that_would_merge_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", x=IMAGES, **arrays)
    with pytest.raises(UserError, match=message):
        load(tmp_path / "a.npz")


def test_an_array_that_is_not_used_is_named(tmp_path):
    np.savez(tmp_path / "a.npz", x=IMAGES, y=LABELS, test_x=IMAGES)
    with pytest.warns(UserWarning, match="Left out test_x"):
        load(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1", "10", "1,000"], ["1", "10", "1,000"]),
        (["500", "1.000"], ["500", "1.000"]),
        (["1.0", "1", "2,00"], [1, 1, 2]),
        (["1.000", "2.000"], [1, 2]),
    ],
)
def test_a_thousand_is_not_the_label_one(tmp_path, labels, expected):
    assert from_text(tmp_path, np.array(labels)).tolist() == expected


def test_idx_and_svhn_files_are_found_below_glob_characters(tmp_path):
    digits, houses = tmp_path / "Project [2026]", tmp_path / "what? [a-z]*"
    digits.mkdir()
    houses.mkdir()
    for name, array in zip(idx.NAMES, [IMAGES, LABELS] * 2, strict=True):
        (digits / name).write_bytes(as_idx(array))
    content = {"X": np.zeros((32, 32, 3, 20), np.uint8), "y": np.arange(20) % 10 + 1}
    for name in ("train_32x32.mat", "test_32x32.mat"):
        scipy.io.savemat(houses / name, content)
    assert (len(load(digits).train.y), len(load(houses).train.y)) == (6, 20)
