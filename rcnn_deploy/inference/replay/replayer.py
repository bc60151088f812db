"""Which captures a model keeps, and when their results can be used."""

from __future__ import annotations

import functools
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.spec import PredictorSpec
from rcnn_deploy.inference.replay.capture import Arrays, Capture
from rcnn_deploy.inference.replay.parts import (
    IMAGE_SHAPE,
    SLOT_MASKS,
    UNSETTLED,
    WITNESSES,
    Parts,
    Room,
)
from rcnn_deploy.inference.replay.proof import first_difference, trials
from rcnn_deploy.inference.runtime.engine import GPU_WORK, Engine
from rcnn_deploy.inference.runtime.library import brief

# The proposals of photos have taken up to 20 passes, and those of flat pictures 23.
FIRST_ROOM = Room(passes=24, masks=32)
MOST_PASSES = 96
# A capture gets more room once this many of its runs, and this share of them, have lacked it.
MISSES_TO_GROW, SHARE_TO_GROW = 8, 0.05
# Each capture holds its own weights and features, so both their number and their size count.
MOST_CAPTURES = 8
MOST_CANVAS_PIXELS = 16 << 20
# Capturing takes seconds, so one makes way for another only after this many runs without it.
IDLE_RUNS = 1000
_SIZES_REMEMBERED = 64


@dataclass
class _Kept:
    capture: Capture
    last_run: int
    outcomes: Counter[str] = field(default_factory=Counter)


