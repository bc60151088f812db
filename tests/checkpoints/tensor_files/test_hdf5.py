import random
import zlib

import h5py
import numpy as np
import pytest

from rcnn_deploy.checkpoints.matterport import read_matterport
from rcnn_deploy.checkpoints.tensor_files import hdf5
from rcnn_deploy.checkpoints.tensor_files.hdf5 import open_arrays
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.h5_writer import write_h5

VALUES = np.arange(6, dtype=np.float32)


def read_all(path):
    with open_arrays(path) as file:
        return {name: file.read(name) for name in file.shapes}


@pytest.fixture
def refusal(tmp_path):
    """The message for a file that `fill` has written."""

    def run(fill):
        with h5py.File(tmp_path / "m.h5", "w") as file:
            fill(file)
        with pytest.raises(InputError) as error:
            read_all(tmp_path / "m.h5")
        return str(error.value)

    return run


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"dtype": ">f8"},
        {"chunks": (4,), "compression": "gzip", "shuffle": True, "fletcher32": 1},
    ],
)
def test_ordinary_storage(tmp_path, storage):
    with h5py.File(path := tmp_path / "my 模型.H5", "w") as file:
        file.create_dataset("a/b", data=VALUES, **storage)
    np.testing.assert_equal(read_all(path), {"a/b": VALUES})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04", "not an HDF5 file"),
        (b"\n<!DOCTYPE html>", "a web page"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_foreign_files(tmp_path, content, message):
    (tmp_path / "m.h5").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_all(tmp_path / "m.h5")


def test_absent_and_truncated_files(tmp_path, h5):
    with pytest.raises(InputError, match="No such file"):
        read_all(tmp_path / "m.h5")
    (tmp_path / "m.h5").write_bytes(h5.read_bytes()[:-100])
    with pytest.raises(InputError, match="is truncated"):
        read_all(tmp_path / "m.h5")


def test_other_files_are_not_read(tmp_path, refusal):
    other, raw = str(tmp_path / "other.h5"), tmp_path / "raw"
    with h5py.File(other, "w") as file:
        file["x"] = VALUES
    raw.write_bytes(VALUES.tobytes())
    layout = h5py.VirtualLayout((6,), "f4")
    layout[:] = h5py.VirtualSource(other, "x", (6,))
    for fill in (
        lambda file: file.update(w=h5py.ExternalLink(other, "x")),
        lambda file: file.update(w=h5py.SoftLink("/elsewhere")),
        lambda file: file.create_dataset("w", (6,), "f4", external=[(str(raw), 0, 24)]),
        lambda file: file.create_virtual_dataset("w", layout),
    ):
        assert "w is a link" in refusal(fill)


def test_arrays_that_were_never_written_are_not_zeros(refusal):
    def half(file):
        file.create_dataset("w", (6,), "f4", chunks=(3,))[:3] = 1

    assert "not written in full" in refusal(lambda file: file.create_dataset("w", (6,), "f4"))
    assert "not written in full" in refusal(half)


def test_limits(refusal, monkeypatch):
    def huge_chunk(file):
        file.create_dataset("w", (6,), "f4", chunks=(2**28,), maxshape=(None,))

    def bomb(file):
        dataset = file.create_dataset("w", (1000,), "f4", chunks=(1000,), compression="gzip")
        dataset.id.write_direct_chunk((0,), zlib.compress(bytes(4_000_000)))

    assert "400,000,000 values" in refusal(lambda f: f.create_dataset("w", (10**6,) * 2, "f4"))
    assert "chunks over the limit" in refusal(huge_chunk)
    assert "16 levels" in refusal(lambda file: file.update(loop=file["/"]))
    assert "gzip" in refusal(lambda f: f.create_dataset("w", data=VALUES, compression="lzf"))
    monkeypatch.setattr(hdf5, "MAX_CHUNK_BYTES", 1_000_000)
    assert "larger than it declares" in refusal(bomb)
    monkeypatch.setattr(hdf5, "MAX_ENTRIES", 3)
    assert "3 entries" in refusal(lambda file: file.update(dict.fromkeys("abcd", VALUES)))


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.choice([1, 5, 40])):
        at, length = rng.randrange(len(content) - 8), rng.choice([1, 1, 8])
        content[at : at + length] = rng.choice([rng.randbytes(length), b"\xff" * length])
    return content


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_damaged_files_give_weights_or_a_clean_error(tmp_path, storage):
    path = write_h5(tmp_path / "m.h5", layout="tf2", **storage)
    content, rng, outcomes = path.read_bytes(), random.Random(0), set()
    for _ in range(30):
        path.write_bytes(damaged(content, rng))
        try:
            weights = read_matterport(path, "default", None).weights
        except InputError as error:
            assert str(path) in str(error)
            outcomes.add("refused")
        else:
            assert all(np.isfinite(values).all() for values in weights.values())
            outcomes.add("read")
    assert outcomes == {"read", "refused"}
