import sys

import numpy as np
import onnx
import psutil
import pytest

from benchmarks.harness.photos import Photo, mosaics
from benchmarks.harness.processes import Child, Worker, take_turns
from benchmarks.harness.systems import SYSTEMS, Files
from benchmarks.speed import compare as compare_speed
from benchmarks.speed.compare import check_work, choose_systems
from benchmarks.speed.gpu import bundle, checks
from rcnn_deploy import Predictor
from rcnn_deploy.core.errors import CheckFailedError, InputError, SetupError
from tests.inference import toy_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the comparisons are for Linux")

BOX = [4, 6, 24, 30]
PHOTO = Photo(toy_model.scene(red=BOX), np.array([BOX]))


def test_a_worker_is_checked_timed_and_gone_afterwards(tmp_path):
    files = Files(tmp_path, {"toy": toy_model.write(tmp_path / "toy.onnx")}, {})
    before = psutil.Process().children()
    rows = compare_speed.measure(choose_systems("toy", "own", ["toy"]), files, [PHOTO], "own", 3)
    assert (rows["toy"]["objects_per_image"], rows["toy"]["labelled_objects_found"]) == (1, 1)
    assert len(rows["toy"]["each_round_ms"]) == 3
    assert str(tmp_path) not in str(rows)
    assert psutil.Process().children() == before


@pytest.mark.parametrize(
    ("name", "boxes", "areas"),
    [
        ("matterport", [], []),
        ("matterport", [[40, 30, 60, 45]], [100]),
        ("matterport", [BOX], [0]),
        ("torchvision-onnx", [BOX], [100]),
    ],
)
def test_a_system_that_skips_work_is_not_timed(name, boxes, areas):
    with pytest.raises(CheckFailedError, match=name):
        check_work(name, SYSTEMS[name], [{"boxes": boxes, "mask_areas": areas}], [PHOTO], 2)


def test_a_file_of_another_size_cannot_stand_for_an_export(tmp_path):
    files = Files(tmp_path, {"fp32": toy_model.write(tmp_path / "toy.onnx")}, {})
    with pytest.raises(InputError, match="can't stand for fp32"):
        files.settings(SYSTEMS["fp32"], {"short_side": 800, "long_side": 1024})


def test_a_bundle_holds_weights_once_and_gives_the_files_back(cuda_file, tmp_path):
    weights, files = {}, {name: cuda_file("small", name) for name in bundle.PRECISIONS}
    counts = []
    for precision, content in files.items():
        model = onnx.load_model_from_string(content)
        bundle.take_weights(model, weights)
        (tmp_path / f"own.{precision}.onnx").write_bytes(model.SerializeToString())
        counts.append(len(weights))
    np.savez(tmp_path / "weights.npz", **weights)
    assert counts[0] == counts[1] > 5
    assert {name: bundle.read_model(tmp_path, "own", name) for name in files} == files


@pytest.mark.parametrize(
    "spoilt", [None, "boxes", "scores", "masks", "class_ids", "num_detections"]
)
def test_the_gpu_comparison_notices_each_kind_of_difference(spoilt):
    predictor = Predictor(toy_model.build().SerializeToString(), "cpu")
    keras = predictor.session.run(PHOTO.pixels[None]) | {"images": PHOTO.pixels[None]}
    if spoilt:
        keras[spoilt] += 1
    assert all(check.holds for check in checks.parity(predictor, [keras])) == (spoilt is None)
    assert not all(check.holds for check in checks.placement(predictor))


def test_a_mosaics_boxes_move_with_its_pixels():
    [mosaic] = mosaics([PHOTO] * 7)
    inside = np.zeros((768, 1024), bool)
    for x1, y1, x2, y2 in mosaic.boxes.round().astype(int):
        inside[y1:y2, x1:x2] = True
    red = mosaic.pixels[..., 0] > 127
    assert (red & inside).sum() / (red | inside).sum() > 0.98


def test_children_run_only_in_their_turns(tmp_path):
    # The first can end only after the second has run, which needs the first to be interrupted.
    flag = tmp_path / "flag"
    waits = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.01; done', flag]
    with (
        Child(waits, tmp_path / "a.log") as a,
        Child(["sleep", "1000"], tmp_path / "c.log") as idle,
    ):
        with Child(["sh", "-c", 'sleep 0.1; touch "$0"', flag], tmp_path / "b.log") as b:
            assert list(take_turns({"a": a, "b": b}, 0.05)) == ["a", "b"]
        assert flag.exists()
        assert psutil.Process(idle.process.pid).status() == psutil.STATUS_STOPPED


def test_a_dead_worker_is_reported_with_its_last_words(tmp_path):
    worker = Worker(sys.executable, "no_such_module", tmp_path / "peer.log")
    with worker, pytest.raises(SetupError, match=r"(?s)peer ended with status 1.*no_such_module"):
        worker.ask("load", {})
