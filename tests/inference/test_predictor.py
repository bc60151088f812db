import os
import pickle
import subprocess
import sys
import threading
from itertools import count, islice

import numpy as np
import pytest
from PIL import Image

from rcnn_deploy import InputError, Predictor, save_image
from tests.inference import toy_model
from tests.inference.footage import Camera, moving_square, write_clip
from tests.inference.toy_model import scene

BUSY = scene(blue=(30, 3, 60, 40))
BLANK = scene(red=None)


def lefts(results):
    return [found.xyxy[0, 0] for found in results]


def test_every_kind_of_image_gives_the_same_objects(predictor, tmp_path):
    path = tmp_path / "busy.png"
    save_image(path, BUSY)
    found = predictor(BUSY)
    assert found.xyxy.tolist() == [[4, 6, 24, 30], [30, 3, 60, 40]]
    assert found.class_name.tolist() == ["red", "blue"]
    for source in (path, str(path), path.read_bytes(), Image.fromarray(BUSY)):
        assert predictor(source) == found
        assert list(predictor.stream(source)) == [found]
    assert predictor(path).source == str(path)


def test_busy_blank_busy(predictor):
    first, blank, third = (predictor(image) for image in (BUSY, BLANK, BUSY))
    assert (blank.xyxy.shape, blank.mask.shape) == ((0, 4), (0, 48, 64))
    assert len(first) == 2
    assert first == third


def test_the_threshold_can_be_set_for_the_predictor_or_a_call(toy):
    strict = Predictor(toy, score_threshold=0.9)
    assert [len(strict(BUSY)), len(next(strict.stream(BUSY)))] == [1, 1]
    assert len(strict(BUSY, score_threshold=0)) == 3
    for bad in (50, float("nan"), "0.5"):
        with pytest.raises(InputError, match="from 0 to 1"):
            Predictor(toy, score_threshold=bad)


def test_neighbours_of_one_size_share_a_batch_and_keep_their_order(predictor, batches):
    images = [BUSY, BLANK, scene(), BUSY, scene(50, 70), BLANK, BUSY]
    singly = [predictor(image) for image in images]
    sizes = batches(predictor)
    assert list(predictor.stream(images, batch_size=3)) == singly
    assert sizes == [3, 1, 1, 2]
    assert list(predictor.stream(np.stack(images[:3]))) == singly[:3]


@pytest.mark.parametrize("images", [1, 2, 3, 4, 7])
def test_a_fixed_shape_file_takes_any_number_of_images(predictor, images):
    fixed = Predictor(toy_model.build((3, 48, 64)).SerializeToString())
    squares = [moving_square(index) for index in range(images)]
    assert fixed.session.fixed_shape == (3, 48, 64)
    assert list(fixed.stream(squares)) == [predictor(square) for square in squares]
    assert fixed(BUSY) == predictor(BUSY)
    with pytest.raises(InputError, match=r"--fixed-shape for images 64 wide and 48 high.*70 wide"):
        fixed(scene(50, 70))


def test_stream_is_lazy_and_decodes_while_the_model_runs(predictor, monkeypatch):
    readers, second_read, run = [], threading.Event(), predictor.session.run

    def endless():
        for index in count():
            readers.append(threading.current_thread())
            if index == 1:
                second_read.set()
            yield moving_square(index)

    def run_after_the_next_read(*given):
        assert second_read.wait(30)
        return run(*given)

    monkeypatch.setattr(predictor.session, "run", run_after_the_next_read)
    before = set(threading.enumerate())
    stream = predictor.stream(endless())
    assert not readers
    assert lefts(islice(stream, 3)) == [0, 2, 4]
    assert readers == [threading.current_thread()] * 4
    stream.close()
    assert set(threading.enumerate()) <= before


def test_a_buffer_that_the_caller_refills_is_safe(predictor):
    def refilled():
        buffer = np.empty_like(BUSY)
        for index in range(4):
            buffer[:] = moving_square(index)
            yield buffer

    assert lefts(predictor.stream(refilled(), batch_size=4)) == [0, 2, 4, 6]


