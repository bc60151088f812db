"""The sizes of a resized image and its canvas. `network.preprocess` does this in the graph."""

from __future__ import annotations

import math
from dataclasses import dataclass

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.stages import MAX_SIDE, CanvasSpec

MAX_CANVAS_PIXELS = MAX_SIDE * MAX_SIDE // 2
# An ONNX file's `model_version`. Version 0 pads an image while resizing it, and 1 afterwards.
GRAPH_VERSION = 1


@dataclass(frozen=True)
class Placement:
    """Each field is (height, width), in canvas pixels."""

    resized: tuple[int, int]
    canvas: tuple[int, int]


def place(spec: CanvasSpec, height: int, width: int) -> Placement:
    """Lay out a `height` × `width` image, refusing one whose canvas would exhaust memory."""
    rows, columns = (max(_resized(spec, side, height, width), 1) for side in (height, width))
    if spec.canvas == "square":
        canvas = (spec.long_side, spec.long_side)
    else:
        canvas = (rows + -rows % spec.canvas_multiple, columns + -columns % spec.canvas_multiple)
    if shared := shared_sides(spec):
        least, step, most = shared
        first, second = (max(side, least) + (least - max(side, least)) % step for side in canvas)
        canvas = (min(first, most), min(second, most))
    if canvas[0] * canvas[1] > MAX_CANVAS_PIXELS:
        raise InputError(
            f"A {width}×{height} image needs a {canvas[1]}×{canvas[0]} canvas in this model; the "
            f"limit is {MAX_CANVAS_PIXELS:,} pixels. Export with a lower --set long_side=N, or "
            "run it in tiles with --tile PIXELS."
        )
    return Placement((rows, columns), canvas)


def shared_sides(spec: CanvasSpec) -> tuple[int, int, int] | None:
    """The least side of a shared canvas, the step to each longer one, and the longest.

    A step is a third of the short side: at 800/1333 the sides are 800, 1088 and 1344, which are
    those of square, 4:3 and wide photos.
    """
    short = spec.short_side or spec.long_side // 2
    if not (spec.shared_canvases and spec.canvas == "fit" and short):
        return None
    sides = (short, math.ceil(short / 3), spec.long_side or MAX_CANVAS_PIXELS)
    least, step, most = (side + -side % spec.canvas_multiple for side in sides)
    return least, step, most


def _resized(spec: CanvasSpec, side: int, height: int, width: int) -> int:
    """The order of the operations decides which way a whole number or a half is rounded."""
    scale = spec.short_side / min(height, width) if spec.short_side else 1.0
    scale = max(scale, spec.min_scale, 0.0 if spec.shrink else 1.0)
    longest, limit = max(height, width), spec.long_side or math.inf
    if spec.size_rounding == "down":
        return math.floor(side * min(scale, limit / longest))
    if spec.size_rounding == "half_up":
        return math.floor(min(side * scale, side * limit / longest) + 0.5)
    return round(side * (limit / longest if round(longest * scale) > limit else scale))
