"""Where the tiles lie. A window is (x1, y1, x2, y2), whole pixels of the picture."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Generic, TypeVar

import numpy as np

from rcnn_deploy.core.canvas import rescaled
from rcnn_deploy.core.pictures.picture import Pixels
from rcnn_deploy.core.pictures.picture import Window as Window
from rcnn_deploy.core.pictures.view import View

# Neighbours share at least this much of a tile's side.
OVERLAP = 1 / 6
# A picture up to this many tiles long runs whole.
WHOLE_UP_TO = 1.25

# `(outer - inner) * OUTWARD` is how far each side of one box lies outside the other's.
OUTWARD = np.array([-1, -1, 1, 1])

Item = TypeVar("Item")


@dataclass(frozen=True)
class Layout:
    """Each size is (height, width)."""

    picture: tuple[int, int]
    tile: tuple[int, int]  # a window of the finest pass, in the picture's pixels
    feed: tuple[int, int]  # what every window is resized to for the model
    coarser: float  # each further pass has windows this many times as long

    def zooms(self) -> Iterator[float]:
        """How many tiles long each pass's windows are. The last pass has one, for the picture."""
        zoom, whole = 1.0, float(max(np.divide(self.picture, self.tile)))
        while zoom * WHOLE_UP_TO < whole:
            yield zoom
            zoom *= self.coarser
        yield max(whole, 1)

    def grid(self, zoom: float) -> Iterator[Window]:
        """Windows `zoom` tiles long that cover the picture."""
        rows, columns = self._shape(zoom)
        for y, x in product(_starts(self.picture[0], rows), _starts(self.picture[1], columns)):
            yield x, y, x + columns, y + rows

    def around(self, box: np.ndarray) -> Window:
        """A tile centred on `box`, enlarged to hold it and moved to stay in the picture."""
        sides = self._shape(max(self.zoom(box), 1))[::-1]
        room = np.subtract(self.picture[::-1], sides).clip(0)
        x, y = np.rint((box[:2] + box[2:] - sides) / 2).clip(0, room).astype(int).tolist()
        return x, y, x + sides[0], y + sides[1]

    def clip(self, boxes: np.ndarray) -> np.ndarray:
        return boxes.clip(0, self.picture[::-1] * 2)

    def zoom(self, box: np.ndarray) -> float:
        """How many tiles long it is."""
        return float(max((box[2:] - box[:2]) / self.tile[::-1]))

    def _shape(self, zoom: float) -> tuple[int, int]:
        return math.ceil(self.tile[0] * zoom - 1e-6), math.ceil(self.tile[1] * zoom - 1e-6)

    def cut(self, view: View, window: Window) -> Pixels:
        """The window at the feed's size. Past the picture it is black, which keeps the scale."""
        x1, y1, x2, y2 = window
        inside = min(y2, self.picture[0]) - y1, min(x2, self.picture[1]) - x1
        part = view.resized(window, *rescaled(np.multiply(inside, self.feed) / (y2 - y1, x2 - x1)))
        tile = np.zeros((*self.feed, 3), np.uint8)
        tile[: part.shape[0], : part.shape[1]] = part
        return tile


class Places(Generic[Item]):
    """Items filed by the tile-sized cells under their boxes, so that no search visits them all."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._by_cell: defaultdict[tuple[int, ...], list[Item]] = defaultdict(list)

    def add(self, box: np.ndarray, item: Item) -> None:
        for cell in self._cells(box):
            self._by_cell[cell].append(item)

    def near(self, box: np.ndarray) -> list[Item]:
        """Those that overlap `box`, and a few beside it."""
        return list(dict.fromkeys(item for c in self._cells(box) for item in self._by_cell[c]))

    def _cells(self, box: np.ndarray) -> Iterator[tuple[int, ...]]:
        first, last = self._layout.clip(box).reshape(2, 2) // self._layout.tile[::-1]
        return product(*map(range, first.astype(int), last.astype(int) + 1))


def hull(boxes: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    return (np.asarray(boxes) * OUTWARD).max(axis=0) * OUTWARD


def holds(outer: np.ndarray, inner: np.ndarray) -> bool:
    return bool(((outer - inner) * OUTWARD >= 0).all())


def meets(boxes: np.ndarray, box: np.ndarray) -> np.ndarray:
    """bool [...]: which of `boxes`, [..., 4], have some area in common with `box`."""
    return np.all((boxes[..., :2] < box[2:]) & (box[:2] < boxes[..., 2:]), axis=-1)


def grown(box: np.ndarray, share: float) -> np.ndarray:
    """Each side moved out by this share of the box's width or height."""
    return box + OUTWARD * np.tile(box[2:] - box[:2], 2) * share


def _starts(length: int, side: int) -> list[int]:
    """The fewest evenly spaced windows that cover `length` and overlap enough."""
    spare = max(length - side, 0)
    steps = math.ceil(spare / max(int(side * (1 - OVERLAP)), 1))
    return [spare * step // max(steps, 1) for step in range(steps + 1)]
