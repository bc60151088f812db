"""A pool of Ray actors, each with one model, that yields what a local run would, in its order.

The driver hands out the tasks and keeps asking each busy worker for its next results. It therefore
knows what a worker held when it died, and can pass on a request to stop with the next question.
"""

import math
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError, RcnnDeployError, SetupError
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.runs.inputs import Input
from rcnn_deploy.inference.runs.pipeline import run_inputs
from rcnn_deploy.inference.runs.saving import Outcome, Settings

_MOST_STILLS_A_TASK = 32
# Even a cluster of one worker gets this many tasks, since more may join it.
_LEAST_TASKS = 64
# One death may be a lost machine's. After this many more, the work itself is taken for the cause.
_MOST_RETRIES = 2
# A worker answers at least this often, and so hears of a stop.
_ANSWER_SECONDS, _OUTCOMES_AN_ANSWER = 0.25, 96


class Worker:
    """Errors are returned. Raised, they would reach the user wrapped in a traceback."""

    def load(
        self, model: bytes, options: dict[str, Any], settings: Settings, marker: Path
    ) -> RcnnDeployError | None:
        """`marker` is a new path in `settings.out`, which exists here only if that is shared."""
        if not marker.exists():
            return SetupError(
                f"The Ray worker on {socket.gethostname()} can't see {settings.out}. Put the "
                "inputs and --out on a file system that every node mounts at the same path."
            )
        try:
            self._predictor, self._settings = Predictor(model, **options), settings
        except RcnnDeployError as error:
            return error
        return None

    def begin(self, inputs: Sequence[Input]) -> tuple[list[Outcome], bool | RcnnDeployError]:
        self._outcomes = run_inputs(self._predictor, inputs, self._settings, lambda: self._stopped)
        self._unsent: list[Outcome] = []
        self._is_video = not inputs[0].is_still
        return self.go_on(stopped=False)

    def go_on(self, stopped: bool) -> tuple[list[Outcome], bool | RcnnDeployError]:
        """The next outcomes, and whether they are the last, or else the error that ended them.

        Stills are sent only when all are done, so that a retry never repeats one.
        """
        self._stopped, deadline = stopped, time.monotonic() + _ANSWER_SECONDS
        try:
            for outcome in self._outcomes:
                self._unsent.append(outcome)
                if time.monotonic() > deadline or len(self._unsent) == _OUTCOMES_AN_ANSWER:
                    if not self._is_video:
                        return [], False
                    sent, self._unsent = self._unsent, []
                    return sent, False
        except RcnnDeployError as error:
            return self._unsent, error
        return self._unsent, True


@dataclass
class _Task:
    inputs: list[Input]  # those that are not finished
    deaths: int = 0
    last_frame: int = -1  # of a video, the last that has arrived
    # These may wait behind a long video, so they lie in Ray's store, which overflows to disk.
    results: deque[ray.ObjectRef] = field(default_factory=deque)
    error: RcnnDeployError | None = None

    @property
    def attempt(self) -> list[Input]:
        """After a death the inputs go one at a time, which shows whether one is the cause."""
        return self.inputs[:1] if self.deaths else self.inputs

    def add(self, outcomes: list[Outcome]) -> None:
        """A retried video starts again, so the frames that had arrived are dropped."""
        fresh = []
        for outcome in outcomes:
            if isinstance(outcome, Detections) and outcome.frame is not None:
                if outcome.frame <= self.last_frame:
                    continue
                self.last_frame = outcome.frame
            fresh.append(outcome)
        if fresh:
            self.results.append(ray.put(fresh))

    def end_attempt(self) -> None:
        self.inputs, self.deaths = self.inputs[len(self.attempt) :], 1

    def note_death(self) -> None:
        self.deaths += 1
        if self.deaths > _MOST_RETRIES:
            message = (
                f"{self.inputs[0].label} is left out: each Ray worker that took it died. "
                "It may need more memory than a node has."
            )
            self.add([InputError(message)])
            self.end_attempt()


