"""Video files and cameras as timed RGB frames, and MP4 files that a browser plays."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol, cast

import cv2
import numpy as np

from rcnn_deploy.core.errors import InputError, install_hint
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.images import Pixels, check_image_size
from rcnn_deploy.inference.sources.containers import TICKS_PER_SECOND, declared_size, set_durations

_DEFAULT_FPS = 30.0
_LONGEST_DAMAGE = 1000  # frames that are tried after one that fails to decode
_BT_601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for how it turns RGB into YUV by default


def read_video(source: Path | int) -> Generator[tuple[Pixels, float, float], None, None]:
    """Yield each upright frame of a file or a camera, the frame rate, and the frame's time.

    Times are seconds from the first frame, and always rise.
    """
    if isinstance(source, int):
        name, capture = f"Camera {source}", cv2.VideoCapture(source)
        fix = "Check that it is connected, and not in use by another program."
        capture.set(cv2.CAP_PROP_BUFFERSIZE, 1)  # A slow model should not see old frames.
    else:
        # Absolute, or FFmpeg would take a name with a colon for a protocol.
        name, capture = str(source), cv2.VideoCapture(str(source.absolute()), cv2.CAP_FFMPEG)
        fix = "It is damaged, or in a codec that OpenCV lacks; convert it to H.264 in .mp4."
    try:
        if not capture.isOpened():
            raise InputError(f"{name} can't be opened. {fix}")
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        fps = capture.get(cv2.CAP_PROP_FPS)
        fps = fps if 0 < fps <= 1000 else _DEFAULT_FPS
        count, first, seconds = 0, 0.0, 0.0
        while (read := capture.read())[0]:
            check_image_size(read[1].shape[0], read[1].shape[1], name)
            live = isinstance(source, int)
            stamp = time.monotonic() if live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if count == 0:
                first = stamp
            else:  # A bare stream has no stamps, and joined recordings start theirs again.
                seconds = stamp - first if stamp - first > seconds else seconds + 1 / fps
            count += 1
            yield cast(Pixels, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)), fps, seconds
        if count == 0:
            raise InputError(f"{name} gave no frames. {fix}")
        if isinstance(source, int):
            raise InputError(f"{name} stopped after {count} frames. {fix}")
        _check_whole(source, capture, count)
    finally:
        capture.release()


def _check_whole(path: Path, capture: cv2.VideoCapture, count: int) -> None:
    """Raise unless the `count` frames that were read are all that the video should have.

    Falling short of the header's count proves nothing: trimming without re-encoding leaves hidden
    frames in it, and some containers estimate it from a sound track that may be longer.
    """
    if not path.is_file():  # A pipe can't be read again.
        return
    size, missing = path.stat().st_size, capture.get(cv2.CAP_PROP_FRAME_COUNT) > count
    with path.open("rb") as file:
        file.seek(max(size - 4096, 0))
        unwritten = not any(file.read())  # A download reserves its space with zeros.
    if size < declared_size(path) or (missing and unwritten):
        raise InputError(f"{path} is cut short after {count} frames. Copy it again.")
    if missing and any(capture.grab() for _ in range(_LONGEST_DAMAGE)):
        raise InputError(f"{path} is damaged after {count} frames. Copy it again.")


def count_frames(path: Path) -> int:
    """The number of frames that the header lists, which may be an estimate; 0 if it lists none."""
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
    capture.release()
    return count


class Append(Protocol):
    def __call__(self, frame: Pixels, seconds: float | None = None) -> None:
        """Add an RGB frame, to be shown at `seconds`, or else one period after the last."""


@contextmanager
def write_video(path: Path, size: tuple[int, int], fps: float) -> Iterator[Append]:
    """Yield a function that appends frames of `size` to an atomically written MP4."""
    height, width = (side + side % 2 for side in size)  # The codecs need even sides.
    period, last = round(TICKS_PER_SECOND / fps), None

    def append(frame: Pixels, seconds: float | None = None) -> None:
        nonlocal last
        if last is None:
            last = 0
        elif seconds is None:
            last += period
        else:
            last = max(round(seconds * TICKS_PER_SECOND), last + 1)
        even = cv2.copyMakeBorder(frame, 0, size[0] % 2, 0, size[1] % 2, cv2.BORDER_REPLICATE)
        encode(cast(Pixels, even), last)

    encoder = _h264 if find_spec("av") else _vp9
    with atomic_path(path) as partial, encoder(partial.absolute(), height, width, period) as encode:
        yield append


@contextmanager
def _h264(
    path: Path, height: int, width: int, period: int
) -> Iterator[Callable[[Pixels, int], None]]:
    import av

    tick = Fraction(1, TICKS_PER_SECOND)

    def mux(frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = period  # It counts for the last frame alone.
            file.mux(packet)

    def encode(pixels: Pixels, ticks: int) -> None:
        frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
        frame.pts, frame.time_base = ticks, tick
        mux(frame)

    try:
        with av.open(str(path), "w", "mp4", options={"movflags": "+faststart"}) as file:
            # With B-frames, the file's length comes out wrong when the rate varies.
            options = {"preset": "veryfast", "crf": "20", "bf": "0"}
            stream = file.add_stream("h264", 1 / (period * tick), options)
            stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
            codec = stream.codec_context
            codec.time_base, codec.colorspace, codec.color_range = tick, _BT_601, _LIMITED_RANGE
            yield encode
            mux(None)
    except av.FFmpegError as error:
        raise OSError(f"a {width}×{height} video failed there ({error.strerror})") from error


@contextmanager
def _vp9(
    path: Path, height: int, width: int, period: int
) -> Iterator[Callable[[Pixels, int], None]]:
    """Of the codecs that browsers play in an MP4, this is the one that OpenCV's wheels encode."""
    _mention_faster_encoder()
    times: list[int] = []

    def encode(pixels: Pixels, ticks: int) -> None:
        times.append(ticks)
        writer.write(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))

    codec, fps = cv2.VideoWriter.fourcc(*"vp09"), TICKS_PER_SECOND / period
    writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, fps, (width, height))
    try:
        if not writer.isOpened():
            raise OSError(f"OpenCV can't start a {width}×{height} video there")
        yield encode
    finally:
        writer.release()
    if count_frames(path) < len(times):  # OpenCV raises nothing on a full disk.
        raise OSError("not every frame reached the disk")
    set_durations(path, [*np.diff(times).tolist(), period])


@functools.cache
def _mention_faster_encoder() -> None:
    logging.getLogger("rcnn_deploy").warning(
        "Video is encoded much faster with the 'video' extra. %s", install_hint("video")
    )
