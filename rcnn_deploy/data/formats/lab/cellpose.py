"""Cellpose's NAME_seg.npy. It is a pickle, so it is read as data, and nothing in it is run."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.pickles import Reader, UnreadableError
from rcnn_deploy.core.text_files import read_bytes
from rcnn_deploy.data.files.cache import read_each
from rcnn_deploy.data.files.limits import MAX_JSON_BYTES
from rcnn_deploy.data.files.mask_images import split_objects, value_counts, value_origin
from rcnn_deploy.data.files.parsing import LabelFile
from rcnn_deploy.data.formats.masks.classes import only_class
from rcnn_deploy.data.labels.entries import Entry, Label, Reading

ENDING = "_seg.npy"
_EXPORT = "In Cellpose, choose File > Save masks as PNG/tif, and remove this file."
_WHOLE_NUMBERS = ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8")
_DAMAGE = (UnreadableError, ValueError, TypeError, LookupError, AttributeError, OverflowError)


def recognises(file: LabelFile) -> bool:
    return file.path.name.lower().endswith(ENDING)


def read(paths: list[Path], reading: Reading) -> None:
    folder, name = reading.folder, only_class(reading)
    decoded = read_each("Reading masks", _decode, paths)
    for path, (height, width, objects) in zip(paths, decoded, strict=True):
        stem = path.name[: -len(ENDING)]
        image = folder.image_beside(path, stem) or folder.image_for(path, stem=stem)
        labels = [
            Label(name, RleMask(counts, height, width), origin=value_origin(path, value))
            for value, counts in objects
        ]
        reading.entries.append(
            Entry(path, stem, image, labels, (height, width), folder.split_of(path))
        )


def _decode(path: Path) -> tuple[int, int, list[tuple[int, str]]]:
    content = read_bytes(path, MAX_JSON_BYTES, _EXPORT)
    try:
        values = _masks(io.BytesIO(content))
    except _DAMAGE:
        raise InputError(f"{path} is not as Cellpose saves it. {_EXPORT}") from None
    if values.ndim == 3 and len(values) == 1:
        values = values[0]
    if values.ndim != 2 or not values.size:
        raise InputError(
            f"{path} holds masks of shape {values.shape}, and not of one plane. Save each plane "
            "as a picture of its own, with its masks."
        )
    height, width = values.shape
    return height, width, value_counts(split_objects(values, path, 0, width))


def _masks(stream: io.BytesIO) -> np.ndarray:
    """The file is an array of one object, a dict. An array's state ends with its contents."""
    major, _ = np.lib.format.read_magic(stream)
    stream.read(int.from_bytes(stream.read(2 if major == 1 else 4), "little"))  # the header
    (saved,) = Reader().read(stream).state[-1]
    array: Any = saved["masks"]
    shape, dtype, is_fortran, content = array.state[-4:]
    if dtype.args[0] not in _WHOLE_NUMBERS:
        raise ValueError("not whole numbers")
    byte_order = ">" if dtype.state[1] == ">" else "<"
    values = np.frombuffer(content, byte_order + dtype.args[0])
    return values.reshape(shape, order="F" if is_fortran else "C")
