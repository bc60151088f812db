"""`Predictor`: images in, `Detections` out."""

from __future__ import annotations

import numbers
import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

import numpy as np
from pydantic import PositiveInt, TypeAdapter, ValidationError

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import ImageSource, Pixels, check_image_size
from rcnn_deploy.core.pictures.brightness import TOP_BITS_WARNING, Shift
from rcnn_deploy.core.pictures.channels import ChannelChoice, read_channels
from rcnn_deploy.core.pictures.view import Rendering, View
from rcnn_deploy.core.progress import warn_once
from rcnn_deploy.core.spec import PredictorSpec
from rcnn_deploy.inference.batches import batches_of, load_batch, run_in_order
from rcnn_deploy.inference.runtime.session import Session, check_threshold
from rcnn_deploy.inference.sources.frames import Frame, Source, read_frames
from rcnn_deploy.inference.strips import is_strip, restored, shrunk
from rcnn_deploy.inference.tiles.choice import read_tile
from rcnn_deploy.inference.tiles.survey import Look, look_with
from rcnn_deploy.inference.tiles.tiler import Tiler
from rcnn_deploy.inference.tiles.windows import Layout

MAX_BATCH = 256
GPU_BATCH = 8
# One batch is being stacked, one is on the card, and one is having its masks pasted.
_GPU_WORKERS = 3
_MOST_DECODERS = 8
_SIZES = TypeAdapter(list[tuple[PositiveInt, PositiveInt]])

PredictedFrame = tuple[Frame, Detections]
Stopped = Callable[[], bool]


class StoppedError(Exception):
    """The caller's `stopped()` returned true before the model had finished."""


