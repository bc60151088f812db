"""`Tiler`: any detector of same-size images, run on a picture of any size."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from rcnn_deploy.core.canvas import place, rescaled
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import MAX_IMAGE_PIXELS, Pixels
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering, View
from rcnn_deploy.core.progress import warn
from rcnn_deploy.core.spec import ModelSpec, PredictorSpec
from rcnn_deploy.core.spec.model import score_scale
from rcnn_deploy.inference.tiles.choice import advice, fitting_tile, read_tile
from rcnn_deploy.inference.tiles.passes import find_objects
from rcnn_deploy.inference.tiles.survey import Detect, Look, Survey, look_with
from rcnn_deploy.inference.tiles.windows import WHOLE_UP_TO, Layout

# A longer tile is shrunk to this before the model gets it.
_LONGEST_FEED = 4096
# The first coarse pass shows what is a tile long as this many canvas pixels. With a large canvas,
# its windows can therefore be longer and fewer, within these multiples of a tile.
_TILE_IN_COARSE_PASS = 40
_LEAST_COARSER, _MOST_COARSER = 4, 8
# What a model that never resizes gets of a picture that can't run whole, before its own scale.
_UNRESIZED_SIDE = 1024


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
        self._side, self._is_auto = spec.tile if asked is None else asked, asked is None

    def side(self, height: int, width: int) -> int:
        """The side of this picture's tiles, or 0 if it runs whole."""
        if self._is_auto and height * width > MAX_IMAGE_PIXELS:
            return fitting_tile(self._spec, self._spec.long_side or _UNRESIZED_SIDE)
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
            warn(text)

    def run(self, image: Pixels | View, detect: Detect, batch_size: int = 1) -> Detections:
        """The picture's objects. `detect` gets up to `batch_size` images, all of one size."""
        view = open_view(image, Rendering())
        height, width, _ = view.shape
        if not self.side(height, width):
            self.advise(height, width)
            return detect([view.whole()])[0]
        return self.run_tiles(view, partial(look_with, detect, batch_size))

    def run_tiles(self, view: View, look_at: Callable[[View, Layout], Look]) -> Detections:
        height, width, _ = view.shape
        side, feed = self.side(height, width), self.feed(height, width)
        layout = Layout((height, width), self._window(side), feed, self._coarser(side))
        survey = Survey(layout, look_at(view, layout), score_scale(self._spec))
        objects = find_objects(survey, self._spec.longest_trained_object)
        return Detections(
            np.array([one.box for one in objects], np.float32).reshape(-1, 4),
            np.array([one.score for one in objects], np.float32),
            np.array([one.class_id for one in objects], np.int32),
            self._spec.class_names,
            layout.picture,
            tuple(one.mask(layout.picture) for one in objects) if self._spec.masks else None,
            truncated=any(each.is_truncated(self._spec.max_detections) for each in survey.views),
        )

    def _coarser(self, tile: int) -> float:
        side = min(tile, _LONGEST_FEED)
        most = place(self._spec, side, side).resized[0] / _TILE_IN_COARSE_PASS
        return min(max(most, _LEAST_COARSER), _MOST_COARSER)

    def _window(self, tile: int) -> tuple[int, int]:
        """A fixed-size file's windows take its shape, at the scale of a square tile."""
        if not self._fixed_size:
            return tile, tile
        side = min(tile, _LONGEST_FEED)
        scale = place(self._spec, side, side).resized[0] / tile
        rows, columns = place(self._spec, *self._fixed_size).resized
        return rescaled((rows / scale, columns / scale))
