"""Which pieces, from two windows, show the same thing where both windows can see."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.boxes import box_area, box_iou
from rcnn_deploy.inference.tiles.views import Piece, View

# Masks are compared on a grid of this side, so a pair costs the same at any size.
_GRID = 48


class Link(NamedTuple):
    """Areas are of what lies inside both windows."""

    first: Piece
    second: Piece
    shared: float
    first_area: float
    second_area: float

    @property
    def iou(self) -> float:
        return self.shared / (self.first_area + self.second_area - self.shared)


def links(first: View, second: View) -> Iterator[Link]:
    """Each pair of their pieces that share any area."""
    near = np.maximum(first.window[:2], second.window[:2])
    far = np.minimum(first.window[2:], second.window[2:])
    if not (first.pieces and second.pieces and (far > near).all()):
        return
    ours, our_boxes = _inside(first, near, far)
    theirs, their_boxes = _inside(second, near, far)
    for i, j in np.argwhere(box_iou(our_boxes, their_boxes) > 0):
        boxes = np.array([our_boxes[i], their_boxes[j]])
        start, stop = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
        if ours[i].mask is None:
            common = np.r_[boxes[:, :2].max(axis=0), boxes[:, 2:].min(axis=0)]
            areas = box_area([common, *boxes]).tolist()
        else:
            one, other = _sample(ours[i], start, stop), _sample(theirs[j], start, stop)
            areas = [np.count_nonzero(pixels) for pixels in (one & other, one, other)]
        if areas[0]:
            yield Link(ours[i], theirs[j], *areas)


def _inside(view: View, near: np.ndarray, far: np.ndarray) -> tuple[list[Piece], np.ndarray]:
    boxes = np.reshape([piece.box for piece in view.pieces], (-1, 2, 2)).clip(near, far)
    kept = np.flatnonzero(box_area(boxes))
    return [view.pieces[i] for i in kept], boxes[kept].reshape(-1, 4)


def _sample(piece: Piece, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    assert piece.mask is not None
    scale = _GRID / (stop - start)
    patch = piece.mask.moved(scale, -start * scale, (_GRID, _GRID)).patch()
    pixels = np.zeros((_GRID, _GRID), bool)
    pixels[patch.window] = patch.pixels
    return pixels
