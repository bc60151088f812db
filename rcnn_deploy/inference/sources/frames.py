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
from rcnn_deploy.core.images import ImageSource, Pixels, load_image
from rcnn_deploy.inference.sources.paths import expand, is_video_file, label

Source = ImageSource | int  # A number is a camera.
_SINGLE = (str, os.PathLike, int, bytes, bytearray, memoryview, Image.Image)
# A larger file is decoded in its turn, so that few large pictures wait in memory.
_MOST_BYTES_AHEAD = 16_000_000


@dataclass(frozen=True)
class Frame:
    """One decoded picture and where it came from."""

    image: Pixels
    source: str | None = None  # a path or "camera:N"; None for an image given in memory
    index: int | None = None  # from 0, within a video or a camera's stream
    fps: float | None = None
    live: bool = False
    time: float | None = None  # in seconds from the first frame of a video or a camera's stream


Step = Frame | InputError | Future[Frame]


def read_frames(
    sources: Source | Iterable[Source],
    check_size: Callable[[int, int], None],
    on_error: Callable[[InputError], None] | None = None,
    max_frames: int | None = None,
    decoders: int = 0,
    every: int = 1,
) -> Generator[Frame, None, None]:
    """Decode `sources` in order. Of each video, take every `every`th frame, up to `max_frames`.

    A source that is unreadable or fails `check_size` raises, or goes to `on_error` and is skipped.
    `decoders` threads work that many image files ahead.
    """
    if not isinstance(every, numbers.Integral) or every < 1:
        raise InputError(f"every is a whole number of frames, 1 or more: {every!r}.")
    with (
        ThreadPoolExecutor(max(decoders, 1), "rcnn-deploy-decode") as pool,
        closing(
            _steps(sources, check_size, max_frames, every, pool if decoders else None)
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
                yield pool.submit(_decode_still, content, item, check_size)
                continue
            try:
                with closing(_decode(item, every)) as frames:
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
    """A file is read at once, since the caller may write its next picture over it."""
    if isinstance(item, Path) and not is_video_file(item):
        with suppress(OSError):
            return item.read_bytes() if item.stat().st_size <= _MOST_BYTES_AHEAD else None
    return item if isinstance(item, bytes) else None


def _decode_still(content: bytes, item: Source, check_size: Callable[[int, int], None]) -> Frame:
    try:
        frame = Frame(load_image(content), label(item) if isinstance(item, Path) else None)
    except InputError:
        frame = next(_decode(item))  # For an error that names the file.
    return _checked(frame, check_size)


def _decode(item: Source, every: int = 1) -> Generator[Frame, None, None]:
    if isinstance(item, int) or (isinstance(item, Path) and is_video_file(item)):
        from rcnn_deploy.inference.sources.video import read_video

        with closing(read_video(item, every)) as video:
            for index, image, fps, time in video:
                yield Frame(image, label(item), index, fps, live=isinstance(item, int), time=time)
    elif isinstance(item, Path):
        yield Frame(load_image(item), label(item))
    else:
        image = load_image(item)
        # The caller may refill its array for the next picture while this one is running.
        shared = isinstance(item, np.ndarray) and np.may_share_memory(image, item)
        yield Frame(image.copy() if shared else image)


def _checked(frame: Frame, check_size: Callable[[int, int], None]) -> Frame:
    try:
        check_size(*frame.image.shape[:2])
    except InputError as error:
        raise InputError(f"{frame.source}: {error}" if frame.source else str(error)) from None
    return frame
