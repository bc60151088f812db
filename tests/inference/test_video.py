import struct

import cv2
import pytest

from rcnn_deploy import InputError
from rcnn_deploy.inference.video import read_video, write_video
from tests.inference.footage import moving_square, write_clip


def test_a_video_keeps_its_colours_rate_and_last_row(tmp_path):
    frames = list(read_video(write_clip(tmp_path / "видео: 1.mp4", 3, (47, 63))))
    assert [(image.shape, fps) for image, fps in frames] == [((48, 64, 3), 12.5)] * 3
    assert frames[0][0][20, 8].argmax() == 0


def test_a_phone_video_is_turned_upright(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", 2)
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(content)
    assert next(read_video(path))[0].shape == (64, 48, 3)


def test_a_damaged_or_shortened_video_is_reported(tmp_path):
    (tmp_path / "junk.mp4").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"junk.mp4 can't be opened"):
        list(read_video(tmp_path / "junk.mp4"))
    path = write_clip(tmp_path / "clip.avi", 200)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="of the 200 frames"):
        list(read_video(path))


def test_frames_that_do_not_reach_the_disk_leave_the_earlier_video(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "clip.mp4", 2)
    before = path.read_bytes()
    monkeypatch.setattr(cv2, "cvtColor", lambda frame, _: frame[:10])  # The writer skips these.
    with pytest.raises(InputError, match="Can't write"), write_video(path, (48, 64), 10) as append:
        append(moving_square(0))
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]
