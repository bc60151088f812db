"""Pictures whose pixel values are object or class numbers."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import check_image_size, open_image
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.pictures.opening import is_tiff, open_picture
from rcnn_deploy.data.files.cache import read_each
from rcnn_deploy.data.files.limits import MAX_OBJECTS
from rcnn_deploy.data.labels.origins import Origin

WHITE = 255
# Set in a packed colour, to tell it from a number.
COLOUR = 1 << 24
VOID_COLOUR = COLOUR | 0xE0E0C0


class MaskFile(NamedTuple):
    """smoothed: most of its values lie on stray pixels, as resizing or compressing leaves them."""

    size: tuple[int, int]
    objects: dict[int, RleMask]
    smoothed: bool


def read_mask_files(paths: Sequence[Path], *, one_object: bool = False) -> dict[Path, MaskFile]:
    """Decode the files that aren't cached. With `one_object`, all values but 0 count as 1."""
    return _read_files(paths, _decode_as_one if one_object else _decode)


def read_segment_files(paths: Sequence[Path]) -> dict[Path, MaskFile]:
    """COCO's panoptic PNGs, in which a pixel's value is red + 256 x green + 256² x blue."""
    return _read_files(paths, _decode_segments)


def _read_files(paths: Sequence[Path], decode: Callable[[Path], Any]) -> dict[Path, MaskFile]:
    found = read_each("Reading masks", decode, paths)
    return {
        path: MaskFile(
            (height, width), {v: RleMask(c, height, width) for v, c in objects}, smoothed
        )
        for path, (height, width, objects, smoothed) in zip(paths, found, strict=True)
    }


def _decode(path: Path, one_object: bool = False) -> tuple[Any, ...]:
    if (values := tiff_numbers(path)) is not None:
        (height, width), left = values.shape, 0
    else:
        with open_image(path, str(path)) as image:
            _refuse_jpeg(image, path)
            width, height = image.size
            # A file for each object is nearly all zeros, which need not be copied or searched.
            used = image.getbbox() if image.mode in ("1", "L", "P", "RGB") else None
            left, _, right, _ = used or (0, 0, width, height)
            values = _values(image.crop((left, 0, right, height)))
    objects = split_objects(values > 0 if one_object else values, path, left, width)
    return height, width, value_counts(objects), _is_smoothed(values, len(objects))


def tiff_numbers(path: Path) -> np.ndarray | None:
    """int [height, width], as `_values` gives, if the file is a TIFF of plain numbers.

    Colours, a palette's indices and 8-bit greys are Pillow's to read, as they are in a PNG. But it
    would invert ImageJ's masks, whose objects are stored as 255 and shown in black.
    """
    if not is_tiff(path):
        return None
    picture = open_picture(path)
    if picture.frames > 1 or (len(picture.channel_names) > 1 and picture.dtype != np.uint8):
        raise InputError(
            f"{path} has several planes, and a label image has one. Save each plane as a picture "
            "of its own."
        )
    if picture.dtype == np.uint8 and not (picture.is_inverted and picture.alpha is None):
        return None
    check_image_size(*picture.size, str(path))
    samples = picture.read()[..., 0]
    samples = np.where(picture.is_measured(samples), samples, 0)
    with np.errstate(invalid="ignore"):
        values = samples.astype(np.int64 if samples.dtype.itemsize > 2 else np.int32)
    if (values != samples).any():
        raise InputError(
            f"{path} has values that are not whole numbers. Give each object one whole number."
        )
    return _without_void(values)


def _decode_as_one(path: Path) -> tuple[Any, ...]:
    return _decode(path, one_object=True)


def _decode_segments(path: Path) -> tuple[Any, ...]:
    with open_image(path, str(path)) as image:
        _refuse_jpeg(image, path)
        ids = np.asarray(image, np.int32)
    if ids.ndim == 3:
        ids = (ids[..., :3] << np.array([0, 8, 16], np.int32)[: ids.shape[2]]).sum(axis=2)
    return *ids.shape, value_counts(split_objects(ids, path, 0, ids.shape[1])), False


def value_counts(objects: dict[int, RleMask]) -> list[tuple[int, str]]:
    """The masks in a form that the cache can hold."""
    return [(value, runs.counts) for value, runs in objects.items()]


def _is_colour(value: int) -> bool:
    return COLOUR <= value < 2 * COLOUR


