"""A video, and a stand-in for a camera, in which a red square moves right 2 pixels a frame."""

import cv2

from tests.inference.toy_model import scene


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
