"""Making and running batches, which are lists of pictures of one size."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering, View
from rcnn_deploy.inference.sources.frames import Frame

# A batch closes early at this many input pixels, so that large photos don't pile up in memory.
_BATCH_PIXELS = 32_000_000

Result = TypeVar("Result")


def load_batch(images: object, rendering: Rendering) -> list[View]:
    if not (isinstance(images, list | tuple) or getattr(images, "ndim", None) == 4):
        raise InputError(
            f"Predictor.batch takes a list of images, not {type(images).__name__}. For one image, "
            "call predictor(image), and for a folder or a generator, predictor.stream(images)."
        )
    views = [open_view(image, rendering) for image in images]  # type: ignore[attr-defined]
    if len(sizes := sorted({f"{view.shape[1]}×{view.shape[0]}" for view in views})) > 1:
        raise InputError(
            f"Predictor.batch takes images of one size, not {listing(sizes, 3)}. "
            "For mixed sizes, use predictor.stream(images)."
        )
    return [view.loaded() for view in views]


def batches_of(frames: Iterator[Frame], size: int) -> Iterator[list[Frame]]:
    """Group consecutive frames of one size, giving each group up as soon as it is complete."""
    batch: list[Frame] = []
    try:
        for frame in frames:
            alone = frame.picture.is_large
            if batch and (frame.live or frame.view.shape != batch[0].view.shape or alone):
                yield batch
                batch = []
            batch.append(frame)
            pixels = len(batch) * math.prod(frame.view.shape[:2])
            if len(batch) == size or frame.live or alone or pixels >= _BATCH_PIXELS:
                yield batch
                batch = []
    except Exception:
        if batch:  # What came before a bad source still gets its results.
            yield batch
        raise
    if batch:
        yield batch


def run_in_order(
    batches: Iterator[list[Frame]],
    predict: Callable[[list[Frame]], list[Result]],
    pool: Executor,
    workers: int,
    is_slow: Callable[[Frame], bool],
    on_error: Callable[[InputError], None] | None,
) -> Iterator[Result]:
    """`predict` runs in the pool, and the caller's iterable never leaves the caller's thread.

    is_slow: whether a frame runs on that thread too, which alone can show its progress. Such a
        frame is read as it runs, so it may only then prove unreadable.
    """
    running: list[Future[list[Result]]] = []
    while True:
        try:
            batch = next(batches, None)
        except Exception:
            for earlier in running:
                yield from earlier.result()
            raise
        if batch and is_slow(batch[0]):
            while running:
                yield from running.pop(0).result()
            try:
                yield from predict(batch)
            except InputError as error:
                if on_error is None:
                    raise
                on_error(error)
        elif batch:
            running.append(pool.submit(predict, batch))
        # Reading a camera ahead would only make its results older.
        ahead = 0 if batch is None or batch[0].live else workers
        while len(running) > ahead or (workers > 1 and running and running[0].done()):
            yield from running.pop(0).result()
        if batch is None:
            return
