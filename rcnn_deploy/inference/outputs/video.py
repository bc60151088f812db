"""Frames written as H.264 in an MP4, which browsers play, each at its own time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from fractions import Fraction
from pathlib import Path

import numpy as np

from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.files.growing import GrowingFile
from rcnn_deploy.core.images import Pixels

_TICK = Fraction(1, 90_000)  # MPEG's clock, of which the common frame rates take whole numbers
_BT_601, _LIMITED_RANGE = 6, 1  # FFmpeg's numbers for how it turns RGB into YUV by default
# With B-frames, the file's length comes out wrong when the rate varies.
_X264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_INDEX_FIRST = {"movflags": "+faststart"}  # A browser can then play it while it downloads.
# Fragments of a second, each handed over whole. Any number of them is a file that plays.
_IN_FRAGMENTS = {
    "movflags": "+delay_moov+default_base_moof",
    "frag_duration": "1000000",
    "flush_packets": "1",
}


@contextmanager
def write_video(path: Path, size: tuple[int, int], fps: float) -> Iterator[Callable[..., None]]:
    """Yield `append(frame, seconds)`. A frame without a time comes one period after the last.

    The file grows as the frames come, so a kill or a full disk costs only the last few.
    """
    require_extra("cpu", "Writing a video", "av")
    import av

    height, width = (side + side % 2 for side in size)  # 4:2:0 needs even sides.
    period, last = round(1 / _TICK / fps), -1
    pending = _Pending()
    file: GrowingFile | None = None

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
            container.mux(packet)
            save_fragments()

    def save_fragments() -> None:
        nonlocal file
        if fragments := pending.take():
            if file:
                file.append(fragments)
            else:
                file = GrowingFile.create(path, fragments)
                cleanup.callback(file.close)

    with ExitStack() as cleanup:
        try:
            with av.open(pending, "w", "mp4", options=_IN_FRAGMENTS) as container:
                stream = container.add_stream("h264", 1 / (period * _TICK), _X264_OPTIONS)
                stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
                codec = stream.codec_context
                codec.colorspace, codec.color_range = _BT_601, _LIMITED_RANGE
                codec.time_base = _TICK
                yield append
                encode(None)
        except av.FFmpegError as error:
            raise InputError(
                f"Can't write {path}: a {width}×{height} video failed there ({error.strerror})."
            ) from error
        save_fragments()
    with suppress(InputError, av.FFmpegError):  # With no room for a copy, the fragments stay.
        _add_index(path, period)


class _Pending:
    """What FFmpeg has written since it was last taken."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, content: bytes) -> int:
        self._parts.append(bytes(content))
        return len(content)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _add_index(path: Path, period: int) -> None:
    """Copy the fragments' frames into a plain MP4, in which every player can count and seek."""
    import av

    with (
        atomic_path(path) as partial,
        av.open(str(path.absolute())) as source,
        av.open(str(partial.absolute()), "w", "mp4", options=_INDEX_FIRST) as copy,
    ):
        # Unless `opaque`, PyAV opens an encoder, which can refuse a very low frame rate.
        stream = copy.add_stream_from_template(source.streams.video[0], opaque=True)
        for packet in source.demux():
            if packet.size:  # The last is an empty one that marks the end.
                packet.stream, packet.duration = stream, period
                copy.mux(packet)
