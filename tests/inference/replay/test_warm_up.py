"""In a program that embeds `Predictor`, a capture is made only when that program says so."""

import pickle

import numpy as np
import pytest

from rcnn_deploy import InputError, Predictor, save_image
from rcnn_deploy.inference.replay import demand, replayer
from rcnn_deploy.inference.replay.parts import Capacity
from tests.networks import scene


def test_no_picture_starts_a_capture(machine, cuda_file, caplog):
    predictor, images = Predictor(cuda_file("small")), [scene(90, 120, seed) for seed in range(16)]
    plain = [predictor(images[0]), *predictor.batch(images[1:4]), *predictor.stream(images[4:])]
    assert not machine.captures and predictor.session.replayer.share == 0
    (line,) = caplog.messages
    assert "predictor.warm_up([(height, width)])" in line

    predictor.warm_up(np.array([(90, 120), (180, 240)]))
    replayed = list(predictor.stream([*images, *[scene(120, 90)] * 16]))
    assert len(machine.captures) == 1 and predictor.session.replayer.share == 16 / 48
    for found, expected in zip(replayed, plain, strict=False):
        np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1e-3)


def test_a_file_with_one_canvas_is_captured_by_the_constructor(machine, cuda_file):
    predictor = Predictor(cuda_file("imported"))
    (capture,) = machine.captures
    predictor.warm_up([(90, 120)])
    predictor(scene(300, 70))
    assert list(machine.captures) == [capture] and predictor.session.replayer.share == 1


def test_a_program_may_allow_captures_at_any_time(machine, cuda_file):
    predictor = pickle.loads(pickle.dumps(Predictor(cuda_file("imported"), capture_any_time=True)))
    assert not machine.captures
    predictor(scene(90, 120))
    assert predictor.session.replayer.share == 1


def test_a_crowded_capture_grows_only_in_warm_up(machine, cuda_file, monkeypatch, caplog):
    monkeypatch.setattr(replayer, "FIRST_CAPACITY", Capacity(passes=24, masks=3))
    predictor, image = Predictor(cuda_file("small")), scene(90, 120)
    predictor.warm_up([(90, 120)])
    (capture,) = machine.captures
    assert [len(predictor(image)) for _ in range(10)] == [10] * 10
    assert list(machine.captures) == [capture] and "warm_up again" in caplog.text
    predictor.warm_up([(90, 120)])
    predictor(image)
    assert predictor.session.replayer.outcomes == {"crowded": 10, "replayed": 1}

    told = Predictor(cuda_file("small"))
    told.warm_up([(90, 120)], objects=500)
    assert len(told(image)) == 10 and told.session.replayer.share == 1


def test_of_too_many_sizes_the_commonest_are_captured(machine, cuda_file, monkeypatch, caplog):
    monkeypatch.setattr(demand, "MOST_CAPTURES", 1)
    predictor = Predictor(cuda_file("small"))
    predictor.warm_up([(90, 90)])
    predictor.warm_up([(90, 120), (120, 90), (240, 180)])
    predictor(scene(120, 90))
    assert len(machine.captures) == 1 and predictor.session.replayer.share == 1
    assert "need 2 captures, and there is space for 1" in caplog.text


def test_a_tiled_picture_is_warmed_up_by_its_own_size(machine, cuda_file):
    predictor = Predictor(cuda_file("small"), tile=96)
    predictor.warm_up([(150, 300)])
    predictor(scene(150, 300))
    assert predictor.session.replayer.share == 1


def test_a_cpu_runs_each_canvas_once(cuda_file, batches):
    predictor = Predictor(cuda_file("small"), "cpu")
    sizes = batches(predictor)
    predictor.warm_up([(90, 120), (180, 240), (120, 90)])
    assert sizes == [1, 1]


@pytest.mark.parametrize("sizes", [(720, 1280), [(720, 1280, 3)], [(0, 5)], "720x1280", None])
def test_wrong_sizes_are_named(predictor, sizes):
    with pytest.raises(InputError, match=r"list of \(height, width\)"):
        predictor.warm_up(sizes)


def test_predict_captures_as_it_goes_and_reports_its_share(machine, cuda_file, cli, tmp_path):
    (tmp_path / "m.onnx").write_bytes(cuda_file("small"))
    for number, size in enumerate([(90, 120), (93, 124), (96, 128), (120, 90)]):
        save_image(tmp_path / f"photos/{number}.png", scene(*size))
    options = ["--batch-size", 1, "--save", "jsonl", "--out", tmp_path / "out"]
    done = cli("predict", tmp_path / "m.onnx", tmp_path / "photos", *options)
    assert "on CUDA by replay" in done.out and "Replayed: 75% of them" in done.out
