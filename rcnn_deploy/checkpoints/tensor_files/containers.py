"""The ways in which a pickle and its tensors' bytes share a file."""

from __future__ import annotations

import io
import zipfile
from functools import cache
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.tensor_files.arrays import (
    STORAGE_TYPES,
    Budget,
    Storages,
    as_bytes,
    unsupported,
)
from rcnn_deploy.core.pickles import Call, Reader, Reference, UnreadableError

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C


def open_zip(archive: zipfile.ZipFile, budget: Budget) -> tuple[Any, Storages]:
    """torch.save since 1.6: FOLDER/data.pkl, and FOLDER/data/KEY for each storage."""
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        raise UnreadableError(
            "is a TorchScript program. Give the weights that it was made from, "
            "saved with torch.save(model.state_dict(), path)."
        )
    if "data.pkl" not in entries:
        raise UnreadableError(
            "is a zip archive that torch.save did not write. If the weights are in it, unpack it."
        )

    @cache
    def read(name: str) -> bytes:
        entry = entries[name]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("compression")  # zipfile unpacks the others without any bound
        budget.spend(entry.file_size)
        if not entry.CRC:  # torch.save can be told to leave checksums out.
            del entry.CRC
        with archive.open(entry) as stream:
            return stream.read(entry.file_size)

    def storage(reference: Reference) -> np.ndarray:
        key, dtype, count = _describe(reference)
        return np.frombuffer(read("data/" + key), dtype, count)

    if "byteorder" in entries and read("byteorder") != b"little":
        raise UnreadableError("was saved on a big-endian machine. Save it again on another.")
    return Reader().read(io.BytesIO(read("data.pkl"))), storage


def open_pickles(stream: Any, budget: Budget) -> tuple[Any, Storages]:
    """torch.save before 1.6, or a plain pickle as in Detectron2's zoo."""
    reader = Reader()
    first = reader.read(stream)
    if first == _LEGACY_MAGIC:
        return _open_legacy(reader, stream)

    @cache
    def storage(call: Call) -> np.ndarray:
        """pickle.dump turns each of PyTorch's storages into a small legacy file."""
        if call.name != "torch.storage._load_from_bytes":
            raise unsupported(call.name)
        content = as_bytes(call.args[0])
        budget.spend(len(content))
        inner = io.BytesIO(content)
        reader.read(inner)
        reference, storages = _open_legacy(reader, inner)
        return storages(reference)

    return first, storage


def _open_legacy(reader: Reader, stream: Any) -> tuple[Any, Storages]:
    """After the magic number come four more pickles, then each storage behind its length."""
    reader.references.clear()
    _version, _machine, root, keys = (reader.read(stream) for _ in range(4))
    sizes = {key: count * dtype.itemsize for key, dtype, count in map(_describe, reader.references)}
    starts, end = {}, stream.tell()
    for key in keys:
        if not isinstance(key, str):
            raise ValueError("key")
        starts[key] = end + 8
        end += 8 + sizes[key]
    stream.seek(end - 1)
    if not stream.read(1):
        raise ValueError("cut short")

    @cache
    def read(key: str) -> bytes:
        stream.seek(starts[key])
        return bytes(stream.read(sizes[key]))

    def storage(reference: Reference) -> np.ndarray:
        key, dtype, count = _describe(reference)
        return np.frombuffer(read(key), dtype, count)

    return root, storage


def _describe(reference: Reference) -> tuple[str, np.dtype[Any], int]:
    _, kind, key, _device, count, *part_of_another = reference.id
    if not (isinstance(key, str) and isinstance(count, int) and 0 <= count < 2**40):
        raise ValueError("storage")
    name = kind.name.replace("torch.cuda.", "torch.")
    if name not in STORAGE_TYPES or any(part_of_another):
        raise unsupported(name)
    return key, STORAGE_TYPES[name], count
