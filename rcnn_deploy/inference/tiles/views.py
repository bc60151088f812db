"""What one window showed, in the picture's pixels. Boxes are float64 (x1, y1, x2, y2)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.masks import PredictedMask
from rcnn_deploy.inference.tiles.windows import (
    OUTWARD,
    Layout,
    Window,
    grown,
    holds,
    meets,
)

# A box that ends within this share of a window's side from its edge may go on beyond it.
EDGE = 0.02
# A window larger than a tile reports only objects this share of the finer pass's window long.
LEAST_COARSE = 0.6
# A crowded piece's box has over this many times the area of its neighbours'.
_LARGER = 1.5


@dataclass(eq=False)
class Piece:
    """As much of an object as one window shows."""

    view: View
    box: np.ndarray
    score: float
    class_id: int
    mask: PredictedMask | None
    whole: bool

    @cached_property
    def is_crowded(self) -> bool:
        """Whether its box runs into several smaller, surer pieces, as the gap between them does."""
        boxes = self.view.corners.reshape(-1, 4)
        smaller = box_area(boxes) * _LARGER < box_area(self.box)
        return np.sum(meets(boxes, self.box) & smaller & (self.view.scores > self.score)) > 1


class View:
    def __init__(self, layout: Layout, window: Window, found: Detections, again: bool) -> None:
        self.is_second_look = again
        self.window = np.array(window, np.float64)
        self.zoom = layout.zoom(self.window)
        # Where a box must stay to be seen whole. It has no end where the picture ends.
        ends = (self.window - (0, 0, *layout.picture[::-1])) * OUTWARD >= 0
        self.clear = np.where(ends, OUTWARD * np.inf, grown(self.window, -EDGE))

        origin = self.window[:2]
        scale = (self.window[2:] - origin) / layout.feed[::-1]
        least = LEAST_COARSE * max(self.zoom / layout.coarser, 1) if self.zoom > 1 else 0
        masks = cast(tuple[PredictedMask, ...] | None, found.instance_masks)
        self.pieces: list[Piece] = []
        for i, box in enumerate(layout.clip(found.xyxy * np.tile(scale, 2) + np.tile(origin, 2))):
            if (box[2:] > box[:2]).all() and layout.zoom(box) >= least:
                mask = masks[i].moved(scale, origin, layout.picture) if masks else None
                score, class_id = float(found.confidence[i]), int(found.class_id[i])
                self.pieces.append(Piece(self, box, score, class_id, mask, holds(self.clear, box)))
        self.corners = np.reshape([piece.box for piece in self.pieces], (-1, 2, 2))
        self.scores = np.array([piece.score for piece in self.pieces])
        self.full = found.truncated

    def is_truncated(self, max_detections: int) -> bool:
        """A coarse pass may fill up with small objects, which the tiles have anyway."""
        return self.full and (self.zoom <= 1 or 2 * len(self.pieces) > max_detections)

    def fill(self, box: np.ndarray) -> float:
        """How much of the window's side the box takes, the way in which it takes more."""
        return float(max((box[2:] - box[:2]) / (self.window[2:] - self.window[:2])))
