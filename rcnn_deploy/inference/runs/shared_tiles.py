"""One picture's tiles, shared among a Ray cluster. Each task reads its own from the file."""

from __future__ import annotations

import secrets
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import ray

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import RcnnDeployError
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Levels, View
from rcnn_deploy.inference.predictor import Predictor, StoppedError
from rcnn_deploy.inference.tiles.survey import Look
from rcnn_deploy.inference.tiles.windows import Layout, Window

_MOST_TILES_A_TASK = 32
# Tasks are asked for ahead, so that no worker waits for one and more workers can join.
_TASKS_A_WORKER = 4
_ANSWER_SECONDS = 0.25


@dataclass(frozen=True)
class Job:
    """What all the tasks of one picture share."""

    token: str
    model: ray.ObjectRef
    options: dict[str, Any]  # `Predictor`'s
    path: Path
    levels: Levels
    layout: Layout


# Ray runs many tasks in one process, which so opens the model and the picture only once.
_opened: dict[str, tuple[Predictor, View]] = {}


def _find(job: Job, windows: list[Window]) -> list[Detections | None] | RcnnDeployError:
    """An error is returned. Raised, it would reach the user wrapped in a traceback."""
    try:
        if job.token not in _opened:
            _opened.clear()
            predictor = Predictor(ray.get(job.model), **job.options)
            _opened[job.token] = predictor, open_view(job.path, predictor.rendering, job.levels)
        predictor, view = _opened[job.token]
        return list(predictor.look_at(view, job.layout)(windows))
    except RcnnDeployError as error:
        return error


class SharedTiles:
    """resources: what Ray reserves for a task. capacity: how many the cluster runs at once."""

    def __init__(
        self,
        model: ray.ObjectRef,
        options: dict[str, Any],
        resources: dict[str, Any],
        capacity: int,
        stopped: Callable[[], bool],
    ) -> None:
        self._model, self._options, self._stopped = model, options, stopped
        self._ahead = _TASKS_A_WORKER * max(capacity, 1)
        # Without max_calls, Ray would start a new process for each task that has a GPU.
        self._task = ray.remote(max_calls=0, **resources)(_find)

    def __call__(self, view: View, layout: Layout) -> Look:
        path = Path(view.picture.name)
        job = Job(secrets.token_hex(8), self._model, self._options, path, view.levels, layout)
        return lambda windows: chain.from_iterable(self._run(job, windows))

    def _run(self, job: Job, windows: list[Window]) -> Iterator[list[Detections | None]]:
        length = min(max(len(windows) // self._ahead, 1), _MOST_TILES_A_TASK)
        running: deque[ray.ObjectRef] = deque()
        try:
            for start in range(0, len(windows), length):
                running.append(self._task.remote(job, windows[start : start + length]))
                if len(running) == self._ahead:
                    yield self._take_oldest(running)
            while running:
                yield self._take_oldest(running)
        finally:
            for future in running:
                ray.cancel(future)

    def _take_oldest(self, running: deque[ray.ObjectRef]) -> list[Detections | None]:
        while not (self._stopped() or ray.wait([running[0]], timeout=_ANSWER_SECONDS)[0]):
            pass
        if self._stopped():
            raise StoppedError
        found: list[Detections | None] | RcnnDeployError = ray.get(running.popleft())
        if isinstance(found, RcnnDeployError):
            raise found
        return found
