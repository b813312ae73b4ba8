import gzip
import struct
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pij.data import digits, mnist, mnist_from_tfds
from pij.data._mnist import read_idx

_rng = np.random.default_rng(0)
IMAGES, LABELS = _rng.integers(256, size=(20, 28, 28)), _rng.integers(10, size=20)
NAME = "t10k-images-idx3-ubyte.gz"


@pytest.fixture
def folder(tmp_path, write_idx):
    return write_idx(tmp_path, IMAGES, LABELS)


def unpack(path, name):
    (path.parent / name).write_bytes(gzip.decompress(path.read_bytes()))
    path.unlink()


@pytest.mark.parametrize(
    "change",
    [
        lambda path: None,
        lambda path: unpack(path, path.stem),
        lambda path: unpack(path, path.stem.replace("-idx", ".idx")),
        lambda path: path.rename(path.with_name(path.name.upper())),
    ],
)
def test_files_read_the_same_however_they_were_unpacked(change, folder):
    for path in list(folder.iterdir()):
        change(path)
    data = mnist(folder)
    np.testing.assert_allclose(data.images, IMAGES / 255, rtol=1e-6)
    assert data.digits.tolist() == LABELS.tolist()
    assert data.test.tolist() == [False] * 17 + [True] * 3


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda packed: packed[:-200], "is cut off"),
        (lambda packed: packed[:-4], "is cut off"),
        (lambda packed: b"", "is cut off"),
        (lambda packed: packed[:500] + bytes([packed[500] ^ 1]) + packed[501:], "is damaged"),
        (gzip.decompress, "already unpacked"),
        (lambda packed: gzip.compress(gzip.decompress(packed) + b"\0"), "longer than"),
        (lambda packed: gzip.compress(b"<html>404 Not Found</html>"), "not an IDX file"),
        (lambda packed: gzip.compress(struct.pack(">4I", 0x803, 2**31, 28, 28)), "the limit is"),
    ],
)
def test_a_damaged_file_says_what_to_get_and_where_to_put_it(damage, message, folder):
    (folder / NAME).write_bytes(damage((folder / NAME).read_bytes()))
    with pytest.raises(OSError, match=message) as error:
        mnist(folder)
    assert f"/{NAME} and put it in {folder}." in str(error.value)


def test_a_missing_file_says_so_too(folder):
    (folder / NAME).unlink()
    with pytest.raises(FileNotFoundError, match=f"is missing. Get https://.*{NAME} and put it in"):
        mnist(folder)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGES, LABELS[:10], "17 images .* and 8 labels"),
        (IMAGES[:, :5], LABELS, r"shape \(5, 28\)"),
        (IMAGES, 0 * LABELS + 26, "the label 26"),
    ],
)
def test_other_data_is_refused(images, labels, message, tmp_path, write_idx):
    with pytest.raises(OSError, match=message):
        mnist(write_idx(tmp_path, images, labels))


@given(st.binary(min_size=1, max_size=40), st.data())
def test_every_proper_prefix_is_refused(tmp_path_factory, values, data):
    path = tmp_path_factory.getbasetemp() / "labels"
    whole = struct.pack(">2I", 0x801, len(values)) + values
    path.write_bytes(whole)
    assert read_idx(path, 1).tobytes() == values
    path.write_bytes(whole[: data.draw(st.integers(0, len(whole) - 1))])
    with pytest.raises(OSError, match="cut off"):
        read_idx(path, 1)


def test_without_the_extra_tfds_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[tfds\]".* Or do without TFDS'):
        mnist_from_tfds()


def test_the_real_files_have_the_published_counts(real_data):
    data = mnist(real_data / "mnist")
    assert data.images.shape == (70_000, 28, 28)
    counts = [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert np.bincount(data.digits[data.test]).tolist() == counts
    assert data.images[~data.test].mean(dtype=float) == pytest.approx(0.1307, abs=1e-4)


_THROUGH_TFDS = """
import sys
from pij.data import mnist, mnist_from_tfds

def rows(data):
    return sorted(zip(data.test, data.digits, (image.tobytes() for image in data.images)))

files, prepared = sys.argv[1:]
expected = rows(mnist(files))
print(rows(mnist_from_tfds(prepared, manual_dir=files)) == expected)
print(rows(mnist_from_tfds(prepared)) == expected)
"""


@pytest.mark.long
def test_the_real_tfds_builder_gives_the_same_rows_and_reads_its_own_folder(real_data, tmp_path):
    # In a process of its own, to keep TensorFlow out of the other tests.
    command = [sys.executable, "-c", _THROUGH_TFDS, real_data / "mnist", tmp_path]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout.split()[-2:] == ["True", "True"], run.stderr


def test_the_small_set_is_a_sample_of_the_real_files(real_data):
    (images, digit), whole = digits(), mnist(real_data / "mnist")
    labels = dict(zip(map(np.ndarray.tobytes, whole.images), whole.digits, strict=True))
    assert [labels[image.tobytes()] for image in images] == digit.tolist()
    assert digit.tolist() == np.repeat(range(10), 500).tolist()
