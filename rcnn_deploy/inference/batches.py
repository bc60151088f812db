"""Making batches, which are lists of pictures of one size."""

import math
from collections.abc import Iterator

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering, View
from rcnn_deploy.inference.sources.frames import Frame

# A batch closes early at this many input pixels, so that large photos don't pile up in memory.
_BATCH_PIXELS = 32_000_000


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
