"""Scoring the network on held-out photos, or on as much of them as there is time for."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import Pixels
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Levels, Rendering
from rcnn_deploy.core.progress import count
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.marking import Marking, mark
from rcnn_deploy.inference.tiles.tiler import Tiler
from rcnn_deploy.training.planning.held_out import held_out_parts
from rcnn_deploy.training.planning.scale import object_counts
from rcnn_deploy.training.settings import TrainSettings

# A score threshold that is chosen from less than this fits those photos, and no others.
LEAST_PHOTOS, LEAST_OBJECTS = 8, 30


class Validation:
    """parts: how many an earlier validation of the run had time for, if not all."""

    def __init__(
        self, val: Dataset, spec: ModelSpec, settings: TrainSettings, parts: int | None = None
    ) -> None:
        self._val, self._tiler, self._rendering = val, Tiler(spec), Rendering.of(spec)
        self._levels: dict[Path, Levels] = {}
        self.parts = held_out_parts(val, spec, settings)[:parts]

    @property
    def dataset(self) -> Dataset:
        return replace(self._val, samples=tuple(part.sample for part in self.parts))

    @property
    def photos(self) -> int:
        return len({part.sample.path for part in self.parts})

    @property
    def can_choose_threshold(self) -> bool:
        counts = object_counts(self.dataset)
        photos = {part.sample.path for part, n in zip(self.parts, counts, strict=True) if n}
        return bool(len(photos) >= LEAST_PHOTOS and counts.sum() >= LEAST_OBJECTS)

    def run(self, detect: Callable[[Pixels], Detections], seconds: float = math.inf) -> Marking:
        """Parts not begun within `seconds` are dropped for good, so that epochs stay comparable."""
        if seconds == math.inf:
            return mark(self.dataset, self._found(detect))
        found, started = [], time.monotonic()
        for detections in self._found(detect):
            found.append(detections)
            if time.monotonic() - started > seconds:
                break
        self.parts = self.parts[: len(found)]
        count("Validating", len(found), len(found))
        return mark(self.dataset, found)

    def _found(self, detect: Callable[[Pixels], Detections]) -> Iterator[Detections]:
        path = None
        for done, (sample, (x1, y1, x2, y2)) in enumerate(self.parts):
            count("Validating", done, len(self.parts))
            if sample.path != path:
                path = sample.path
                photo = open_view(path, self._rendering, self._levels.get(path))
                self._levels[path] = photo.levels
            part = photo.part((x1, y1, x2, y2))
            yield self._tiler.run(part, lambda tiles: list(map(detect, tiles)))
        count("Validating", len(self.parts), len(self.parts))
