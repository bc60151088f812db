"""The sizes of a resized image and its canvas."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.stages import MAX_SIDE, CanvasSpec

MAX_CANVAS_PIXELS = MAX_SIDE * MAX_SIDE // 2
# An ONNX file's `model_version`. Version 0 pads an image while resizing it, and 1 afterwards.
GRAPH_VERSION = 1
# `shared_side` takes its operations as `ops`: these for numbers, or `tensorflow` for tensors.
_ON_NUMBERS = SimpleNamespace(maximum=max, minimum=min)


@dataclass(frozen=True)
class Placement:
    """Each field is (height, width), in canvas pixels."""

    resized: tuple[int, int]
    canvas: tuple[int, int]


def place(spec: CanvasSpec, height: int, width: int) -> Placement:
    """Lay out a `height` × `width` image, refusing one whose canvas would exhaust memory."""
    sides = sorted((height, width))
    rows, columns = (max(_resized_side(spec, side, *sides), 1) for side in (height, width))
    down, across = (shared_side(spec, fit_side(spec, side)) for side in (rows, columns))
    canvas = (down, across) if spec.canvas == "fit" else (spec.long_side, spec.long_side)
    if canvas[0] * canvas[1] > MAX_CANVAS_PIXELS:
        raise InputError(
            f"A {width}×{height} image needs a {canvas[1]}×{canvas[0]} canvas in this model; the "
            f"limit is {MAX_CANVAS_PIXELS:,} pixels. Export with a lower --set long_side=N, or "
            "run it in tiles with --tile PIXELS."
        )
    return Placement((rows, columns), canvas)


def rescaled(size: Sequence[float] | np.ndarray, scale: float = 1.0) -> tuple[int, int]:
    """Both sides at this scale, in whole pixels. Neither vanishes."""
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _resized_side(spec: CanvasSpec, side: int, shortest: int, longest: int) -> int:
    """In float64. The order of the operations decides which way a half is rounded.

    `network.preprocess.sizes` gives the same results in the graph.
    """
    least, limit = max(spec.min_scale, 0.0 if spec.shrink else 1.0), spec.long_side
    scale = max(spec.short_side / shortest, least) if spec.short_side else max(least, 1.0)
    if spec.size_rounding in ("down", "scaled_half_up"):
        scaled = side * (min(limit / longest, scale) if limit else scale)
        return math.floor(scaled if spec.size_rounding == "down" else scaled + 0.5)
    if spec.size_rounding == "half_up":
        scaled = side * scale
        return math.floor((min(scaled, side * limit / longest) if limit else scaled) + 0.5)
    if limit and round(longest * scale) > limit:
        scale = limit / longest
    return round(side * scale)


def fit_side(spec: CanvasSpec, side: Any) -> Any:
    """The side of the smallest canvas that holds a resized side."""
    return (side + (spec.canvas_multiple - 1)) // spec.canvas_multiple * spec.canvas_multiple


def shared_side(spec: CanvasSpec, side: Any, ops: Any = _ON_NUMBERS) -> Any:
    """A canvas's side, padded further if the spec shares canvases."""
    if not (shared := shared_sides(spec)):
        return side
    least, step, most = shared
    return ops.minimum(least + (ops.maximum(side - least, 0) + (step - 1)) // step * step, most)


def shared_sides(spec: CanvasSpec) -> tuple[int, int, int] | None:
    """The least side of a shared canvas, the step to each longer one, and the longest.

    A step is a third of the short side: at 800/1333 the sides are 800, 1088 and 1344, which are
    those of square, 4:3 and wide photos.
    """
    short = spec.short_side or spec.long_side // 2
    if not (spec.shared_canvases and spec.canvas == "fit" and short):
        return None
    sides = (short, math.ceil(short / 3), spec.long_side or MAX_CANVAS_PIXELS)
    least, step, most = (fit_side(spec, side) for side in sides)
    return least, step, most
