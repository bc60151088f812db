"""The sizes of a resized image and its canvas. `network.preprocess` does this in the graph."""

from __future__ import annotations

from dataclasses import dataclass

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.stages import MAX_SIDE, CanvasSpec

MAX_CANVAS_PIXELS = MAX_SIDE * MAX_SIDE // 2


@dataclass(frozen=True)
class Placement:
    """Each field is (height, width), in canvas pixels."""

    resized: tuple[int, int]
    canvas: tuple[int, int]


def place(spec: CanvasSpec, height: int, width: int) -> Placement:
    """Lay out a `height` × `width` image, refusing one whose canvas would exhaust memory."""
    scale = spec.short_side / min(height, width) if spec.short_side else 1.0
    scale = max(scale, spec.min_scale, 0.0 if spec.shrink else 1.0)
    if spec.long_side and round(max(height, width) * scale) > spec.long_side:
        scale = spec.long_side / max(height, width)
    rows, columns = max(round(height * scale), 1), max(round(width * scale), 1)
    if spec.canvas == "square":
        canvas = (spec.long_side, spec.long_side)
    else:
        canvas = (rows + -rows % spec.canvas_multiple, columns + -columns % spec.canvas_multiple)
    if canvas[0] * canvas[1] > MAX_CANVAS_PIXELS:
        raise InputError(
            f"A {width}×{height} image needs a {canvas[1]}×{canvas[0]} canvas in this model; the "
            f"limit is {MAX_CANVAS_PIXELS:,} pixels. Export with a lower --set long_side=N, or "
            "cut the image into tiles."
        )
    return Placement((rows, columns), canvas)
