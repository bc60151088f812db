"""Which shapes deserve a capture. Each is slow to make, and holds its own weights."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Collection, Iterable

from rcnn_deploy.core.contract import BatchShape

MOST_CAPTURES = 8
MOST_CANVAS_PIXELS = 16 << 20
# A shape recurs once it has been seen this often among the last `RUNS_REMEMBERED` runs.
RECURRING = 3
RUNS_REMEMBERED = 1000


def within_bounds(shapes: Collection[BatchShape]) -> bool:
    pixels = sum(map(math.prod, shapes))
    return len(shapes) == 1 or (len(shapes) <= MOST_CAPTURES and pixels <= MOST_CANVAS_PIXELS)


class Demand:
    """How often each (batch, canvas height, canvas width) has been asked for lately.

    few_canvases: all photos share a few canvases, so each of those is sure to recur.
    """

    def __init__(self, few_canvases: bool) -> None:
        self._few_canvases = few_canvases
        self._recent: deque[BatchShape] = deque()
        self._counts: Counter[BatchShape] = Counter()

    def note(self, shape: BatchShape) -> None:
        self._recent.append(shape)
        self._counts[shape] += 1
        if len(self._recent) > RUNS_REMEMBERED:
            oldest = self._recent.popleft()
            self._counts[oldest] -= 1
            if not self._counts[oldest]:
                del self._counts[oldest]

    def displaced(
        self, kept: Iterable[BatchShape], new: Collection[BatchShape]
    ) -> list[BatchShape]:
        """The least used of `kept`, as many as must go to make space for `new`."""
        staying = sorted(set(kept) - set(new), key=lambda shape: (-self._counts[shape], shape))
        leaving = []
        while staying and not within_bounds([*staying, *new]):
            leaving.append(staying.pop())
        return leaving

    def deserves(self, shape: BatchShape, kept: Collection[BatchShape]) -> bool:
        """Whether to capture `shape` for the run that is about to be noted."""
        seen = self._counts[shape] + 1
        if leaving := self.displaced(kept, [shape]):
            # Twice as often, so that two shapes of like demand don't keep displacing each other.
            return seen >= RECURRING + 2 * sum(self._counts[other] for other in leaving)
        return not kept or (self._few_canvases and shape[0] == 1) or seen >= RECURRING
