"""What each window showed, in the picture's pixels. Boxes are float64 (x1, y1, x2, y2)."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import cast

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.masks import PredictedMask
from rcnn_deploy.inference.tiles.windows import Layout, Window

OUTWARD = np.array([-1, -1, 1, 1])
# A box that ends within this much of a window's side from its edge may go on beyond it.
EDGE = 0.02


@dataclass(eq=False)
class View:
    window: np.ndarray
    level: int  # of its pass: 0 for the tiles
    # Where a box must stay to be seen whole. It has no end where the picture does.
    clear: np.ndarray
    truncated: bool
    pieces: list[Piece] = field(default_factory=list)

    def shows(self, box: np.ndarray) -> bool:
        return bool(((self.clear - box) * OUTWARD >= 0).all())


@dataclass(eq=False)
class Piece:
    """As much of an object as one window shows."""

    view: View
    box: np.ndarray
    score: float
    class_id: int
    mask: PredictedMask | None
    whole: bool


class Views:
    """All views of a picture, filed by place so that no search has to go through them all."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.all: list[View] = []
        self._by_cell: defaultdict[tuple[int, ...], list[View]] = defaultdict(list)

    def add(self, window: Window, level: int, found: Detections, least_side: float = 0) -> View:
        """File what was `found` in a window, but for objects shorter than `least_side`."""
        corners, picture = np.array(window, np.float64), self.layout.picture
        origin, sides = corners[:2], corners[2:] - corners[:2]
        scale, bounds = sides / self.layout.feed[::-1], np.array([0, 0, *picture[::-1]])
        clear = corners - OUTWARD * np.tile(sides, 2) * EDGE
        clear = np.where((corners - bounds) * OUTWARD >= 0, OUTWARD * np.inf, clear)
        boxes = (found.xyxy.reshape(-1, 2, 2) * scale + origin).clip(0, bounds[2:])
        extents = boxes[:, 1] - boxes[:, 0]
        kept = np.flatnonzero((extents.min(axis=1) > 0) & (extents.max(axis=1) >= least_side))
        # A coarse pass may fill up with small objects, which the tiles have anyway.
        view = View(corners, level, clear, found.truncated and 2 * len(kept) > len(found))
        for i in kept:
            box, mask = boxes[i].ravel(), None
            if found.instance_masks is not None:
                mask = cast(PredictedMask, found.instance_masks[i]).moved(scale, origin, picture)
            score, class_id = float(found.confidence[i]), int(found.class_id[i])
            view.pieces.append(Piece(view, box, score, class_id, mask, view.shows(box)))
        self.all.append(view)
        for cell in self._cells(corners):
            self._by_cell[cell].append(view)
        return view

    def near(self, box: np.ndarray) -> list[View]:
        """The views that overlap `box`, and a few beside it."""
        cells = self._cells(box)
        return list(dict.fromkeys(view for cell in cells for view in self._by_cell.get(cell, ())))

    def _cells(self, box: np.ndarray) -> Iterator[tuple[int, ...]]:
        inside = box.reshape(2, 2).clip(0, self.layout.picture[::-1])
        first, last = (inside // self.layout.tile[::-1]).astype(int)
        return product(*map(range, first, last + 1))
