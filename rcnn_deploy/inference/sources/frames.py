"""From images, videos and cameras to decoded frames, in order."""

import numbers
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import ImageSource, Pixels
from rcnn_deploy.core.pictures.opening import is_tiff, open_pictures, open_view
from rcnn_deploy.core.pictures.picture import ArrayPicture, Picture
from rcnn_deploy.core.pictures.view import Rendering, View
from rcnn_deploy.inference.sources.paths import expand, is_video_file, label

Source = ImageSource | int  # A number is a camera.
_SINGLE = (str, os.PathLike, int, bytes, bytearray, memoryview, Image.Image)
# A larger file is decoded in its turn, so that few large pictures wait in memory.
_MOST_BYTES_AHEAD = 16_000_000
_PLAIN = Rendering()


@dataclass(frozen=True)
class Frame:
    """One picture and where it came from."""

    view: View
    source: str | None = None  # a path or "camera:N"; None for an image given in memory
    index: int | None = None  # from 0, within a video, a camera's stream or a TIFF's stack
    fps: float | None = None
    live: bool = False
    time: float | None = None  # in seconds from the first frame of a video or a camera's stream

    @property
    def image(self) -> Pixels:
        """As the model saw it. A large TIFF is decoded only now, if it is within the limit."""
        return self.view.whole()

    @property
    def picture(self) -> Picture:
        """Its original samples."""
        return self.view.picture


Step = Frame | InputError | Future[Frame]


def read_frames(
    sources: Source | Iterable[Source],
    check_size: Callable[[int, int], None],
    on_error: Callable[[InputError], None] | None = None,
    max_frames: int | None = None,
    decoders: int = 0,
    every: int = 1,
    rendering: Rendering = _PLAIN,
) -> Generator[Frame, None, None]:
    """Decode `sources` in order. Of a video or stack, take every `every`th frame, to `max_frames`.

    A source that is unreadable or fails `check_size` raises, or goes to `on_error` and is skipped.
    `decoders` threads work that many image files ahead.
    """
    if not isinstance(every, numbers.Integral) or every < 1:
        raise InputError(f"every is a whole number of frames, 1 or more: {every!r}.")
    with (
        ThreadPoolExecutor(max(decoders, 1), "rcnn-deploy-decode") as pool,
        closing(
            _steps(sources, check_size, max_frames, every, rendering, pool if decoders else None)
        ) as steps,
    ):
        for step in _ahead(steps, decoders):
            try:
                if isinstance(step, InputError):
                    raise step
                frame = step.result() if isinstance(step, Future) else step
            except InputError as error:
                if on_error is None:
                    raise
                on_error(error)
            else:
                yield frame


def _ahead(steps: Iterator[Step], most: int) -> Iterator[Step]:
    """The same steps, taking further ones only while the oldest is still being decoded."""
    waiting: deque[Step] = deque()
    try:
        for step in steps:
            waiting.append(step)
            while waiting and (
                len(waiting) > most or not isinstance(step, Future) or _is_done(waiting[0])
            ):
                yield waiting.popleft()
    except Exception:  # What came before a failure of the caller's iterable still counts.
        yield from waiting
        raise
    yield from waiting


def _is_done(step: Step) -> bool:
    return not isinstance(step, Future) or step.done()


def _steps(
    sources: Source | Iterable[Source],
    check_size: Callable[[int, int], None],
    max_frames: int | None,
    every: int,
    rendering: Rendering,
    pool: Executor | None,
) -> Generator[Step, None, None]:
    alone = isinstance(sources, _SINGLE)
    for source in _each(sources):
        try:
            named = isinstance(source, str | os.PathLike | int)
            items = expand(source, alone=alone) if named else [source]  # type: ignore[arg-type]
        except InputError as error:
            yield error
            continue
        for item in items:
            if pool and (content := _encoded_image(item)):
                yield pool.submit(_decode_still, content, item, rendering, check_size)
                continue
            try:
                with closing(_decode(item, rendering, every)) as frames:
                    for frame in islice(frames, max_frames):
                        yield _checked(frame, check_size)
            except InputError as error:
                yield error


def _each(sources: Source | Iterable[Source]) -> Iterator[Source]:
    if isinstance(sources, np.ndarray):
        return iter(sources if sources.ndim == 4 else [sources])
    if isinstance(sources, _SINGLE) or not isinstance(sources, Iterable):
        return iter([sources])
    return iter(sources)


def _encoded_image(item: Source) -> bytes | None:
    """A still's file is read at once, since the caller may write its next picture over it."""
    content = item if isinstance(item, bytes) else None
    with suppress(OSError, InputError):
        if isinstance(item, Path) and not is_video_file(item):
            content = item.read_bytes() if item.stat().st_size <= _MOST_BYTES_AHEAD else None
        if content and not (is_tiff(content) and len(open_pictures(content)) > 1):
            return content
    return None


def _decode_still(
    content: bytes, item: Source, rendering: Rendering, check_size: Callable[[int, int], None]
) -> Frame:
    source = label(item) if isinstance(item, Path) else None
    (picture,) = open_pictures(content, rendering.channels, source)
    return _checked(Frame(View.of(picture, rendering), source), check_size)


def _decode(item: Source, rendering: Rendering, every: int) -> Generator[Frame, None, None]:
    if isinstance(item, int) or (isinstance(item, Path) and is_video_file(item)):
        from rcnn_deploy.inference.sources.video import read_video

        with closing(read_video(item, every)) as video:
            for index, image, fps, time in video:
                view = View.of(ArrayPicture(image, label(item)), rendering)
                yield Frame(view, label(item), index, fps, live=isinstance(item, int), time=time)
    elif isinstance(item, np.ndarray):
        # The caller may refill its array for the next picture while this one is running.
        yield Frame(open_view(item.copy(), rendering))
    else:
        pictures = open_pictures(item, rendering.channels)
        source = label(item) if isinstance(item, Path) else None
        for index in range(0, len(pictures), every):
            view = View.of(pictures[index], rendering)
            yield Frame(view, source, index if len(pictures) > 1 else None)


def _checked(frame: Frame, check_size: Callable[[int, int], None]) -> Frame:
    try:
        check_size(*frame.view.shape[:2])
    except InputError as error:
        raise InputError(f"{frame.source}: {error}" if frame.source else str(error)) from None
    frame.view.loaded()
    return frame
