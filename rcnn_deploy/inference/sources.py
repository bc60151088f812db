"""From whatever names images (files, folders, globs, videos, cameras) to decoded frames."""

from __future__ import annotations

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.folders import find_files, is_stray
from rcnn_deploy.core.images import ImageSource, Pixels, is_image_file, load_image

_VIDEO_SUFFIXES = (
    ".mp4 .m4v .mov .qt .3gp .3g2 .f4v .avi .divx .mkv .webm .mpg .mpeg .m2v .vob .ts .mts .m2ts "
    ".m2t .wmv .asf .flv .ogv .mxf .dv .y4m .mjpeg .mjpg .h264 .264 .h265 .265 .hevc"
)
VIDEO_SUFFIXES = frozenset(_VIDEO_SUFFIXES.split())
# What often lies beside photos, and is never one.
_SIDECAR_SUFFIXES = {".json", ".jsonl", ".txt", ".xml", ".yaml", ".yml", ".csv", ".md", ".xmp"}

Source = ImageSource | int  # A number is a camera.
_SINGLE = (str, os.PathLike, int, bytes, bytearray, memoryview, Image.Image)


@dataclass(frozen=True)
class Frame:
    """One decoded picture and where it came from."""

    image: Pixels
    source: str | None = None  # a path or "camera:N"; None for an image given in memory
    index: int | None = None  # from 0, within a video or a camera's stream
    fps: float | None = None
    live: bool = False
    time: float | None = None  # in seconds from the first frame of a video or a camera's stream


def is_video_file(path: Path) -> bool:
    if path.suffix.lower() == ".ts":  # Also TypeScript's. An MPEG stream has a G every 188 bytes.
        with suppress(OSError), path.open("rb") as file:
            head = file.read(1024)
            return any(head[start::188].startswith(b"GGGG") for start in range(188))
    return path.suffix.lower() in VIDEO_SUFFIXES


def label(source: Path | int) -> str:
    return f"camera:{source}" if isinstance(source, int) else str(source)


def describe_left_out(paths: Sequence[Path]) -> str:
    """One sentence that counts, by suffix, files that are no image or video."""
    kinds = Counter(path.suffix.lower() or "without a suffix" for path in paths).most_common()
    counts = ", ".join(f"{count:,} {suffix}" for suffix, count in kinds[:8])
    files = "1 file that is" if len(paths) == 1 else f"{len(paths):,} files that are"
    more = ", ..." if kinds[8:] else ""
    return f"Left out {files} not in a known image or video format ({counts}{more})."


def _warn_of_left_out(paths: list[Path]) -> None:
    if any(path.suffix.lower() not in _SIDECAR_SUFFIXES for path in paths):
        logging.getLogger("rcnn_deploy").warning("%s", describe_left_out(paths))


def expand(
    source: str | os.PathLike[str] | int,
    on_left_out: Callable[[list[Path]], None] = _warn_of_left_out,
) -> list[Path] | list[int]:
    """The files, sorted, or the camera that `source` names. A file's own name wins over a glob.

    A folder's or a glob's files that are no image or video go to `on_left_out`.
    """
    if isinstance(source, int):
        return [source]
    text = os.fspath(source)
    if not text:
        raise InputError("A source's name is empty.")
    text = text if os.path.lexists(text) else os.path.expanduser(text)  # noqa: PTH111
    if os.path.isdir(text):  # noqa: PTH112 (Path's raises on a name that is too long)
        found = find_files(text)
    elif os.path.exists(text):  # noqa: PTH110
        return [Path(text)]
    elif camera := re.fullmatch(r"(?:camera:)?([0-9]{1,2})", text):
        return [int(camera[1])]
    elif re.match(r"[A-Za-z]{2,}://", text):
        raise InputError("URLs are not fetched. Download the file, or pass its bytes or frames.")
    elif re.search(r"[*?[]", text):
        matches = sorted(Path(match) for match in glob.iglob(text, recursive=True))  # noqa: PTH207
        inside = (find_files(match) if match.is_dir() else [match] for match in matches)
        found = list(dict.fromkeys(path for files in inside for path in files))
        found = [path for path in found if not is_stray(path.name)]
    else:
        raise InputError(f"There is no file or folder called {text}.")
    usable = [path for path in found if is_image_file(path) or is_video_file(path)]
    if not usable:
        others = f" {describe_left_out(found)}" if found else ""
        raise InputError(f"No image or video was found in {text}.{others}")
    if left_out := sorted(set(found) - set(usable)):
        on_left_out(left_out)
    return usable


def read_frames(
    sources: Source | Iterable[Source],
    check_size: Callable[[int, int], None],
    on_error: Callable[[InputError], None] | None = None,
    max_frames: int | None = None,
) -> Generator[Frame, None, None]:
    """Decode `sources` in order, one picture at a time, up to `max_frames` of each video.

    A source that is unreadable or fails `check_size` raises, or goes to `on_error` and is skipped.
    """

    def report(error: InputError) -> None:
        if on_error is None:
            raise error
        on_error(error)

    for source in _each(sources):
        try:
            named = isinstance(source, str | os.PathLike | int)
            items = expand(source) if named else [source]  # type: ignore[arg-type]
        except InputError as error:
            report(error)
            continue
        for item in items:
            try:
                with closing(_decode(item)) as frames:
                    for frame in islice(frames, max_frames):
                        _check(frame, check_size)
                        yield frame
            except InputError as error:
                report(error)


def _each(sources: Source | Iterable[Source]) -> Iterator[Source]:
    if isinstance(sources, np.ndarray):
        return iter(sources if sources.ndim == 4 else [sources])
    if isinstance(sources, _SINGLE) or not isinstance(sources, Iterable):
        return iter([sources])
    return iter(sources)


def _decode(item: Source) -> Generator[Frame, None, None]:
    if isinstance(item, int) or (isinstance(item, Path) and is_video_file(item)):
        from rcnn_deploy.inference.video import read_video

        with closing(read_video(item)) as video:
            for index, (image, fps, time) in enumerate(video):
                yield Frame(image, label(item), index, fps, live=isinstance(item, int), time=time)
    elif isinstance(item, Path):
        yield Frame(load_image(item), label(item))
    else:
        image = load_image(item)
        # The caller may refill its array for the next picture while this one is running.
        shared = isinstance(item, np.ndarray) and np.may_share_memory(image, item)
        yield Frame(image.copy() if shared else image)


def _check(frame: Frame, check_size: Callable[[int, int], None]) -> None:
    try:
        check_size(*frame.image.shape[:2])
    except InputError as error:
        raise InputError(f"{frame.source}: {error}" if frame.source else str(error)) from None
