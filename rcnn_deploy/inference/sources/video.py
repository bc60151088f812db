"""Video files and cameras as timed RGB frames."""

import time
from collections.abc import Generator
from pathlib import Path
from typing import cast

import cv2

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import Pixels, check_image_size
from rcnn_deploy.inference.sources.containers import declared_size

_DEFAULT_FPS = 30.0
_LONGEST_DAMAGE = 1000  # frames that are tried after one that fails to decode


def read_video(
    source: Path | int, every: int = 1
) -> Generator[tuple[int, Pixels, float, float], None, None]:
    """Yield the number, upright picture, frame rate and time of every `every`th frame.

    Times are seconds from the first frame, and always rise. A skipped frame is decoded, since
    later ones are built on it, but is not converted or copied.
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
        while capture.grab():
            live = isinstance(source, int)
            stamp = time.monotonic() if live else capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if count == 0:
                first = stamp
            else:  # A bare stream has no stamps, and joined recordings start theirs again.
                seconds = stamp - first if stamp - first > seconds else seconds + 1 / fps
            if count % every == 0:
                is_read, bgr = capture.retrieve()
                if not is_read:
                    break
                check_image_size(bgr.shape[0], bgr.shape[1], name)
                rgb = cast(Pixels, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB))
                yield count, rgb, fps, round(seconds, 6)
            count += 1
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
