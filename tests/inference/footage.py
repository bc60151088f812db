"""A video, and a stand-in for a camera, in which a red square moves right 2 pixels a frame."""

from fractions import Fraction

import av
import cv2
import numpy as np

from tests.inference.toy_model import scene

UNEVEN = [0, 0.04, 0.08, 0.5, 0.52, 0.54, 2.0, 2.04]


def moving_square(index, size=(48, 64)):
    left = 2 * (index % 20)
    return scene(*size, red=(left, 8, left + 16, 32))


def write_clip(path, frames, size=(48, 64)):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(
        str(path.absolute()), cv2.VideoWriter.fourcc(*"mp4v"), 12.5, size[::-1]
    )
    for index in range(frames):
        writer.write(moving_square(index, size)[..., ::-1].copy())
    writer.release()
    return path


def record(path, times, codec="h264", sound=0, **options):
    """A video with frames at `times`, on a grid of 50 a second, and `sound` seconds of silence."""
    noise = np.random.default_rng(0).integers(0, 256, (len(times), 48, 64, 3), np.uint8)
    with av.open(str(path), "w", options=options) as file:
        stream = file.add_stream(codec, 50)
        stream.height, stream.width = 48, 64
        if sound:
            track = file.add_stream("aac", 8000, layout="mono")
            silence = np.zeros((1, 8000 * sound), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            samples.sample_rate, samples.pts = 8000, 0
            file.mux([*track.encode(samples), *track.encode()])
        for pixels, seconds in zip(noise, times, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = round(seconds * 50), Fraction(1, 50)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


class Camera:
    def __init__(self, monkeypatch, on_read=lambda count: None):
        self.reads, self.retrieved, self.released, self._on_read = 0, 0, False, on_read
        real = cv2.VideoCapture
        monkeypatch.setattr(
            cv2,
            "VideoCapture",
            lambda name, *api: self if isinstance(name, int) else real(name, *api),
        )

    def isOpened(self):
        return True

    def set(self, *_):
        return True

    def get(self, _):
        return 0

    def grab(self):
        self.reads += 1
        self._on_read(self.reads)
        return True

    def retrieve(self):
        self.retrieved += 1
        return True, moving_square(self.reads - 1)[..., ::-1].copy()

    def release(self):
        self.released = True
