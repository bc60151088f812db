"""PyTorch's, Detectron2's and safetensors' files as NumPy arrays. Nothing in them is run."""

from __future__ import annotations

import mmap
import re
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.tensor_files import arrays
from rcnn_deploy.checkpoints.tensor_files.containers import open_pickles, open_zip
from rcnn_deploy.checkpoints.tensor_files.pickles import UnreadableError
from rcnn_deploy.checkpoints.tensor_files.state_dicts import find_state_dict, plain_keys
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.spec import MAX_PARAMETERS

SUFFIXES = (".pth", ".pt", ".pkl", ".ckpt", ".bin", ".safetensors")
# The largest model in float32, with an average of its weights and Adam's two moments.
MAX_FILE_BYTES = 16 * MAX_PARAMETERS
_ZIP = b"PK\x03\x04"
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\(d[p.]|}q|ccollections\n")
_SAFETENSORS = re.compile(rb'.{4}\0{4}\{\s*"', re.DOTALL)
_SAFETENSORS_TYPES: dict[str, Any] = {
    **{"BF16": arrays.BFLOAT16, "F16": "<f2", "F32": "<f4", "F64": "<f8", "BOOL": "?"},
    **{"U8": "u1", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"},
}
# What following a damaged pickle or archive trips over.
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError),
    *(EOFError, zipfile.BadZipFile, zlib.error),
)


@dataclass(frozen=True)
class TensorFile:
    tensors: dict[str, np.ndarray]  # contiguous, perhaps read-only; every float is float32
    place: str = ""  # the key that they were under, such as "model"
    passed_over: tuple[str, ...] = ()  # the places of other weights, such as "model_ema"


def is_tensor_file(path: Path) -> bool:
    """Whether `read_tensors` is the one to read `path`, or to say what is wrong with it."""
    if path.suffix.lower() in SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return False
    if start.startswith(_ZIP):
        return b"/data.pkl" in start or b"/data/0" in start
    return bool(_PICKLE.match(start) or _SAFETENSORS.match(start))


def read_tensors(path: Path) -> TensorFile:
    """Read the model's state dict, wherever in the file it is, without wrappers' prefixes."""
    try:
        return _read(path)
    except UnreadableError as error:
        raise InputError(f"{path} {error}") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or 'it is damaged'}.") from None


def _read(path: Path) -> TensorFile:
    size = path.stat().st_size
    if not path.is_file():
        raise UnreadableError("is not a file. Give the file as it was saved, not unpacked.")
    if size > MAX_FILE_BYTES:
        raise UnreadableError(
            f"is over the limit of {MAX_FILE_BYTES:,} bytes. Save the state dict alone."
        )
    budget = arrays.Budget(size)
    with path.open("rb") as file:
        start = file.read(512)
        if is_safetensors := bool(_SAFETENSORS.match(start)):
            require_extra("train", "Reading safetensors", "safetensors")
        try:
            if is_safetensors:
                return _read_safetensors(path, budget)
            if start.startswith(_ZIP):
                with zipfile.ZipFile(file) as archive:
                    return _read_state_dict(*open_zip(archive, budget), budget)
            if _PICKLE.match(start):
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
                    return _read_state_dict(*open_pickles(stream, budget), budget)
        except _DAMAGE:
            raise UnreadableError(
                f"is cut short or damaged ({size:,} bytes). Download or copy it again."
            ) from None
    raise UnreadableError(_what_else(start))


def _read_state_dict(root: Any, storages: arrays.Storages, budget: arrays.Budget) -> TensorFile:
    place, tensors, others = find_state_dict(root)
    views = (arrays.view(tensor, storages) for tensor in tensors.values())
    return TensorFile(_named(list(tensors), views, budget), place, tuple(others))


def _read_safetensors(path: Path, budget: arrays.Budget) -> TensorFile:
    import safetensors

    try:
        # Its NumPy reader has no bfloat16.
        entries = dict(sorted(safetensors.deserialize(path.read_bytes())))
    except safetensors.SafetensorError as error:
        raise ValueError from error
    for key, entry in entries.items():
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise arrays.unsupported(f"{entry['dtype']} as {key}")
    views = (
        np.frombuffer(entry["data"], _SAFETENSORS_TYPES[entry["dtype"]]).reshape(entry["shape"])
        for entry in entries.values()
    )
    return TensorFile(_named(list(entries), views, budget))


def _named(
    keys: list[str], views: Iterable[np.ndarray], budget: arrays.Budget
) -> dict[str, np.ndarray]:
    pairs = zip(plain_keys(keys), views, strict=True)
    return {key: arrays.widened(values, budget) for key, values in pairs}


def _what_else(start: bytes) -> str:
    if not start:
        return "is empty. Download or copy it again."
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights. Run `git lfs pull`."
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
        return "is a web page, not the weights. Download them again from the file's direct link."
    if start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"7z\xbc", b"Rar!")) or (
        start[257:262] == b"ustar"
    ):
        return "is an archive. Unpack it, and give the weights file in it."
    return (
        "is not a file of torch.save, pickle or safetensors. Give the checkpoint as it was saved."
    )