def value_text(value: int) -> str:
    """A number, or a packed colour as red,green,blue."""
    return "{},{},{}".format(*(value & ~COLOUR).to_bytes(3)) if _is_colour(value) else str(value)


def value_origin(path: Path, value: int, *, is_patch: bool = False) -> Origin:
    """A pixel value is an object's id, unless several patches share it and each is an object."""
    key = value_text(value) if _is_colour(value) else value
    return Origin(path, "a patch of value" if is_patch else "value", key, is_id=not is_patch)


def _is_smoothed(values: np.ndarray, count: int) -> bool:
    """Smoothing leaves many values that hardly ever touch a pixel of the same value."""
    if count < 8:
        return False
    corner = values[:-1, :-1]
    solid = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    return bool(2 * len(np.unique(corner[solid & (corner != 0)])) < count)


def read_values(content: bytes, name: str) -> np.ndarray:
    with open_image(io.BytesIO(content), name) as image:
        _refuse_jpeg(image, name)
        return _values(image)


def _refuse_jpeg(image: Image.Image, name: object) -> None:
    if image.format == "JPEG":
        raise InputError(f"{name} is a JPEG, which blurs a mask's values. Export masks as PNG.")


def _values(image: Image.Image) -> np.ndarray:
    """int [height, width]: palette indices, grey levels or packed colours. 0 is the background.

    Pascal VOC's void, the 255 that borders its objects, becomes 0. A 255 that stands alone, or
    at the top of spread-out grey levels, is an object.
    """
    mode = image.mode
    if mode == "1" or len(image.getbands()) > 1:
        rgba = np.asarray(image.convert("RGBA"))
        values = rgba[..., 0].astype(np.int32)
        if (rgba[..., :2] != rgba[..., 1:3]).any():
            values = values << 16 | rgba[..., 1].astype(np.int32) << 8 | rgba[..., 2]
            values[values > 0] |= COLOUR
        values[(rgba[..., 3] == 0) | (values == VOID_COLOUR)] = 0
    else:
        values = np.array(image, np.uint8 if mode in ("L", "P") else np.int32)
    return _without_void(values, has_palette=mode == "P")


def _without_void(values: np.ndarray, has_palette: bool = False) -> np.ndarray:
    if values.max() == WHITE:
        others = np.unique(values[(values > 0) & (values < WHITE)])
        if len(others) and (has_palette or int(others[-1]) == len(others) < WHITE - 1):
            values[values == WHITE] = 0
    return values


def split_objects(values: np.ndarray, name: object, left: int, width: int) -> dict[int, RleMask]:
    """The mask of each value but 0, in rising order, in one pass over the pixels.

    values: [height, columns], the columns from `left` on of an image that is `width` wide.
    """
    height, flat = len(values), values.ravel(order="F")
    bounds = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [len(flat)]])
    run_values = flat[bounds[:-1]]
    runs = np.flatnonzero(run_values)
    runs = runs[np.argsort(run_values[runs], kind="stable")]
    distinct, firsts = np.unique(run_values[runs], return_index=True)
    if len(distinct) > MAX_OBJECTS:
        raise InputError(
            f"{name} has {len(distinct):,} objects, over the limit of {MAX_OBJECTS:,} an image. "
            "A mask gives each object one flat value."
        )
    edges = np.stack([bounds[runs], bounds[runs + 1]], axis=1) + left * height
    return {
        int(value): RleMask.from_edges(own.ravel(), height, width)
        for value, own in zip(distinct, np.split(edges, firsts)[1:], strict=True)
    }


def split_patches(runs: RleMask, name: object) -> list[RleMask]:
    """The parts of a mask that don't touch, not even at a corner."""
    _, patches = cv2.connectedComponents(np.ascontiguousarray(runs.mask(), np.uint8))
    return list(split_objects(patches, name, 0, runs.width).values())


def is_scattered(runs: RleMask) -> bool:
    """Whether a mask has a second patch that is more than a speck beside its largest."""
    pixels = np.ascontiguousarray(runs.patch().pixels, np.uint8)
    areas = np.sort(cv2.connectedComponentsWithStats(pixels)[2][1:, cv2.CC_STAT_AREA])
    return len(areas) > 1 and bool(areas[-2] >= max(areas[-1] / 10, 4))
