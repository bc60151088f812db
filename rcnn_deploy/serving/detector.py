"""From an encoded image to the JSON of its objects, for many requests at once.

One thread runs the model. Others decode ahead of it and encode masks behind it, so it never waits
for either. Nothing waits to fill a batch: one is whatever became ready during the last run.
"""

import asyncio
import base64
import io
import json
import math
import os
import threading
from collections.abc import AsyncIterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from PIL import Image
from starlette.exceptions import HTTPException

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import Pixels, open_image
from rcnn_deploy.core.pictures.brightness import TOP_BITS_WARNING, Shift
from rcnn_deploy.core.pictures.opening import is_tiff, open_pictures, open_view
from rcnn_deploy.core.pictures.view import View
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.inference.tiles.choice import advice
from rcnn_deploy.serving.metrics import Metrics
from rcnn_deploy.serving.schema import Options

# The decoded pictures together hold this many pixels, or else there is only one.
DECODED_PIXELS = 96_000_000
PREVIEW_SIDE = 2048
# One batch is being decoded, one is in the model, and one is having its masks encoded.
_BATCHES_DECODED = 3
_MOST_CODERS = 8
# A thin picture's tiles are mostly padding. They may cover this many times the limit on pixels.
_MOST_PADDING = 4
# Of 16-bit RGBA. A TIFF with more channels counts as so many more pixels.
_PIXEL_BYTES = 8
_USE_TILES = "start the service with --tile {tile}"


class NotAnImageError(InputError):
    """Not even the header can be read, so the fault may lie in how the file was sent."""


@dataclass(eq=False)
class _Waiting:
    image: View
    threshold: float | None
    found: Future[Detections] = field(default_factory=Future)
    is_wanted: bool = True


