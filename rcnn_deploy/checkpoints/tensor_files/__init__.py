"""PyTorch's, Detectron2's and safetensors' files as NumPy arrays. Nothing in them is run."""

from __future__ import annotations

import mmap
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.tensor_files import arrays
from rcnn_deploy.checkpoints.tensor_files.containers import open_pickles, open_zip
from rcnn_deploy.checkpoints.tensor_files.objects import PlainData
from rcnn_deploy.checkpoints.tensor_files.state_dicts import (
    StateDict,
    choose_model,
    find_state_dicts,
)
from rcnn_deploy.core.errors import InputError, RcnnDeployError, require_extra
from rcnn_deploy.core.pickles import Call, UnreadableError
from rcnn_deploy.core.spec import MAX_PARAMETERS

SUFFIXES = (".pth", ".pt", ".pkl", ".ckpt", ".bin", ".safetensors")
# The largest model in float32, with an average of its weights and Adam's two moments.
MAX_FILE_BYTES = 16 * MAX_PARAMETERS
_ZIP = b"PK\x03\x04"
_PICKLE = re.compile(rb"\x80[\x02-\x05]|\(d[p.]|}q|c(collections|copy_reg)\n")
_SAFETENSORS = re.compile(rb'.{4}\0{4}\{\s*"', re.DOTALL)
_SAFETENSORS_TYPES: dict[str, Any] = {
    **{"BF16": arrays.BFLOAT16, "F16": "<f2", "F32": "<f4", "F64": "<f8", "BOOL": "?"},
    **{"U8": "u1", "I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8"},
}


@dataclass(frozen=True)
class TensorFile:
    path: Path
    tensors: dict[str, np.ndarray]  # contiguous, perhaps read-only; every float is float32
    place: str = ""  # the keys that they were under, such as "state_dict/model"
    passed_over: tuple[str, ...] = ()  # the places of other weights, such as "model_ema"
    beside: tuple[str, ...] = ()  # other keys of the same state dict, such as "loss.weight"
    stored: Any = None  # all that the file holds but weights, as dicts, lists and modules


def is_tensor_file(path: Path) -> bool:
    """Whether `read_tensors` is the one to read `path`, or to say what is wrong with it."""
    return path.suffix.lower() in SUFFIXES or starts_as_tensor_file(path)


def starts_as_tensor_file(path: Path) -> bool:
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
    with _explained(path) as (start, budget):
        if _SAFETENSORS.match(start):
            return _read_safetensors(path, budget)
        with _unpickled(path, start, budget) as (root, storages):
            file = _read_model(path, find_state_dicts(root), partial(_view, storages), budget)
            return replace(file, stored=PlainData(storages).of(root))


def read_object(path: Path) -> Any:
    """What pickle.dump or torch.save wrote, as dicts and lists."""
    with _explained(path) as (start, budget), _unpickled(path, start, budget) as (root, storages):
        return PlainData(storages).of(root)


@contextmanager
def _explained(path: Path) -> Iterator[tuple[bytes, arrays.Budget]]:
    """Give the file's first bytes, and make an `InputError` of whatever is wrong with it."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise UnreadableError("is not a file. Give the file as it was saved, not unpacked.")
        if size > MAX_FILE_BYTES:
            raise UnreadableError(
                f"is over the limit of {MAX_FILE_BYTES:,} bytes. Save the state dict alone."
            )
        with path.open("rb") as file:
            start = file.read(512)
        yield start, arrays.Budget(size)
    except RcnnDeployError:
        raise
    except UnreadableError as error:
        raise InputError(f"{path} {error}") from None
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or 'it is damaged'}.") from None
    except arrays.DAMAGE:
        raise InputError(
            f"{path} is cut short or damaged ({size:,} bytes). Download or copy it again."
        ) from None


@contextmanager
def _unpickled(
    path: Path, start: bytes, budget: arrays.Budget
) -> Iterator[tuple[Any, arrays.Storages]]:
    if start.startswith(_ZIP):
        with zipfile.ZipFile(path) as archive:
            yield open_zip(archive, budget)
    elif _PICKLE.match(start):
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield open_pickles(data, budget)
    else:
        raise UnreadableError(wrong_download(start, "a file of torch.save, pickle or safetensors"))


def _read_model(
    path: Path,
    state_dicts: dict[str, StateDict],
    view: Callable[[str, Any], np.ndarray],
    budget: arrays.Budget,
) -> TensorFile:
    model, others = choose_model(state_dicts)
    tensors = {key: arrays.widened(view(key, e), budget) for key, e in model.entries.items()}
    return TensorFile(path, tensors, model.place, tuple(others), tuple(model.beside))


def _view(storages: arrays.Storages, key: str, entry: Call) -> np.ndarray:
    if not arrays.is_tensor(entry):
        raise arrays.unsupported(f"{entry.name} as {key}")
    return arrays.view(entry, storages)


def _read_safetensors(path: Path, budget: arrays.Budget) -> TensorFile:
    require_extra("train", "Reading safetensors", "safetensors")
    import safetensors

    def view(key: str, entry: dict[str, Any]) -> np.ndarray:
        if entry["dtype"] not in _SAFETENSORS_TYPES:
            raise arrays.unsupported(f"{entry['dtype']} as {key}")
        values = np.frombuffer(entry["data"], _SAFETENSORS_TYPES[entry["dtype"]])
        return values.reshape(entry["shape"])

    try:
        # Its NumPy reader has no bfloat16.
        entries = dict(sorted(safetensors.deserialize(path.read_bytes())))
        with safetensors.safe_open(path, framework="numpy") as file:
            metadata = file.metadata()
    except safetensors.SafetensorError as error:
        raise ValueError from error
    if not entries:
        raise UnreadableError("holds no tensors. Save the model's weights again.")
    return replace(_read_model(path, {"": StateDict(entries)}, view, budget), stored=metadata)


def wrong_download(start: bytes, expected: str) -> str:
    """What a file that begins with `start` is, in place of the `expected` weights."""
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
    return f"is not {expected}. Give the checkpoint as it was saved."