def test_a_bad_source_raises_in_its_turn_or_goes_to_on_error(predictor):
    sources = [*map(moving_square, range(3)), b"junk", "absent.jpg", moving_square(5)]
    stream = predictor.stream(sources, batch_size=2)
    assert lefts(islice(stream, 3)) == [0, 2, 4]
    with pytest.raises(InputError, match="damaged"):
        next(stream)
    errors = []
    assert lefts(predictor.stream(sources, on_error=errors.append)) == [0, 2, 4, 10]
    assert len(errors) == 2


def test_folders_globs_and_videos(predictor, tmp_path):
    for index, name in enumerate(["a[1].png", "b.PNG", "c/d.png", "._b.png"]):
        save_image(tmp_path / name, moving_square(index))
    clip = write_clip(tmp_path / "c" / "e.mp4", 3)
    found = list(predictor.stream(tmp_path))
    assert lefts(found) == [0, 2, 4, 0, 2, 4]
    assert [(one.source, one.frame) for one in found[2:5]] == [
        (str(tmp_path / "c" / "d.png"), None),
        (str(clip), 0),
        (str(clip), 1),
    ]
    assert lefts(predictor.stream(f"{tmp_path}/**/*.png")) == [0, 4]
    assert lefts(predictor.stream([tmp_path / "a[1].png", clip], max_frames=2)) == [0, 0, 2]
    for source, cause in (
        (f"{tmp_path}/*.bmp", "No image or video"),
        ("rtsp://127.0.0.1/a", "URL"),
    ):
        with pytest.raises(InputError, match=cause):
            list(predictor.stream(source))


@pytest.mark.parametrize("source", [0, "0", "camera:0"])
def test_a_camera_is_not_read_ahead_and_is_released(predictor, monkeypatch, source):
    camera = Camera(monkeypatch)
    stream = predictor.stream(source, batch_size=8)
    assert lefts(islice(stream, 3)) == [0, 2, 4]
    assert (camera.reads, camera.released) == (3, False)
    stream.close()
    assert camera.released


def test_a_pickle_carries_the_model_and_the_settings(tmp_path):
    path = toy_model.write(tmp_path / "toy.onnx")
    original = Predictor(path, threads=1, score_threshold=0.9)
    pickled = pickle.dumps(original)
    toy_model.write(path, class_names=("other", "class", "names"))
    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    assert copy(BUSY) == original(BUSY)
    assert copy(BUSY).class_name.tolist() == ["red"]
    with pytest.raises(InputError, match="changed or gone"):
        pickle.dumps(original)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
@pytest.mark.parametrize("use", ["pass", "assert predictor(image) == found"])
def test_a_forked_process_predicts_and_exits(toy, use):
    script = f"""
import os, signal, sys
import numpy as np
from rcnn_deploy import Predictor
predictor, image = Predictor({str(toy)!r}, "cpu", threads=4), np.full((9, 9, 3), 255, np.uint8)
found = predictor(image)
if os.fork() == 0:
    signal.alarm(30)
    {use}
    sys.exit(7)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 7


def test_importing_is_silent_and_light_and_predicting_needs_no_tensorflow(toy):
    script = f"""
import logging, os, signal, sys, threading
def state():
    return dict(os.environ), logging.root.handlers[:], signal.getsignal(2), threading.enumerate()
before = state()
import rcnn_deploy
assert "numpy" not in sys.modules
from rcnn_deploy import Predictor
assert state() == before
assert not {{"onnxruntime", "cv2", "rich", "typer"}} & set(sys.modules)
import numpy as np
assert Predictor({str(toy)!r}, "cpu")(np.full((9, 9, 3), 255, np.uint8)).mask.any()
assert not {{"tensorflow", "keras", "onnx"}} & set(sys.modules)
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("ORT_")}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, env=environment)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
