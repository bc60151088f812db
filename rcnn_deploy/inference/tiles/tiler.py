"""`Tiler`: any detector of same-size images, run on a picture of any size."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import Pixels
from rcnn_deploy.core.spec import ModelSpec, PredictorSpec
from rcnn_deploy.inference.tiles.choice import advice, read_tile
from rcnn_deploy.inference.tiles.links import Link, links
from rcnn_deploy.inference.tiles.merging import Merged, merge
from rcnn_deploy.inference.tiles.second_looks import second_looks
from rcnn_deploy.inference.tiles.views import View
from rcnn_deploy.inference.tiles.windows import WHOLE_UP_TO, Layout, Places, Window

# A longer tile is shrunk to this before the model gets it.
_LONGEST_FEED = 4096
# Second looks add at most this share to the windows.
MOST_LOOKS = 0.25

Detect = Callable[[list[Pixels]], list[Detections]]


class Tiler:
    """tile: auto, off or pixels. fixed_size: the one (height, width) that the model takes."""

    def __init__(
        self,
        spec: ModelSpec | PredictorSpec,
        tile: int | str = "auto",
        fixed_size: tuple[int, int] | None = None,
    ) -> None:
        asked = read_tile(tile)
        self._spec, self._fixed_size, self._advised = spec, fixed_size, False
        self._side = spec.tile if asked is None else asked

    def side(self, height: int, width: int) -> int:
        """The side of this picture's tiles, or 0 if it runs whole."""
        fits = self._fixed_size in (None, (height, width))
        return 0 if fits and max(height, width) <= WHOLE_UP_TO * self._side else self._side

    def feed(self, height: int, width: int) -> tuple[int, int]:
        """The size of the images that the model gets for this picture."""
        side = min(self.side(height, width), _LONGEST_FEED)
        return (self._fixed_size or (side, side)) if side else (height, width)

    def advise(self, height: int, width: int) -> None:
        """Warn, once, of a picture that runs whole and is shrunk too far."""
        if not self._advised and (text := advice(self._spec, height, width)):
            self._advised = True
            logging.getLogger("rcnn_deploy").warning(text)

    def run(self, image: Pixels, detect: Detect, batch_size: int = 1) -> Detections:
        """The picture's objects. `detect` gets up to `batch_size` images, all of one size."""
        height, width, _ = image.shape
        if not self.side(height, width):
            self.advise(height, width)
            return detect([image])[0]
        layout = Layout((height, width), self._window(), self.feed(height, width))
        survey = _Survey(layout, image, detect, batch_size)
        objects = survey.look(list(layout.windows()))
        if windows := second_looks(objects, layout):
            grid = set(survey.views)
            objects = survey.look(windows[: math.ceil(MOST_LOOKS * len(grid))])
            # An enlarged second look is there to confirm, and nothing would confirm its own finds.
            objects = [one for one in objects if one.zoom == 1 or one.views & grid]
        return Detections(
            np.array([one.box for one in objects], np.float32).reshape(-1, 4),
            np.array([one.score for one in objects], np.float32),
            np.array([one.class_id for one in objects], np.int32),
            self._spec.class_names,
            layout.picture,
            tuple(one.mask(layout.picture) for one in objects) if self._spec.masks else None,
            truncated=any(view.truncated for view in survey.views),
        )

    def _window(self) -> tuple[int, int]:
        """A fixed-size file's windows take its shape, at the scale of a square tile."""
        if not self._fixed_size:
            return self._side, self._side
        side = min(self._side, _LONGEST_FEED)
        scale = place(self._spec, side, side).resized[0] / self._side
        rows, columns = place(self._spec, *self._fixed_size).resized
        return max(round(rows / scale), 1), max(round(columns / scale), 1)


class _Survey:
    """The views of one picture so far, and the links between their pieces."""

    def __init__(self, layout: Layout, image: Pixels, detect: Detect, batch_size: int) -> None:
        self._layout, self._image, self._detect, self._size = layout, image, detect, batch_size
        self.views: list[View] = []
        self._places = Places[View](layout)
        self._links: list[Link] = []

    def look(self, windows: list[Window]) -> list[Merged]:
        """Run these windows too, and give all objects so far."""
        filed = []
        # One batch is compared with its neighbours while the model runs on the next.
        with ThreadPoolExecutor(1, "rcnn-deploy-tiles") as pool:
            for start in range(0, len(windows), self._size):
                batch = windows[start : start + self._size]
                found = self._detect([self._layout.cut(self._image, window) for window in batch])
                filed.append(pool.submit(self._file, batch, found))
        for future in filed:
            future.result()
        return merge(self.views, self._places, self._links)

    def _file(self, windows: list[Window], results: list[Detections]) -> None:
        for window, found in zip(windows, results, strict=True):
            view = View(self._layout, window, found)
            for other in self._places.near(view.window):
                self._links += links(other, view)
            self._places.add(view.window, view)
            self.views.append(view)