class Predictor:
    """Finds objects with a model from `rcnn-deploy export`. Threads may share one.

    model: the ONNX file's path, or its bytes.
    device: auto, cpu, cuda, cuda:N or tensorrt. Only auto settles for the CPU.
    threads: how many cores a run may use; by default, every physical core.
    score_threshold: the least confidence to report; by default, the model's own.
    tile: auto, off, or the side in pixels of the overlapping tiles that a larger picture runs in.
    capture_any_time: let a GPU capture whenever a new size arrives, and not only here and in
        `warm_up`. Only for a program that does no other CUDA work.
    channels: the one or three to use, by number from 1 or by stored name; by default, the model's.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "auto",
        threads: int | None = None,
        score_threshold: float | None = None,
        tile: int | str = "auto",
        capture_any_time: bool = False,
        channels: ChannelChoice = None,
    ) -> None:
        read_tile(tile)
        self._channels = read_channels(channels)
        if score_threshold is not None:
            check_threshold(score_threshold)
        self.score_threshold = score_threshold
        self.session = Session(model, device, threads, capture_any_time=capture_any_time)
        self._settings, self._tile = (device, threads), tile
        self.rendering = Rendering.of(self.spec, self._channels)
        # What runs a picture's tiles in place of this process, such as a Ray cluster.
        self.look_elsewhere: Callable[[View, Layout], Look] | None = None
        fixed = self.session.fixed_shape
        self.tiler = Tiler(self.spec, tile, fixed[1:] if fixed else None)
        has_one_canvas = fixed or self.spec.canvas == "square"
        if has_one_canvas and self.session.replaying and not capture_any_time:
            self.warm_up([fixed[1:] if fixed else (self.spec.long_side,) * 2])

    @property
    def spec(self) -> PredictorSpec:
        return self.session.info.spec

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.spec.class_names

    def __repr__(self) -> str:
        classes = f"{self.spec.num_classes} classes"
        return f"<Predictor {self.session.name}: {classes}, on {self.session.where}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle carries the model itself, so it loads where the file is absent."""
        return type(self), (
            self.session.content(),
            *self._settings,
            self.score_threshold,
            self._tile,
            self.session.capture_any_time,
            self._channels,
        )

    def warm_up(
        self, sizes: Iterable[Sequence[int]], *, batch_size: int = 1, objects: int = 0
    ) -> None:
        """Get ready for pictures of these sizes, each (height, width). A GPU captures them now.

        Call it while no other thread of the program uses CUDA.

        batch_size: also get ready for batches of this many, as `stream` makes.
        objects: the most objects that a picture usually has, if that is over 16.
        """
        if not (isinstance(objects, numbers.Integral) and objects >= 0):
            raise InputError(f"objects is a whole number from 0 up, not {objects!r}.")
        batches = dict.fromkeys((self.batch_size(1), self.batch_size(batch_size)))
        feeds = [self.tiler.feed(*size) for size in _read_sizes(sizes)]
        self.session.warm_up([(batch, *feed) for batch in batches for feed in feeds], objects)

    def __call__(self, image: ImageSource, *, score_threshold: float | None = None) -> Detections:
        """Find the objects in a path, encoded bytes, a PIL image or an RGB uint8 array."""
        (found,) = self.batch([image], score_threshold)
        if isinstance(image, str | os.PathLike):
            found.source = str(image)
        return found

    def stream(
        self,
        sources: Source | Iterable[Source],
        *,
        batch_size: int | None = None,
        max_frames: int | None = None,
        every: int = 1,
        on_error: Callable[[InputError], None] | None = None,
    ) -> Generator[Detections, None, None]:
        """Yield the objects in each picture of `sources`, lazily and in order.

        sources: an image, folder, glob, video file or camera number, or an iterable of those.
        batch_size: the most neighbours of one size to run together; 1 on a CPU, 8 on a GPU.
        max_frames: the most frames to take from each video, camera or TIFF stack.
        every: take every Nth of their frames.
        on_error: takes the error of an unusable source, which is then skipped instead of raised.
        """
        results = self.frames(
            sources, batch_size=batch_size, max_frames=max_frames, every=every, on_error=on_error
        )
        with closing(results):
            for _, found in results:
                yield found

    def frames(
        self,
        sources: Source | Iterable[Source],
        *,
        batch_size: int | None = None,
        max_frames: int | None = None,
        every: int = 1,
        on_error: Callable[[InputError], None] | None = None,
        stopped: Stopped = lambda: False,
    ) -> Generator[PredictedFrame, None, None]:
        """As `stream`, but yield `(frame, found)`; `frame.image` is the decoded picture.

        stopped: once it returns true the results end, even within a picture's tiles.
        """
        size = self.batch_size(batch_size)
        # A CPU's cores are busy with the model. Beside a GPU they are free to decode and paste.
        spare_cores = self.session.on_gpu or self.session.replaying
        decoders = min(self._settings[1] or os.cpu_count() or 1, _MOST_DECODERS) * spare_cores
        workers = _GPU_WORKERS if spare_cores else 1
        frames = read_frames(
            sources, self.check_size, on_error, max_frames, decoders, every, self.rendering
        )
        left = threading.Event()
        predict = partial(self._run_frames, size, spare_cores, lambda: left.is_set() or stopped())

        def is_slow(frame: Frame) -> bool:
            return frame.picture.is_large or self.look_elsewhere is not None

        with closing(frames), suppress(StoppedError), ExitStack() as stack:
            pool = stack.enter_context(ThreadPoolExecutor(workers, "rcnn-deploy"))
            stack.callback(left.set)  # Or Ctrl-C would wait for all the tiles of the workers.
            batches = batches_of(frames, size)
            yield from run_in_order(batches, predict, pool, workers, is_slow, on_error)

    def batch_size(self, asked: int | None = None) -> int:
        """The most images to run together, if the caller would like `asked`."""
        if asked is not None and not (
            isinstance(asked, numbers.Integral) and 1 <= asked <= MAX_BATCH
        ):
            raise InputError(f"The batch size is a whole number from 1 to {MAX_BATCH}: {asked!r}.")
        if self.session.fixed_shape:
            return self.session.fixed_shape[0]
        if not (self.session.on_gpu or self.session.replaying):
            return asked or 1
        return min(asked or GPU_BATCH, self.session.largest_batch or MAX_BATCH)

    def _run_frames(
        self, size: int, paste: bool, stopped: Stopped, frames: Sequence[Frame]
    ) -> list[PredictedFrame]:
        found = self._run([frame.view for frame in frames], self.score_threshold, size, stopped)
        for frame, objects in zip(frames, found, strict=True):
            objects.source, objects.frame, objects.time = frame.source, frame.index, frame.time
            for _ in objects.patches() if paste else ():
                pass  # A mask keeps its pixels once they have been asked for.
        return list(zip(frames, found, strict=True))

    def next_count(self, waiting: int, size: int) -> int:
        """How many to run now. Each new count costs a GPU a capture, or plans for convolutions."""
        if waiting == size or self.session.fixed_shape:
            return waiting
        if self.session.replaying:
            return 1
        return 1 << waiting.bit_length() - 1 if self.session.on_gpu else waiting

    def batch(
        self,
        images: Sequence[ImageSource | View],
        score_threshold: float | None = None,
        stopped: Stopped = lambda: False,
    ) -> list[Detections]:
        """The objects in each of some images of one size, which run together.

        stopped: once it returns true, `StoppedError` is raised in place of the model's next run.
        """
        views = load_batch(images, self.rendering)
        if not views:
            return []
        threshold = self.score_threshold if score_threshold is None else score_threshold
        tiled = self.tiler.side(*views[0].shape[:2])
        size = self.batch_size() if tiled or self.session.fixed_shape else len(views)
        return self._run(views, threshold, size, stopped)

    def check_size(self, height: int, width: int) -> None:
        """Raise unless a picture of this size can be run, whole or in tiles."""
        if not self.tiler.side(height, width):
            check_image_size(height, width, "The picture")
        self.session.check_size(*self.tiler.feed(height, width))

    def look_at(self, view: View, layout: Layout) -> Look:
        """What runs some of a picture's windows here, for a `Tiler` elsewhere."""
        size = self.batch_size()
        detect = partial(self._detect, self.score_threshold, size, lambda: False)
        return look_with(detect, size, view, layout)

    def _run(
        self, views: list[View], threshold: float | None, size: int, stopped: Stopped
    ) -> list[Detections]:
        height, width, _ = views[0].shape
        self.check_size(height, width)
        if any(isinstance(view.scaling, Shift) for view in views):
            warn_once(TOP_BITS_WARNING)
        detect = partial(self._detect, threshold, size, stopped)
        if self.tiler.side(height, width):
            look_at = self.look_elsewhere or partial(look_with, detect, size)
            return [self.tiler.run_tiles(view, look_at) for view in views]
        self.tiler.advise(height, width)
        return detect([view.whole() for view in views])

    def _detect(
        self, threshold: float | None, size: int, stopped: Stopped, waiting: list[Pixels]
    ) -> list[Detections]:
        found: list[Detections] = []
        while not stopped():  # Also asked where there is nothing to run, as in a no-data margin.
            if rest := waiting[len(found) : len(found) + size]:
                found += self._run_together(rest[: self.next_count(len(rest), size)], threshold)
            if len(found) == len(waiting):
                return found
        raise StoppedError

    def _run_together(self, images: list[Pixels], threshold: float | None) -> list[Detections]:
        height, width, _ = images[0].shape
        fed, fixed = images, self.session.fixed_shape
        if fixed:
            fed = images + [np.zeros_like(images[0])] * (fixed[0] - len(images))
        elif is_strip(self.spec, self.session.graph_version, height, width):
            fed = [shrunk(self.spec, image) for image in images]
        batch = fed[0][None] if len(fed) == 1 else np.stack(fed)
        outputs = self.session.run_in_parts(batch, threshold)
        if fed[0] is not images[0]:
            outputs = restored(self.spec, outputs, fed[0], images[0])
        least = self.spec.score_threshold if threshold is None else threshold
        return [
            Detections.from_outputs(outputs, index, self.spec, (height, width), least)
            for index in range(len(images))
        ]


def _read_sizes(sizes: object) -> list[tuple[int, int]]:
    try:
        return _SIZES.validate_python(sizes)
    except ValidationError:
        raise InputError(
            f"warm_up takes a list of (height, width), such as [(720, 1280)], not {sizes!r:.80}."
        ) from None