class Replayer:
    """Any number of threads may call `run`. One thread of its own does all the work, in turn."""

    def __init__(
        self,
        engine: Engine,
        content: bytes,
        info: contract.Metadata[PredictorSpec],
        fixed_shape: bool,
    ) -> None:
        # How many runs were "replayed", and how many were not because they were "unsettled",
        # "crowded" or "uncaptured".
        self.outcomes: Counter[str] = Counter()
        self._engine, self._info = engine, info
        self._parts = Parts(content, info.spec.masks)
        self._tables = _table_maker(self._parts)
        self._room = FIRST_ROOM._replace(masks=min(FIRST_ROOM.masks, info.spec.max_detections))
        self._fixed_shape = fixed_shape
        # In fp32, cuDNN may have only a TF32 kernel for a channels-last convolution.
        self._options = {"prefer_nhwc": "1"} if info.precision == "fp16" else {}
        if self._options and (fixed_shape or info.spec.canvas == "square"):
            # This saves a tenth of the time, but adds 5 to 19 s to each capture.
            self._options["fuse_conv_bias"] = "1"
        self._kept: dict[contract.BatchShape, _Kept] = {}
        self.failed = False  # The plain graph has then taken over for good.
        self._thread = ThreadPoolExecutor(1, "rcnn-deploy-replay")

    def run(self, images: np.ndarray, threshold: float) -> dict[str, np.ndarray] | None:
        """The file's outputs, or `None` if only the plain graph can give them exactly."""
        results = self._thread.submit(self._run_or_give_up, images, threshold).result()
        return None if results is None else self._as_outputs(results)

    def profile(self, batches: Iterable[np.ndarray], repeats: int) -> list[Path]:
        """Run what would be replayed node by node, and return the profiler's traces."""
        captures: dict[contract.BatchShape, Capture] = {}
        for images in batches:
            tables = self._tables(images.shape, self._info.spec.score_threshold)
            if (canvas := self._canvas(images)) not in captures:
                captures[canvas] = self._capture(images, tables, self._options)
            for _ in range(repeats):
                captures[canvas].run(images, tables)
        sessions = (session for capture in captures.values() for session in capture.sessions)
        return [Path(session.end_profiling()) for session in sessions]

    def _capture(self, images: np.ndarray, tables: Arrays, options: dict[str, str]) -> Capture:
        return Capture(self._engine, self._parts, tables, self._canvas(images), self._room, options)

    def _canvas(self, images: np.ndarray) -> contract.BatchShape:
        return len(images), *place(self._info.spec, images.shape[1], images.shape[2]).canvas

    def _run_or_give_up(self, images: np.ndarray, threshold: float) -> Arrays | None:
        results, outcome = None, "uncaptured"
        try:
            if not self.failed and (kept := self._capture_for(images, threshold)):
                with GPU_WORK.shared():
                    results = kept.capture.run(images, self._tables(images.shape, threshold))
                    outcome = _outcome(results)
                    self._learn(kept, outcome)
                    del kept  # Freeing a capture is GPU work too.
        except Exception as error:  # onnxruntime's errors share no narrower base.
            self.failed = True
            with GPU_WORK.shared():
                self._kept.clear()
            logging.getLogger("rcnn_deploy").warning(
                "Running the plain graph, which is slower, as replay failed: %s.", brief(error)
            )
        self.outcomes[outcome] += 1
        return results if outcome == "replayed" else None

    def _capture_for(self, images: np.ndarray, threshold: float) -> _Kept | None:
        canvas, now = self._canvas(images), self.outcomes.total()
        if canvas not in self._kept:
            busy = [key for key, kept in self._kept.items() if now - kept.last_run < IDLE_RUNS]
            if not _within_bounds([*busy, canvas]):
                return None
            with GPU_WORK.alone():
                while not _within_bounds([*self._kept, canvas]):
                    del self._kept[min(self._kept, key=lambda key: self._kept[key].last_run)]
                self._kept[canvas] = _Kept(self._proven_capture(images, threshold), now)
        self._kept[canvas].last_run = now
        return self._kept[canvas]

    def _proven_capture(self, images: np.ndarray, threshold: float) -> Capture:
        """A card that fails with the faster convolutions may still replay the usual ones."""
        if self._options:
            with suppress(Exception):
                return self._capture_and_prove(images, threshold)
            self._options = {}
        return self._capture_and_prove(images, threshold)

    def _capture_and_prove(self, images: np.ndarray, threshold: float) -> Capture:
        tables = self._tables(images.shape, threshold)
        capture = self._capture(images, tables, self._options | {"enable_cuda_graph": "1"})
        capture.run(images, tables)  # Captures, so that both trials are replays.
        plain = self._engine.open(self._parts.plain())
        for pixels, least in trials(images, threshold, self._other_size(images)):
            feeds = {contract.IMAGES: pixels, contract.SCORE_THRESHOLD: np.array(least, np.float32)}
            replayed = capture.run(pixels, self._tables(pixels.shape, least), WITNESSES)
            expected = self._engine.run(plain, feeds)
            if difference := first_difference(expected, replayed, self._info.precision):
                raise RuntimeError(f"it differs from the plain graph in {difference}")
        return capture

    def _other_size(self, images: np.ndarray) -> tuple[int, int]:
        """A smaller image on the same canvas, if there is one, to show up stale tables."""
        height, width = images.shape[1:3]
        smaller = images[:, : math.ceil(0.75 * height), : math.ceil(0.75 * width)]
        fits = not self._fixed_shape and self._canvas(smaller) == self._canvas(images)
        return smaller.shape[1:3] if fits else (height, width)

    def _learn(self, kept: _Kept, outcome: str) -> None:
        """Drop a capture that often lacks room, so that the next is made with more."""
        kept.outcomes[outcome] += 1
        often = max(MISSES_TO_GROW, SHARE_TO_GROW * kept.outcomes.total())
        if outcome == "replayed" or kept.outcomes[outcome] < often:
            return
        passes, masks = kept.capture.room
        if outcome == "unsettled":
            passes = min(2 * passes, MOST_PASSES)
        else:
            masks = min(4 * masks, self._info.spec.max_detections)
        if (passes, masks) != kept.capture.room:
            self._room = Room(max(passes, self._room.passes), max(masks, self._room.masks))
            self._kept = {key: other for key, other in self._kept.items() if other is not kept}

    def _as_outputs(self, results: Arrays) -> dict[str, np.ndarray]:
        outputs = dict(results)
        if SLOT_MASKS in results:
            slots, counts = results[SLOT_MASKS], results[contract.NUM_DETECTIONS]
            real = np.arange(self._info.spec.max_detections) < counts[:, None]
            outputs[contract.MASKS] = np.zeros((*real.shape, *slots.shape[1:]), np.float32)
            outputs[contract.MASKS][real] = slots[: counts.sum()]
        return {name: outputs[name] for name in contract.output_names(self._info.spec)}


def _outcome(results: Arrays) -> str:
    if results[UNSETTLED].any():
        return "unsettled"
    objects = results[contract.NUM_DETECTIONS].sum()
    return "crowded" if SLOT_MASKS in results and objects > len(results[SLOT_MASKS]) else "replayed"


def _within_bounds(canvases: list[contract.BatchShape]) -> bool:
    pixels = sum(map(math.prod, canvases))
    return len(canvases) == 1 or (len(canvases) <= MOST_CAPTURES and pixels <= MOST_CANVAS_PIXELS)


def _table_maker(parts: Parts) -> Callable[[tuple[int, ...], float], Arrays]:
    host = Engine(threads=1)
    session = host.open(parts.sizes())

    @functools.lru_cache(_SIZES_REMEMBERED)
    def tables(shape: tuple[int, ...], threshold: float) -> Arrays:
        sizes, least = np.array(shape, np.int64), np.array(threshold, np.float32)
        return host.run(session, {IMAGE_SHAPE: sizes, contract.SCORE_THRESHOLD: least})

    return tables
