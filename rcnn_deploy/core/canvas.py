"""Where an image lands on the network's canvas. `network.preprocess` does this in the graph."""

from __future__ import annotations

from dataclasses import dataclass

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import MAX_SIDE, ModelSpec

MAX_CANVAS_PIXELS = MAX_SIDE * MAX_SIDE // 2


@dataclass(frozen=True)
class Placement:
    """Each field is (height, width) or (top, left), in canvas pixels."""

    resized: tuple[int, int]
    canvas: tuple[int, int]
    origin: tuple[int, int]


def place(spec: ModelSpec, height: int, width: int) -> Placement:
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
    centred = ((canvas[0] - rows) // 2, (canvas[1] - columns) // 2)
    return Placement((rows, columns), canvas, centred if spec.placement == "centre" else (0, 0))
