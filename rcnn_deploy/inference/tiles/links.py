"""Which pieces, from two windows, show the same thing where both windows can see."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.masks import Patch
from rcnn_deploy.inference.tiles.views import Piece, View

# Boxes that share less of the smaller one are of different things, whatever their masks.
_LEAST_BOX_COVER = 0.3


class Link(NamedTuple):
    """Areas are of what lies inside both windows."""

    piece: Piece
    other: Piece
    shared: float
    area: float
    other_area: float

    @property
    def iou(self) -> float:
        return self.shared / (self.area + self.other_area - self.shared)

    @property
    def cover(self) -> float:
        """How much of the piece the other covers."""
        return self.shared / self.area

    @property
    def same_class(self) -> bool:
        return self.piece.class_id == self.other.class_id


def links(first: View, second: View) -> Iterator[Link]:
    """Each pair of their pieces that have much area in common, both ways round."""
    near = np.maximum(first.window[:2], second.window[:2])
    far = np.minimum(first.window[2:], second.window[2:])
    if not (first.pieces and second.pieces and (far > near).all()):
        return
    ours, our_boxes = _inside(first, near, far)
    theirs, their_boxes = _inside(second, near, far)
    starts = np.maximum(our_boxes[:, None, 0], their_boxes[:, 0])
    sides = np.minimum(our_boxes[:, None, 1], their_boxes[:, 1]) - starts
    shared = sides.clip(0).prod(axis=2)
    our_areas, their_areas = box_area(our_boxes), box_area(their_boxes)
    likely = shared > _LEAST_BOX_COVER * np.minimum(our_areas[:, None], their_areas)
    # At the resolution of the finer window, a giant object costs no more than a small one.
    scale = 1 / min(first.zoom, second.zoom)
    columns, rows = np.ceil((far - near) * scale).astype(int).tolist()
    left, top = near.astype(int).tolist()

    @cache
    def sample(piece: Piece) -> tuple[Patch, int]:
        assert piece.mask is not None
        if piece.view.zoom == 1:  # It is pasted once, for all its neighbours and the result.
            patch = piece.mask.patch().cropped(left, top, left + columns, top + rows)
        else:
            patch = piece.mask.moved(scale, -near * scale, (rows, columns)).patch()
        return patch, int(np.count_nonzero(patch.pixels))

    for i, j in np.argwhere(likely).tolist():
        common, area, other_area = shared[i, j], our_areas[i], their_areas[j]
        if ours[i].mask:
            (one, area), (other, other_area) = sample(ours[i]), sample(theirs[j])
            both = one.within(other.window).pixels & other.within(one.window).pixels
            common = np.count_nonzero(both)
        if common:
            yield Link(ours[i], theirs[j], common, area, other_area)
            yield Link(theirs[j], ours[i], common, other_area, area)


def _inside(view: View, near: np.ndarray, far: np.ndarray) -> tuple[list[Piece], np.ndarray]:
    boxes = view.corners.clip(near, far)
    kept = np.flatnonzero((boxes[:, 1] > boxes[:, 0]).all(axis=1))
    return [view.pieces[i] for i in kept], boxes[kept]
