"""Video files and cameras, through OpenCV, as RGB frames."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

import cv2

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files import atomic_path
from rcnn_deploy.core.images import Pixels, check_image_size

_DEFAULT_FPS = 30.0
# A header's length is an estimate in some containers, so only a clear shortfall is reported.
_LEAST_SHARE_READ = 0.9


def read_video(source: Path | int) -> Generator[tuple[Pixels, float], None, None]:
    """Yield each upright frame of a file or a camera, with the frame rate."""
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
        promised = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        count, reached = 0, 0.0
        while (read := capture.read())[0]:
            check_image_size(read[1].shape[0], read[1].shape[1], name)
            count += 1
            reached = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000 * fps + 1
            yield cast(Pixels, cv2.cvtColor(read[1], cv2.COLOR_BGR2RGB)), fps
        if count == 0:
            raise InputError(f"{name} gave no frames. {fix}")
        if isinstance(source, int):
            raise InputError(f"{name} stopped after {count} frames. {fix}")
        if max(count, reached) + 1 < _LEAST_SHARE_READ * promised:
            raise InputError(
                f"{name} ends after {count} of the {promised} frames that its header lists. "
                "It may be cut short; copy it again."
            )
    finally:
        capture.release()


def count_frames(path: Path) -> int:
    """The number of frames that the header lists; 0 if it lists none."""
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    count = max(int(capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
    capture.release()
    return count


@contextmanager
def write_video(
    path: Path, size: tuple[int, int], fps: float
) -> Iterator[Callable[[Pixels], None]]:
    """Yield a function that appends an RGB frame of `size` to an atomically written MP4."""
    # The codec needs even sides, and OpenCV would cut a row off to get them.
    height, width = (side + side % 2 for side in size)
    written = 0

    def append(frame: Pixels) -> None:
        nonlocal written
        even = cv2.copyMakeBorder(frame, 0, size[0] % 2, 0, size[1] % 2, cv2.BORDER_REPLICATE)
        writer.write(cv2.cvtColor(even, cv2.COLOR_RGB2BGR))
        written += 1

    with atomic_path(path) as partial:
        codec = cv2.VideoWriter.fourcc(*"mp4v")
        writer = cv2.VideoWriter(str(partial.absolute()), codec, fps, (width, height))
        try:
            if not writer.isOpened():
                raise OSError(f"OpenCV can't start a {width}×{height} video there")
            yield append
        finally:
            writer.release()
        # OpenCV raises nothing on a full disk. An interrupt may fall between write and count.
        if count_frames(partial) < written:
            raise OSError("not every frame reached the disk")
