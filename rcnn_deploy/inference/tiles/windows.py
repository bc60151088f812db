"""Where the tiles lie. A window is (x1, y1, x2, y2), whole pixels of the picture."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from rcnn_deploy.core.images import Pixels

# Neighbours share at least this much of a tile's side.
OVERLAP = 1 / 6
# Each coarser pass has windows this many times as long, and so costs a sixteenth of the last.
COARSER = 4

Window = tuple[int, int, int, int]


@dataclass(frozen=True)
class Layout:
    """Each field is (height, width)."""

    picture: tuple[int, int]
    tile: tuple[int, int]  # a window of the finest pass, in the picture's pixels
    feed: tuple[int, int]  # what every window is resized to for the model

    def passes(self) -> Iterator[list[Window]]:
        """The windows of each pass, from the tiles to one that holds the whole picture."""
        zoom, whole = 1.0, max(np.divide(self.picture, self.tile))
        while True:
            rows, columns = self._shape(min(zoom, max(whole, 1)))
            corners = product(_starts(self.picture[0], rows), _starts(self.picture[1], columns))
            yield [(x, y, x + columns, y + rows) for y, x in corners]
            if zoom >= whole:
                return
            zoom *= COARSER

    def around(self, box: np.ndarray) -> Window:
        """A tile centred on `box`, enlarged to hold it and moved to stay in the picture."""
        sides = self._shape(max(1, *((box[2:] - box[:2]) / self.tile[::-1])))[::-1]
        room = np.subtract(self.picture[::-1], sides).clip(0)
        x, y = np.rint((box[:2] + box[2:] - sides) / 2).clip(0, room).astype(int).tolist()
        return x, y, x + sides[0], y + sides[1]

    def _shape(self, zoom: float) -> tuple[int, int]:
        return math.ceil(self.tile[0] * zoom - 1e-6), math.ceil(self.tile[1] * zoom - 1e-6)

    def cut(self, image: Pixels, window: Window) -> Pixels:
        """The window at the feed's size. Past the picture it is black, which keeps the scale."""
        x1, y1, x2, y2 = window
        part = image[y1:y2, x1:x2]
        if (y2 - y1, x2 - x1) != self.feed:
            import cv2

            size = np.multiply(part.shape[:2], self.feed) / (y2 - y1, x2 - x1)
            rows, columns = np.rint(size).clip(1).astype(int).tolist()
            method = cv2.INTER_AREA if x2 - x1 > self.feed[1] else cv2.INTER_LINEAR
            part = np.asarray(cv2.resize(part, (columns, rows), interpolation=method), np.uint8)
        tile = np.zeros((*self.feed, 3), np.uint8)
        tile[: part.shape[0], : part.shape[1]] = part
        return tile


def _starts(length: int, side: int) -> list[int]:
    """The fewest evenly spaced windows that cover `length` and overlap enough."""
    spare = max(length - side, 0)
    steps = math.ceil(spare / max(int(side * (1 - OVERLAP)), 1))
    return [spare * step // max(steps, 1) for step in range(steps + 1)]