class Pool:
    """`start` asks Ray for a `Worker`, and returns it with the future of its `load`.

    capacity: how many workers the cluster could hold when the run began.
    """

    def __init__(
        self, start: Callable[[], tuple[Any, ray.ObjectRef]], capacity: int, inputs: Sequence[Input]
    ) -> None:
        self._start, self._capacity = start, capacity
        self._tasks = deque(map(_Task, _split(inputs, capacity)))
        self._unassigned = self._tasks.copy()
        # By the future of its next answer, each worker and its task. One that is loading has none.
        self._workers: dict[ray.ObjectRef, tuple[Any, _Task | None]] = {}
        self._failed_loads = 0

    def run(self, stopped: Callable[[], bool]) -> Iterator[Outcome]:
        while self._tasks:
            if stopped():
                while self._unassigned:
                    self._unassigned.pop().inputs = []
            self._resize()
            futures = list(self._workers)
            if ray.wait(futures, timeout=_ANSWER_SECONDS)[0]:  # One has answered, and maybe others.
                for future in ray.wait(futures, num_returns=len(futures), timeout=0)[0]:
                    self._receive(future, stopped())
            while self._tasks:
                first = self._tasks[0]
                while first.results:
                    yield from ray.get(first.results.popleft())
                if first.error:
                    raise first.error
                if first.inputs:
                    break
                self._tasks.popleft()

    def _resize(self) -> None:
        """Ask for more workers than there is room for. They start when a node joins or is free."""
        loading = [future for future, (_, task) in self._workers.items() if task is None]
        busy = len(self._workers) - len(loading)
        wanted = min(max(self._capacity, busy), len(self._unassigned))
        for future in loading[wanted:]:
            ray.kill(self._workers.pop(future)[0])
        for _ in range(wanted - len(loading)):
            worker, future = self._start()
            self._workers[future] = worker, None

    def _receive(self, future: ray.ObjectRef, stopped: bool) -> None:
        worker, task = self._workers.pop(future)
        try:
            answer = ray.get(future)
        except (RayActorError, OutOfMemoryError, ObjectLostError) as error:
            if isinstance(error, RayActorError) and error.actor_init_failed:
                raise
            ray.kill(worker)  # One that is only out of reach must not go on writing.
            return self._note_death(task)
        if task is None:
            if answer:
                raise answer
            self._failed_loads = 0
        else:
            outcomes, ending = answer
            task.add(outcomes)
            if not ending:
                self._workers[worker.go_on.remote(stopped)] = worker, task
                return
            task.end_attempt()
            if isinstance(ending, RcnnDeployError):
                task.error = ending
            elif task.inputs:
                self._unassigned.appendleft(task)
        if self._unassigned and not stopped:
            task = self._unassigned.popleft()
            self._workers[worker.begin.remote(task.attempt)] = worker, task
        else:
            ray.kill(worker)

    def _note_death(self, task: _Task | None) -> None:
        if task is not None:
            task.note_death()
            if task.inputs:
                self._unassigned.appendleft(task)
            return
        self._failed_loads += 1
        if self._failed_loads >= _MOST_RETRIES * max(self._capacity, len(self._workers)):
            raise SetupError(
                "Ray's workers die while they load the model. Give them more memory, "
                "or raise --threads so that fewer share a node."
            )


def _split(inputs: Sequence[Input], workers: int) -> Iterator[list[Input]]:
    """Runs of stills, short enough to keep every worker busy; a video is a task of its own."""
    length = min(math.ceil(len(inputs) / max(4 * workers, _LEAST_TASKS)), _MOST_STILLS_A_TASK)
    task: list[Input] = []
    for item in inputs:
        if task and (len(task) == length or not (item.is_still and task[-1].is_still)):
            yield task
            task = []
        task.append(item)
    yield task
