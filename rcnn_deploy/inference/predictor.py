"""`Predictor`: images in, `Detections` out."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import ImageSource, Pixels, load_image
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.inference.session import Session, check_threshold
from rcnn_deploy.inference.sources import Frame, Source, read_frames

MAX_BATCH = 256
GPU_BATCH = 8
# A batch closes early at this many input pixels, so that large photos don't pile up in memory.
_BATCH_PIXELS = 32_000_000

Result = tuple[Frame, Detections]


class Predictor:
    """Finds objects with a model from `rcnn-deploy export`. Threads may share one.

    model: the ONNX file's path, or its bytes.
    device: auto, cpu, cuda, cuda:N or tensorrt. Only auto settles for the CPU.
    threads: how many cores a run may use; by default, every physical core.
    score_threshold: the least confidence to report; by default, the model's own.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "auto",
        threads: int | None = None,
        score_threshold: float | None = None,
    ) -> None:
        if score_threshold is not None:
            check_threshold(score_threshold)
        self.score_threshold = score_threshold
        self.session = Session(model, device, threads)
        self._settings = (device, threads)
        self._model = model if isinstance(model, bytes) else Path(model).resolve()
        self._version = None if isinstance(self._model, bytes) else _version(self._model)

    @property
    def spec(self) -> ModelSpec:
        return self.session.info.spec

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.spec.class_names

    def __repr__(self) -> str:
        classes = f"{self.spec.num_classes} classes"
        return f"<Predictor {self.session.name}: {classes}, on {self.session.provider}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle carries the model itself, so it loads where the file is absent."""
        model = self._model
        if isinstance(model, Path):
            if _version(model) != self._version:
                raise InputError(
                    f"{model} has changed or gone since it was loaded, so this Predictor can't be "
                    "pickled. Load it again, or make the Predictor from the file's bytes."
                )
            model = model.read_bytes()
        return type(self), (model, *self._settings, self.score_threshold)

    def __call__(self, image: ImageSource, *, score_threshold: float | None = None) -> Detections:
        """Find the objects in a path, encoded bytes, a PIL image or an RGB uint8 array."""
        threshold = self.score_threshold if score_threshold is None else score_threshold
        (found,) = self._predict([load_image(image)], threshold)
        if isinstance(image, str | os.PathLike):
            found.source = str(image)
        return found

    def stream(
        self,
        sources: Source | Iterable[Source],
        *,
        batch_size: int | None = None,
        max_frames: int | None = None,
        on_error: Callable[[InputError], None] | None = None,
    ) -> Generator[Detections, None, None]:
        """Yield the objects in each picture of `sources`, lazily and in order.

        sources: an image, folder, glob, video file or camera number, or an iterable of those.
        batch_size: the most neighbours of one size to run together; 1 on a CPU, 8 on a GPU.
        max_frames: the most frames to take from each video or camera.
        on_error: takes the error of an unusable source, which is then skipped instead of raised.
        """
        results = self.frames(
            sources, batch_size=batch_size, max_frames=max_frames, on_error=on_error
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
        on_error: Callable[[InputError], None] | None = None,
    ) -> Generator[Result, None, None]:
        """As `stream`, but yield `(frame, found)`; `frame.image` is the decoded picture."""
        size = self._batch_size(batch_size)
        frames = read_frames(sources, self.session.check_size, on_error, max_frames)
        # The model runs in the worker, and the caller's iterable never leaves the caller's thread.
        with closing(frames), ThreadPoolExecutor(1, "rcnn-deploy") as worker:
            batches = _neighbours(frames, size)
            running: list[Future[list[Result]]] = []
            while True:
                try:
                    batch = next(batches, None)
                except Exception:
                    for earlier in running:
                        yield from earlier.result()
                    raise
                if batch is not None:
                    running.append(worker.submit(self._predict_frames, batch))
                # Reading a camera ahead would only make its results older.
                ahead = 0 if batch is None or batch[0].live else 1
                while len(running) > ahead:
                    yield from running.pop(0).result()
                if batch is None:
                    return

    def _batch_size(self, asked: int | None) -> int:
        if asked is not None and not (
            isinstance(asked, numbers.Integral) and 1 <= asked <= MAX_BATCH
        ):
            raise InputError(f"The batch size is a whole number from 1 to {MAX_BATCH}: {asked!r}.")
        if self.session.fixed_shape:
            return self.session.fixed_shape[0]
        return asked or (GPU_BATCH if self.session.on_gpu else 1)

    def _predict_frames(self, frames: Sequence[Frame]) -> list[Result]:
        images = [frame.image for frame in frames]
        # A GPU plans its convolutions again for each batch size, so keep to powers of two.
        few_sizes = self.session.on_gpu and not self.session.fixed_shape
        found: list[Detections] = []
        while images:
            count = 1 << len(images).bit_length() - 1 if few_sizes else len(images)
            found += self._predict(images[:count], self.score_threshold)
            del images[:count]
        for frame, objects in zip(frames, found, strict=True):
            objects.source, objects.frame = frame.source, frame.index
        return list(zip(frames, found, strict=True))

    def _predict(self, images: list[Pixels], threshold: float | None) -> list[Detections]:
        height, width, _ = images[0].shape
        self.session.check_size(height, width)
        spare = self.session.fixed_shape[0] - len(images) if self.session.fixed_shape else 0
        filled = images + [np.zeros_like(images[0])] * spare if spare else images
        batch = filled[0][None] if len(filled) == 1 else np.stack(filled)
        outputs = self.session.run_in_parts(batch, threshold)
        return [
            Detections.from_outputs(outputs, index, self.spec, (height, width))
            for index in range(len(images))
        ]


def _neighbours(frames: Iterator[Frame], size: int) -> Iterator[list[Frame]]:
    """Group consecutive frames of one size, giving each group up as soon as it is complete."""
    batch: list[Frame] = []
    try:
        for frame in frames:
            if batch and (frame.live or frame.image.shape != batch[0].image.shape):
                yield batch
                batch = []
            batch.append(frame)
            pixels = len(batch) * frame.image.size // 3
            if len(batch) == size or frame.live or pixels >= _BATCH_PIXELS:
                yield batch
                batch = []
    except Exception:
        if batch:  # What came before a bad source still gets its results.
            yield batch
        raise
    if batch:
        yield batch


def _version(path: Path) -> tuple[int, int] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
