"""Making a capture that has been proven."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import BatchShape
from rcnn_deploy.core.spec import PredictorSpec
from rcnn_deploy.inference.replay.capture import Capture, Resizer
from rcnn_deploy.inference.replay.parts import Capacity, Parts
from rcnn_deploy.inference.replay.proof import WrongCaptureError, blocks, is_proven
from rcnn_deploy.inference.runtime.engine import Engine

MOST_PASSES = 96


class Capturer:
    """Makes the captures of one file. All but `canvas` must be called from one thread."""

    def __init__(
        self,
        engine: Engine,
        parts: Parts,
        info: contract.Metadata[PredictorSpec],
        fixed_shape: BatchShape | None,
    ) -> None:
        self._engine, self._parts, self._info = engine, parts, info
        self._fixed_shape = fixed_shape
        example = fixed_shape or (1, 32, 32)
        self.resizer = Resizer(engine.without_tensorrt, parts, info.spec.num_classes, example)
        self._fast_options: dict[str, str] = {}
        # In fp32, cuDNN may have only a TF32 kernel for a channels-last convolution.
        if info.precision == "fp16" and not engine.has_tensorrt:
            self._fast_options["prefer_nhwc"] = "1"
            if fixed_shape or info.spec.canvas == "square":
                # cuDNN is slow to plan fused convolutions, so only a file with one canvas has them.
                self._fast_options["fuse_conv_bias"] = "1"

    def canvas(self, shape: tuple[int, ...]) -> BatchShape:
        """The (batch, height, width) of the canvases of a batch of images."""
        return shape[0], *place(self._info.spec, shape[1], shape[2]).canvas

    def proven(self, images: np.ndarray, capacity: Capacity) -> Capture:
        """A capture for the canvas of `images`, with at least this capacity."""
        if self._fast_options:  # A card that fails with these may still replay without them.
            with suppress(Exception):
                return self._capture_and_prove(images, capacity, self._fast_options)
        capture = self._capture_and_prove(images, capacity, {})
        self._fast_options = {}  # Only now is it known that they were the cause.
        return capture

    def profile(
        self, batches: Iterable[np.ndarray], capacity: Capacity, repeats: int
    ) -> list[Path]:
        """Run what would be replayed node by node, and return the profiler's traces."""
        captures: dict[BatchShape, Capture] = {}
        for images in batches:
            if (canvas := self.canvas(images.shape)) not in captures:
                captures[canvas] = self._capture(images, capacity, self._fast_options)
            tables = self.resizer.tables(images.shape[:3], self._info.spec.score_threshold)
            for _ in range(repeats):
                captures[canvas].run(self.resizer.upload(images, tables))
        sessions = [self.resizer.session, *(capture.session for capture in captures.values())]
        return [Path(session.end_profiling()) for session in sessions]

    def _capture(self, images: np.ndarray, capacity: Capacity, options: dict[str, str]) -> Capture:
        tables, canvas = self.resizer.tables(images.shape[:3], 1.0), self.canvas(images.shape)
        return Capture(self._engine, self._parts, self.resizer, tables, canvas, capacity, options)

    def _capture_and_prove(
        self, images: np.ndarray, capacity: Capacity, fast_options: dict[str, str]
    ) -> Capture:
        options = fast_options | {"enable_cuda_graph": "1"}
        plain = self._engine.without_tensorrt
        reference = partial(plain.run, plain.open(self._parts.reference()))
        batches = [blocks(self._other_shape(images), seed=0), images]
        while True:
            capture = self._capture(images, capacity, {} if self._engine.has_tensorrt else options)
            if is_proven(capture, reference, self._parts.map, batches, self._info.precision):
                return capture
            if capacity.passes >= MOST_PASSES:
                raise WrongCaptureError("no trial of it both settled and found objects")
            del capture
            capacity = capacity._replace(passes=min(2 * capacity.passes, MOST_PASSES))

    def _other_shape(self, images: np.ndarray) -> BatchShape:
        """Smaller images on the same canvas, if there are any, to show up stale tables."""
        batch, height, width, _ = images.shape
        smaller = (batch, math.ceil(0.75 * height), math.ceil(0.75 * width))
        fits = not self._fixed_shape and self.canvas(smaller) == self.canvas(images.shape)
        return smaller if fits else (batch, height, width)
