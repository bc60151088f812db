import json
from pathlib import Path

import onnx
import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.core.files.training_photos import read_record
from rcnn_deploy.core.images import save_image
from rcnn_deploy.exporting import exporter
from rcnn_deploy.network.checkpoint import save_checkpoint
from tests.inference import toy_model
from tests.networks import SMALL, random_network, scene
from tests.serving.triton_rules import loaded_by_triton

PHOTOS = frozenset({"0123456789abcdef", "fedcba9876543210"})


@pytest.fixture(scope="module")
def checkpoint(small_network, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "small.keras"
    network = small_network.with_spec(SMALL)
    network.training_photos = PHOTOS
    save_checkpoint(network, path)
    return path


def test_a_fixed_shape_boxes_only_file_exports_verifies_and_shows(cli, checkpoint, tmp_path):
    model, report = tmp_path / "new/m.onnx", tmp_path / "report.json"
    sets = ["--set", "max_detections=7", "--set", "masks=false", "--set", "rpn_levels=3,4"]
    options = ["--fixed-shape", "2x64x80", "--triton", tmp_path / "models"]
    done = cli("export", checkpoint, "-o", model, *options, *sets)
    assert done.status == 0, done.err
    version = tmp_path / "models/m/1"
    assert str(version) in done.out and loaded_by_triton(version).input[0].dims == [2, 64, 80, 3]
    assert (version / "model.onnx").read_bytes() == model.read_bytes()
    refused = cli("export", checkpoint, "-o", tmp_path / "m.onnx", *options)
    boxes_only = cli("export", checkpoint, "-o", tmp_path / "m.onnx", "--paste", *sets)
    assert "no masks to paste" in boxes_only.err
    assert "holds another model" in refused.err and not (tmp_path / "m.onnx").exists()
    graph = onnx.load(model).graph
    assert [side.dim_value for side in graph.input[0].type.tensor_type.shape.dim] == [2, 64, 80, 3]
    assert [output.name for output in graph.output] == [
        "boxes",
        "scores",
        "class_ids",
        "num_detections",
    ]
    found = Predictor(model, "cpu")(scene(64, 80))
    assert len(found) == 7 and found.mask is None

    checked = cli("verify", checkpoint, model, "--json", report)
    assert checked.status == 0 and "max_detections = 7" in checked.out
    assert json.loads(report.read_text())["passed"]
    assert cli("inspect", model, "--json", report).status == 0
    assert json.loads(report.read_text())["spec"]["rpn_levels"] == [3, 4]
    assert read_record(model) == PHOTOS
    for shipped in (model, *filter(Path.is_file, (tmp_path / "models").rglob("*"))):
        assert not any(digest.encode() in shipped.read_bytes() for digest in PHOTOS)
    for file in (model, checkpoint):
        assert cli("inspect", file, "--json", report).status == 0
        assert json.loads(report.read_text())["training_photos"] == 2


def test_verify_fails_on_other_weights_anchors_or_class_order(
    cli, checkpoint, small_onnx, tmp_path
):
    save_checkpoint(random_network(SMALL, seed=1), tmp_path / "other.keras")
    for arguments, cause in [
        ([tmp_path / "other.keras", small_onnx], "first at: pyramid"),
        ([checkpoint, small_onnx, "--set", "anchor_position=corner"], "first at: proposals"),
        # No proposal on these images comes from this anchor.
        ([checkpoint, small_onnx, "--set", "anchor_ratios=0.4,1,2"], "anchor_ratios"),
        ([checkpoint, small_onnx, "--set", "class_names=dog,cat"], "differ in class_names"),
    ]:
        done = cli("verify", *arguments)
        assert (done.status, cause in done.err) == (1, True)


@pytest.mark.parametrize("fault", ["operator", "weight"])
def test_a_wrong_conversion_writes_nothing(
    cli, checkpoint, small_graph, tmp_path, monkeypatch, fault
):
    wrong = small_graph.clone()
    relu = next(node for node in wrong.graph if node.op_type == "Relu")
    relu.op_type = "CropAndResize" if fault == "operator" else "Identity"
    monkeypatch.setattr(exporter, "convert", lambda *_: wrong)
    earlier = toy_model.write(tmp_path / "m.onnx").read_bytes()
    done = cli("export", checkpoint, "-o", tmp_path / "m.onnx")
    assert done.status == 1 and "Nothing was written" in done.err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--set", "max_detection=5"], "Did you mean max_detections"),
        (["--set", "box_width=5"], "weights fix it"),
        (["--fixed-shape", "640x480"], "BATCHxHEIGHTxWIDTH"),
        (["--precision", "int8"], "real photos"),
        (["--precision", "fp16", "--target", "cpu"], "--target cuda"),
        (["--images", "nowhere"], "nothing at"),
        (["--config", "coco"], "holds its own"),
        (["-o", "model.keras"], "must end in .onnx"),
    ],
)
def test_bad_options_are_named(cli, checkpoint, tmp_path, options, cause):
    done = cli("export", checkpoint, "-o", tmp_path / "m.onnx", *options)
    assert done.status == 2 and cause in done.err
    assert not list(tmp_path.iterdir())


def test_an_unreadable_photo_stops_the_export_before_it_starts(cli, checkpoint, tmp_path):
    save_image(tmp_path / "photos/good.png", scene(40, 40))
    (tmp_path / "photos/bad.jpg").write_text("no image")
    done = cli("export", checkpoint, "-o", tmp_path / "m.onnx", "--images", tmp_path / "photos")
    assert done.status == 2 and "bad.jpg" in done.err and "Converting" not in done.out


def test_inspect_shows_checkpoints(cli, checkpoint, shared):
    assert "cat,dog" in cli("inspect", checkpoint).out
    assert "resnet50" in cli("inspect", shared / "reference/person_balloon.h5").out
