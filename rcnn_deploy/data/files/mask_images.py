"""Pictures whose pixel values are object or class numbers."""

import io
from pathlib import Path

import cv2
import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import open_image
from rcnn_deploy.data.labels.geometry import Runs
from rcnn_deploy.data.limits import MAX_OBJECTS

WHITE = 255
# Set in a packed colour, to tell it from a number.
COLOUR = 1 << 24
VOID_COLOUR = COLOUR | 0xE0E0C0


def read_values(file: Path | bytes, name: object) -> np.ndarray:
    """int32 [height, width]: palette indices, grey levels or packed colours. 0 is the background.

    Pascal VOC's void, the 255 that borders its objects, becomes 0. A 255 that stands alone, or
    at the top of spread-out grey levels, is an object.
    """
    with open_image(io.BytesIO(file) if isinstance(file, bytes) else file, str(name)) as image:
        if image.format == "JPEG":
            raise InputError(f"{name} is a JPEG, which blurs a mask's values. Export masks as PNG.")
        mode = image.mode
        if mode == "1" or len(image.getbands()) > 1:
            rgba = np.asarray(image.convert("RGBA"))
            values = rgba[..., 0].astype(np.int32)
            if (rgba[..., :2] != rgba[..., 1:3]).any():
                values = values << 16 | rgba[..., 1].astype(np.int32) << 8 | rgba[..., 2]
                values[values > 0] |= COLOUR
            values[(rgba[..., 3] == 0) | (values == VOID_COLOUR)] = 0
        else:
            values = np.array(image, np.int32)
    if values.max() == WHITE:
        others = np.flatnonzero(np.bincount(values.clip(0).ravel())[1:WHITE])
        if len(others) and (mode == "P" or others.max() + 1 == len(others) < WHITE - 1):
            values[values == WHITE] = 0
    return values


def split_objects(values: np.ndarray, name: object) -> dict[int, Runs]:
    """The mask of each value but 0, in rising order, in one pass over the pixels."""
    flat = values.ravel(order="F")
    pixels = np.flatnonzero(flat)
    pixels = pixels[np.argsort(flat[pixels], kind="stable")]
    starts = np.flatnonzero(np.diff(flat[pixels], prepend=0))
    if len(starts) > MAX_OBJECTS:
        raise InputError(
            f"{name} has {len(starts):,} objects, over the limit of {MAX_OBJECTS:,} an image. "
            "A mask gives each object one flat value."
        )
    groups = np.split(pixels, starts)[1:]
    return {int(flat[group[0]]): Runs.from_pixels(group, *values.shape) for group in groups}


def split_patches(runs: Runs, name: object) -> list[Runs]:
    """The parts of a mask that don't touch, not even at a corner."""
    _, patches = cv2.connectedComponents(np.ascontiguousarray(runs.mask(), np.uint8))
    return list(split_objects(patches, name).values())


def is_scattered(runs: Runs) -> bool:
    """Whether a mask has a second patch that is more than a speck beside its largest."""
    pixels = np.ascontiguousarray(runs.crop()[0], np.uint8)
    areas = np.sort(cv2.connectedComponentsWithStats(pixels)[2][1:, cv2.CC_STAT_AREA])
    return len(areas) > 1 and bool(areas[-2] >= max(areas[-1] / 10, 4))
