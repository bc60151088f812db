"""Frames written as H.264 in an MP4, which browsers play, each at its own time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from rcnn_deploy.core.errors import require_extra
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.images import Pixels

_TICK = Fraction(1, 90_000)  # MPEG's clock, of which the common frame rates take whole numbers
_BT_601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for how it turns RGB into YUV by default
# With B-frames, the file's length comes out wrong when the rate varies.
_X264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_INDEX_FIRST = {"movflags": "+faststart"}  # A browser can then play it while it downloads.


@contextmanager
def write_video(path: Path, size: tuple[int, int], fps: float) -> Iterator[Callable[..., None]]:
    """Yield `append(frame, seconds)`. A frame without a time comes one period after the last."""
    require_extra("cpu", "Writing a video", "av")
    import av

    height, width = (side + side % 2 for side in size)  # 4:2:0 needs even sides.
    period, last = round(1 / _TICK / fps), -1

    def append(pixels: Pixels, seconds: float | None = None) -> None:
        nonlocal last
        ticks = last + period if seconds is None else round(seconds / _TICK)
        last = 0 if last < 0 else max(ticks, last + 1)
        even = np.pad(pixels, [(0, size[0] % 2), (0, size[1] % 2), (0, 0)], "edge")
        frame = av.VideoFrame.from_ndarray(even, "rgb24")
        frame.pts, frame.time_base = last, _TICK
        encode(frame)

    def encode(frame: av.VideoFrame | None) -> None:
        for packet in stream.encode(frame):
            packet.duration = period  # It counts for the last frame alone.
            file.mux(packet)

    with atomic_path(path) as partial:
        try:
            with av.open(str(partial.absolute()), "w", "mp4", options=_INDEX_FIRST) as file:
                stream = file.add_stream("h264", 1 / (period * _TICK), _X264_OPTIONS)
                stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
                codec = stream.codec_context
                codec.colorspace, codec.color_range = _BT_601, _LIMITED_RANGE
                codec.time_base = _TICK
                yield append
                encode(None)
        except av.FFmpegError as error:
            raise OSError(f"a {width}×{height} video failed there ({error.strerror})") from error