class Detector:
    """Call `answer` from one event loop. Cancelling it drops the work not begun, even tiles."""

    def __init__(self, predictor: Predictor, max_megapixels: float, metrics: Metrics) -> None:
        self._predictor, self._max_megapixels, self._metrics = predictor, max_megapixels, metrics
        self._model_thread = ThreadPoolExecutor(1, "rcnn-deploy-model")
        coders = min(max(os.cpu_count() or 1, 2), _MOST_CODERS)
        self._coders = ThreadPoolExecutor(coders, "rcnn-deploy-coder")
        self._waiting: list[_Waiting] = []
        self._waiting_lock = threading.Lock()
        self._places = _BATCHES_DECODED * predictor.batch_size()
        self._free_places, self._door = asyncio.Semaphore(self._places), asyncio.Lock()

    def close(self) -> None:
        self._model_thread.shutdown()
        self._coders.shutdown()

    async def answer(self, body: bytes, options: Options) -> str:
        in_thread = partial(asyncio.get_running_loop().run_in_executor, self._coders)
        async with self._room_for(await in_thread(self._count_pixels, body)):
            image = await in_thread(self._decode, body)
            threshold, remarks = self._plan(image, options)
            found = await self._detect(_Waiting(image, threshold))
            self._metrics.count_objects(found)
            preview = image.whole() if options.preview else None
            return await in_thread(_as_json, found, remarks, preview)

    def _plan(self, image: View, options: Options) -> tuple[float | None, dict[str, Any]]:
        """The threshold for this picture, and what its answer says beside the objects."""
        height, width, _ = image.shape
        threshold, is_tiled = options.score_threshold, self._predictor.tiler.side(height, width) > 0
        remarks: dict[str, Any] = {}
        if options.untiled_threshold is not None:
            remarks["tiled"] = is_tiled
            threshold = threshold if is_tiled else options.untiled_threshold
        warnings = [TOP_BITS_WARNING] if isinstance(image.scaling, Shift) else []
        # `advice` refuses a picture that is too large to run whole.
        if not is_tiled and (shrunk := advice(self._predictor.spec, height, width, _USE_TILES)):
            warnings.append(shrunk)
        if warnings:
            remarks["warnings"] = warnings
        return threshold, remarks

    def _decode(self, body: bytes) -> View:
        view = open_view(body, self._predictor.rendering)
        view.whole()
        return view

    def _count_pixels(self, body: bytes) -> int:
        """From the header alone, so that a refusal waits in no queue and decodes nothing."""
        if not body:
            raise NotAnImageError("The file is empty.")
        try:
            height, width, weight = self._read_header(body)
        except InputError as error:
            if "; the limit is " in str(error):  # The decoder's limits are above ours.
                raise self._too_large("too large") from None
            raise NotAnImageError(str(error)) from None
        if width * height > self._max_megapixels * 1e6:
            raise self._too_large(f"{width}×{height}")
        if width * height * weight > self._max_megapixels * 1e6:
            raise self._too_large(f"{width}×{height}, and its channels count {weight:.3g} times")
        side = self._predictor.tiler.side(height, width)
        covered = max(width, side) * max(height, side) / 1e6
        if side and covered > _MOST_PADDING * self._max_megapixels:
            raise self._too_large(
                f"{width}×{height}, and its tiles cover {covered:,.0f} megapixels"
            )
        return int(width * height * weight)

    def _read_header(self, body: bytes) -> tuple[int, int, float]:
        """The height, the width, and how many ordinary pixels' memory one of its pixels takes."""
        if not is_tiff(body):
            with open_image(io.BytesIO(body), "The encoded image") as image:
                return image.height, image.width, 1
        pictures = open_pictures(body, self._predictor.rendering.channels)
        picture = pictures[0]
        # A second page of another size is a thumbnail.
        if len(pictures) > 1 and pictures[1].size == picture.size:
            raise HTTPException(
                400,
                f"The TIFF has {len(pictures):,} frames, and an answer is for one picture. Send "
                "each frame alone.",
            )
        size = len(picture.channel_names) * picture.dtype.itemsize
        return *picture.size, max(size / _PIXEL_BYTES, 1)

    def _too_large(self, size: str) -> HTTPException:
        return HTTPException(
            413,
            f"The image is {size}; the limit is {self._max_megapixels:g} megapixels. "
            "Scale it down, or serve with a higher --max-megapixels.",
        )

    @asynccontextmanager
    async def _room_for(self, pixels: int) -> AsyncIterator[None]:
        """A large picture takes several places. Only the first in line collects them."""
        places = min(math.ceil(pixels / DECODED_PIXELS * self._places), self._places)
        with ExitStack() as taken:
            async with self._door:
                for _ in range(places):
                    await self._free_places.acquire()
                    taken.callback(self._free_places.release)
            yield

    async def _detect(self, request: _Waiting) -> Detections:
        with self._waiting_lock:
            self._waiting.append(request)
        self._model_thread.submit(self._run_batch)
        try:
            return await asyncio.wrap_future(request.found)
        finally:
            request.is_wanted = False
            with self._waiting_lock:
                self._waiting = [other for other in self._waiting if other is not request]

    def _run_batch(self) -> None:
        """Runs once for each request, so none is left behind."""
        if not (batch := self._take_batch()):
            return
        self._metrics.batch_size.observe(len(batch))
        try:
            with self._metrics.model_seconds.time():
                results = self._predictor.batch(
                    [one.image for one in batch],
                    batch[0].threshold,
                    stopped=lambda: not any(one.is_wanted for one in batch),
                )
        except Exception as error:
            for one in batch:
                one.found.set_exception(error)
        else:
            for one, found in zip(batch, results, strict=True):
                one.found.set_result(found)

    def _take_batch(self) -> list[_Waiting]:
        """The oldest request, and those that can run with it."""
        with self._waiting_lock:
            if not self._waiting:
                return []
            kind = self._waiting[0].image.shape, self._waiting[0].threshold
            alike = [one for one in self._waiting if (one.image.shape, one.threshold) == kind]
            # A tiled picture fills batches by itself, and alone it can stop when its client leaves.
            size = 1 if self._predictor.tiler.side(*kind[0][:2]) else self._predictor.batch_size()
            batch = alike[: self._predictor.next_count(min(len(alike), size), size)]
            self._waiting = [one for one in self._waiting if one not in batch]
        return [one for one in batch if one.found.set_running_or_notify_cancel()]


def _as_json(found: Detections, remarks: dict[str, Any], preview: Pixels | None) -> str:
    fields = found.to_dict() | remarks
    if preview is not None:
        picture, jpeg = Image.fromarray(preview), io.BytesIO()
        picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
        picture.save(jpeg, "JPEG", quality=92)
        fields["preview"] = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return json.dumps(fields)
