import resource
import struct
import sys
from types import SimpleNamespace

import av
import numpy as np
import pytest

from rcnn_deploy import InputError, SetupError
from rcnn_deploy.inference.outputs.video import write_video
from rcnn_deploy.inference.sources import video
from rcnn_deploy.inference.sources.frames import read_frames
from rcnn_deploy.inference.sources.paths import describe_left_out, expand
from rcnn_deploy.inference.sources.video import read_video
from tests.inference.footage import UNEVEN, Camera, moving_square, record, write_clip


def steady(count, first=0):
    return [index / 50 for index in range(first, first + count)]


def test_a_video_keeps_its_colours_rate_and_last_row(tmp_path):
    path, picture = tmp_path / "видео: 1.mp4", moving_square(0, (47, 63))
    with write_video(path, (47, 63), 12.5) as append:
        for _ in range(3):
            append(picture)
    frames = list(read_video(path))
    assert [(image.shape, fps) for _, image, fps, _ in frames] == [((48, 64, 3), 12.5)] * 3
    np.testing.assert_allclose(frames[0][1][20, 8], picture[20, 8], atol=8)


def test_a_copy_keeps_uneven_timing_in_a_form_that_browsers_play(tmp_path):
    frames = list(read_frames(record(tmp_path / "in.mp4", UNEVEN), lambda *size: None))
    assert [frame.time for frame in frames] == pytest.approx(UNEVEN)
    with write_video(tmp_path / "out.mp4", (48, 64), 25) as append:
        for frame in frames:
            append(frame.image, frame.time)
    with av.open(tmp_path / "out.mp4") as file:
        (stream,) = file.streams.video
        assert (stream.codec_context.name, stream.pix_fmt) == ("h264", "yuv420p")
        assert [frame.time for frame in file.decode(stream)] == pytest.approx(UNEVEN)
        assert file.duration / av.time_base == pytest.approx(2.08)
    content = (tmp_path / "out.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")


def test_skipping_frames_keeps_the_numbers_times_and_pixels_of_the_rest(tmp_path):
    path = record(tmp_path / "in.mp4", UNEVEN)
    whole = list(read_frames(path, lambda *size: None))
    taken = list(read_frames([path, moving_square(0)], lambda *size: None, every=3))
    assert [frame.index for frame in taken] == [0, 3, 6, None]
    assert [frame.time for frame in taken[:3]] == pytest.approx(UNEVEN[::3])
    np.testing.assert_array_equal([f.image for f in taken[:3]], [f.image for f in whole[::3]])
    for every in (0, 1.5):
        with pytest.raises(InputError, match="every is a whole number"):
            next(read_frames(path, lambda *size: None, every=every))


def test_skipped_frames_are_not_converted_or_counted_towards_the_limit(monkeypatch):
    camera = Camera(monkeypatch)
    frames = read_frames(0, lambda *size: None, max_frames=3, every=5)
    assert [frame.index for frame in frames] == [0, 5, 10]
    assert (camera.reads, camera.retrieved) == (11, 3)


def test_without_pyav_writing_a_video_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(SetupError, match=r"\[cpu\]"), write_video(tmp_path / "a.mp4", (8, 8), 9):
        pass


def test_a_camera_is_timed_by_the_clock(monkeypatch):
    Camera(monkeypatch)
    monkeypatch.setattr(video, "time", SimpleNamespace(monotonic=iter([70, 70.5, 73]).__next__))
    frames = read_frames(0, lambda *size: None, max_frames=3)
    assert [frame.time for frame in frames] == [0, 0.5, 3]


def test_a_phone_video_is_turned_upright(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", 2)
    content = bytearray(path.read_bytes())
    matrix = content.index(b"tkhd") + 44
    content[matrix : matrix + 20] = struct.pack(">5i", 0, 1 << 16, 0, -1 << 16, 0)
    path.write_bytes(content)
    assert next(read_video(path))[1].shape == (64, 48, 3)


def test_a_video_trimmed_without_re_encoding_is_whole(tmp_path):
    # Such a cut keeps the frames back to the last key frame, and hides them before time 0.
    path = record(tmp_path / "start.mp4", steady(50, first=-30))
    assert (video.count_frames(path), len(list(read_video(path)))) == (50, 20)

    path = record(tmp_path / "end.mov", steady(50))
    content = bytearray(path.read_bytes())
    struct.pack_into(">I", content, content.rindex(b"elst") + 12, 200)  # milliseconds to play
    path.write_bytes(content)
    assert len(list(read_video(path))) == 10


@pytest.mark.parametrize("suffix", [".mkv", ".flv", ".ts"])
def test_a_video_whose_sound_is_longer_is_whole(tmp_path, suffix):
    path = record(tmp_path / f"clip{suffix}", steady(20, first=50), sound=3)
    assert [seconds for *_, seconds in read_video(path)] == pytest.approx(steady(20))


@pytest.mark.parametrize("share", [0.5, 0.95])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".flv", ".wmv", ".mxf"])
def test_a_video_that_lost_its_end_is_reported(tmp_path, suffix, share):
    codec = {".wmv": "wmv2", ".mxf": "mpeg2video"}.get(suffix, "h264")
    path = record(tmp_path / f"clip{suffix}", steady(60), codec, movflags="+faststart")
    assert len(list(read_video(path))) == 60
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=r"cut short after \d+ frames"):
        list(read_video(path))


@pytest.mark.parametrize(("stop", "cause"), [(1, "cut short"), (0.6, "damaged")])
def test_a_video_with_a_blank_stretch_is_reported(tmp_path, stop, cause):
    path = record(tmp_path / "clip.mp4", steady(60), movflags="+faststart")
    content = np.fromfile(path, np.uint8)
    content[len(content) // 2 : int(len(content) * stop)] = 0
    content.tofile(path)
    with pytest.raises(InputError, match=f"{cause} after"):
        list(read_video(path))


def test_junk_is_no_video(tmp_path):
    (tmp_path / "junk.mp4").write_bytes(b"junk")
    with pytest.raises(InputError, match=r"junk.mp4 can't be opened"):
        list(read_video(tmp_path / "junk.mp4"))


def test_frames_that_do_not_reach_the_disk_leave_the_earlier_video(tmp_path):
    path = write_clip(tmp_path / "clip.mp4", 2)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    noise = np.random.default_rng(0).integers(0, 256, (9, 48, 64, 3), np.uint8)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(InputError, match="Can't write"), write_video(path, (48, 64), 9) as add:
            for frame in noise:
                add(frame)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


def test_a_folder_gives_every_container_and_counts_the_rest(tmp_path, caplog):
    codecs = {"a.3gp": "h264", "b.h264": "h264", "c.m2ts": "h264", "d.mxf": "mpeg2video"}
    for name, codec in (codecs | {"e.ts": "h264"}).items():
        record(tmp_path / name, steady(5), codec)
    (tmp_path / "labels.json").touch()
    frames = list(read_frames(tmp_path, lambda *size: None))
    assert [frame.index for frame in frames] == [0, 1, 2, 3, 4] * 5
    assert not caplog.text

    for name in ("app.ts", "x.CR2", "y.cr2"):
        (tmp_path / name).write_text("Good\n" * 300)
    left_out = []
    assert len(expand(tmp_path, left_out.extend)) == 5
    sentence = describe_left_out(left_out)
    assert "4 files" in sentence and "(2 .cr2, 1 .ts, 1 .json)" in sentence
    assert expand(tmp_path) and sentence in caplog.text
    with pytest.raises(InputError, match=r"No image or video .* \(1 .cr2\)"):
        expand(tmp_path / "*.cr2")
