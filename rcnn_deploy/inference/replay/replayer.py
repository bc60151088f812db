"""When a model makes its captures, and when their results can be used."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.contract import BatchShape
from rcnn_deploy.core.errors import RcnnDeployError, SetupError
from rcnn_deploy.core.progress import warn_once
from rcnn_deploy.core.replay_map import ReplayMap
from rcnn_deploy.core.spec import PredictorSpec
from rcnn_deploy.inference.replay.capture import Arrays, Capture, Upload
from rcnn_deploy.inference.replay.capturing import MOST_PASSES, Capturer
from rcnn_deploy.inference.replay.demand import Demand, within_bounds
from rcnn_deploy.inference.replay.owner import OwnerThread
from rcnn_deploy.inference.replay.parts import UNSETTLED, Capacity, Parts
from rcnn_deploy.inference.replay.proof import blocks
from rcnn_deploy.inference.runtime.engine import GPU_WORK, Engine
from rcnn_deploy.inference.runtime.library import brief

# NMS settles within these passes for flat pictures, and for all but about one photo in a hundred.
FIRST_CAPACITY = Capacity(passes=24, masks=16)
# An engine is slow to build, so it starts large and is never rebuilt in the middle of a run.
TENSORRT_CAPACITY = Capacity(passes=48, masks=100)
# A capture gets more capacity once this many of its runs, and this share of them, have lacked it.
MISSES_TO_GROW, SHARE_TO_GROW = 8, 0.05


@dataclass
class _Kept:
    capture: Capture
    outcomes: Counter[str] = field(default_factory=Counter)


class Replayer:
    """Any number of threads may call it. One thread of its own makes and runs all the captures.

    any_time: whether a run may make a capture. Otherwise only `warm_up` does, because while one is
    made, CUDA calls in the process's other threads can fail. TensorRT's engines harm no one.
    """

    def __init__(
        self,
        engine: Engine,
        content: bytes,
        replay_map: ReplayMap,
        info: contract.Metadata[PredictorSpec],
        fixed_shape: BatchShape | None,
        any_time: bool,
    ) -> None:
        # How many runs were "replayed", and how many were not because they were "unsettled",
        # "crowded" or "uncaptured".
        self.outcomes: Counter[str] = Counter()
        self.failed = False  # The plain graph has then taken over for good.
        self._pictures: Counter[bool] = Counter()  # by whether they were replayed
        self._spec, self._masks, self._fixed_shape = info.spec, replay_map.masks, fixed_shape
        self._on_tensorrt, self._any_time = engine.has_tensorrt, any_time or engine.has_tensorrt
        self._capturer = Capturer(engine, Parts(content, replay_map), info, fixed_shape)
        self._demand = Demand(info.spec.canvas == "square" or info.spec.shared_canvases)
        self._capacity = Capacity(0, 0)
        self._grow(*(TENSORRT_CAPACITY if self._on_tensorrt else FIRST_CAPACITY))
        self._kept: dict[BatchShape, _Kept] = {}  # Only `_thread` changes this.
        self._refused: set[BatchShape] = set()  # Only `warm_up` tries these captures again.
        self._thread = OwnerThread()
        self._choosing = threading.Lock()

    @property
    def share(self) -> float:
        """The share of all the images so far that were replayed."""
        return self._pictures[True] / max(self._pictures.total(), 1)

    def warm_up(self, shapes: Sequence[BatchShape], objects: int = 0) -> None:
        """Capture the canvases of these batches of images; if they are too many, the commonest."""
        by_canvas = {self._capturer.canvas(shape): shape for shape in shapes}
        wanted: list[BatchShape] = []
        for canvas, _ in Counter(map(self._capturer.canvas, shapes)).most_common():
            wanted += [canvas] * within_bounds([*wanted, canvas])
        if len(wanted) < len(by_canvas):
            warn_once(
                f"These sizes need {len(by_canvas)} captures, and there is space for "
                f"{len(wanted)}. The other sizes run as the plain graph, which is slower. An fp16 "
                "file needs fewer."
            )
        with self._choosing:
            self._in_turn(self._grow, 0, objects)
            leaving = self._demand.displaced(list(self._kept), wanted)
            for canvas in wanted:
                self._in_turn(self._capture, blocks(by_canvas[canvas], seed=1), leaving)

    def replays_singly(self, images: np.ndarray) -> bool:
        """Whether a batch gets no capture of its own, but each of its images does."""
        whole = self._capturer.canvas(images.shape)
        with self._choosing:
            self._capture_if_deserved(images)
            if whole in self._kept or not self._serves((1, *whole[1:])):
                return False
            self._demand.note(whole)
            return True

    def run(self, images: np.ndarray, threshold: float) -> dict[str, np.ndarray] | None:
        """The file's outputs, or `None` if only the plain graph can give them exactly."""
        canvas, resizer, upload = self._capturer.canvas(images.shape), self._capturer.resizer, None
        with self._choosing:
            self._capture_if_deserved(images)
            self._demand.note(canvas)
        if canvas in self._kept:
            try:
                with GPU_WORK.shared():
                    upload = resizer.upload(images, resizer.tables(images.shape[:3], threshold))
            except Exception as error:
                self._thread.call(partial(self._give_up, error))
        elif not (self._any_time or self.failed or canvas in self._refused):
            warn_once(
                "A picture ran as the plain graph, which is slower, as its size has no capture. "
                "Call predictor.warm_up([(height, width)]) first, with your pictures' sizes."
            )
        replayed = upload and self._in_turn(self._replay, canvas, upload)
        outcome, results = replayed or ("uncaptured", None)
        with self._choosing:
            self.outcomes[outcome] += 1
            self._pictures[outcome == "replayed"] += len(images)
        return self._as_outputs(results) if results and outcome == "replayed" else None

    def profile(self, batches: Iterable[np.ndarray], repeats: int) -> list[Path]:
        return self._capturer.profile(batches, self._capacity, repeats)

    def _serves(self, canvas: BatchShape) -> bool:
        """Whether the next run on these canvases will find a capture, or make one."""
        kept = list(self._kept)
        # On TensorRT, a video's last, short batch would otherwise wait for an engine of its own.
        is_allowed = not self._on_tensorrt or canvas[0] == 1 or bool(self._fixed_shape)
        has_failed = self.failed or canvas in self._refused
        may_capture = self._any_time and is_allowed and not has_failed
        return canvas in kept or (may_capture and self._demand.deserves(canvas, kept))

    def _capture_if_deserved(self, images: np.ndarray) -> None:
        canvas = self._capturer.canvas(images.shape)
        if canvas not in self._kept and self._serves(canvas):
            self._in_turn(self._capture, images, self._demand.displaced(list(self._kept), [canvas]))

    def _in_turn(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Do `work` in the thread that owns the captures. If it fails, replay ends."""

        def guarded() -> Any:
            try:
                return None if self.failed else work(*arguments)
            except Exception as error:  # onnxruntime's errors share no narrower base.
                return self._give_up(error)

        return self._thread.call(guarded)

    def _give_up(self, error: Exception) -> None:
        if self._on_tensorrt:  # Whoever asks for TensorRT must not get CUDA in its place.
            if isinstance(error, RcnnDeployError):
                raise error
            raise SetupError(f"TensorRT failed: {brief(error)}. Use --device cuda.") from error
        self.failed = True
        with GPU_WORK.shared():
            self._kept.clear()
        warn_once(f"Running the plain graph, which is slower, as replay failed: {brief(error)}.")

    def _capture(self, images: np.ndarray, leaving: Sequence[BatchShape]) -> None:
        canvas = self._capturer.canvas(images.shape)
        if canvas in self._kept and self._kept[canvas].capture.capacity == self._capacity:
            return
        # A batch or a large canvas may only have run out of memory, so the others stay in use.
        is_spare = bool(self._kept) or (len(images) > 1 and not self._fixed_shape)
        with GPU_WORK.alone():
            self._kept = {k: v for k, v in self._kept.items() if k not in (canvas, *leaving)}
            try:
                self._kept[canvas] = _Kept(self._capturer.proven(images, self._capacity))
            except Exception as error:
                if self._on_tensorrt or not is_spare:
                    raise
                self._refused.add(canvas)
                warn_once(
                    f"Batches of {canvas[0]} on a {canvas[2]}×{canvas[1]} canvas run more slowly, "
                    f"as their capture failed: {brief(error)}."
                )
                return
        self._refused.discard(canvas)
        self._grow(*self._kept[canvas].capture.capacity)

    def _replay(self, canvas: BatchShape, upload: Upload) -> tuple[str, Arrays] | None:
        with GPU_WORK.shared():  # Freeing a capture is GPU work too, so none is held past this.
            if canvas not in self._kept:
                return None
            results, outcome = self._kept[canvas].capture.run(upload), "replayed"
            if results[UNSETTLED].any():
                outcome = "unsettled"
            elif self._masks and results[contract.NUM_DETECTIONS].sum() > len(results[self._masks]):
                outcome = "crowded"
            self._learn(canvas, outcome)
        return outcome, results

    def _learn(self, canvas: BatchShape, outcome: str) -> None:
        """See to it that a capture which often lacks capacity is next made with more."""
        outcomes, (passes, masks) = self._kept[canvas].outcomes, self._kept[canvas].capture.capacity
        outcomes[outcome] += 1
        often = max(MISSES_TO_GROW, SHARE_TO_GROW * outcomes.total())
        if outcome == "replayed" or outcomes[outcome] < often:
            return
        self._grow(*((2 * passes, 0) if outcome == "unsettled" else (0, 4 * masks)))
        if self._capacity == (passes, masks):
            return
        if self._any_time and not self._on_tensorrt:
            del self._kept[canvas]
        else:
            warn_once(
                "Many pictures are too busy for their capture, and run as the plain graph, which "
                "is slower. Calling predictor.warm_up again makes a larger one."
            )

    def _grow(self, passes: int, masks: int) -> None:
        """Give the next captures at least this capacity, within its limits."""
        self._capacity = Capacity(
            min(max(passes, self._capacity.passes), MOST_PASSES),
            min(max(masks, self._capacity.masks), self._spec.max_detections),
        )

    def _as_outputs(self, results: Arrays) -> dict[str, np.ndarray]:
        outputs = dict(results)
        if self._masks:
            slots, counts = results[self._masks], results[contract.NUM_DETECTIONS]
            real = np.arange(self._spec.max_detections) < counts[:, None]
            outputs[contract.MASKS] = np.zeros((*real.shape, *slots.shape[1:]), np.float32)
            outputs[contract.MASKS][real] = slots[: counts.sum()]
        return {name: outputs[name] for name in contract.output_names(self._spec)}
