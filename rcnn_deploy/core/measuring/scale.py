"""How large a picture's pixels really are."""

import re
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.coordinates import ground_steps
from rcnn_deploy.core.errors import InputError, install_hint
from rcnn_deploy.core.pictures.picture import Picture, PixelSize
from rcnn_deploy.core.progress import warn_once

METRES = {
    **{"nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3},
    **{"in": 0.0254, "ft": 0.3048},
}
# The second starts with the Greek letter, and ours with the micro sign, which looks the same.
_MICROMETRES = ("um", "μm", "micron", "microns")
_NUMBER = r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)"
_PIXEL_SIZE = re.compile(rf"{_NUMBER}(?:\s*[x×]\s*{_NUMBER})?\s*([^\W\d]+)(?:\s*/\s*(?:px|pixel))?")


class Scale(NamedTuple):
    """steps: [N, 2, 2], for each object, the matrix that takes a step in pixels to `unit`."""

    steps: np.ndarray
    unit: str


def read_pixel_size(text: str) -> PixelSize:
    """From "0.65um", or "0.5x0.6 mm" for a pixel's width and height."""
    if match := _PIXEL_SIZE.fullmatch(str(text).strip().lower()):
        width, height = float(match[1]), float(match[2] or match[1])
        unit = "µm" if match[3] in _MICROMETRES else match[3]
        if unit in METRES and all(1e-12 < side < 1e12 for side in (width, height)):
            return PixelSize(width, height, unit)
    raise InputError(
        f"--pixel-size takes a size above 0 with its unit, such as 0.65um or 0.5x0.6mm, not "
        f"{text!r:.60}. The units are {', '.join(METRES)}; um stands for µm."
    )


def scale_at(boxes: np.ndarray, picture: Picture | None, given: PixelSize | None) -> Scale | None:
    """By the size that the user has `given`, or else the file's own. None if there is neither."""
    if size := given or (picture and picture.pixel_size):
        return Scale(np.broadcast_to(np.diag([size.x, size.y]), (len(boxes), 2, 2)), size.unit)
    if picture and picture.is_georeferenced and not find_spec("rasterio"):
        warn_once(f"Sizes in metres need the 'geo' extra. {install_hint('geo')}")
    elif picture and (place := picture.georeference):
        steps = ground_steps(place, (boxes[:, :2] + boxes[:, 2:]).astype(np.float64) / 2)
        return None if steps is None else Scale(steps, "m")
    return None


def significant(value: float) -> float | None:
    """To seven digits, or None for NaN."""
    return float(f"{value:.7g}") if np.isfinite(value) else None
