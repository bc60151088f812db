"""A short demo, and what takes a model that has really learnt: the gate and `tune`."""

import json

import pytest

from rcnn_deploy import Detections, Predictor, load_image
from rcnn_deploy.cli.app import main
from rcnn_deploy.core.images import save_image
from rcnn_deploy.exporting import exporter
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.network.checkpoint import load_checkpoint
from tests.inference.photos import assert_same_objects
from tests.networks import scene
from tests.runtimes import in_openvino


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    with pytest.raises(SystemExit) as stop:
        main(["demo", "--out", str(out), "--images", "300", "--epochs", "6"])
    assert stop.value.code == 0
    return out


@pytest.fixture(scope="module")
def graph(demo):
    return convert(load_checkpoint(demo / "run/best.keras"))


@pytest.fixture
def export(cli, demo, graph, tmp_path, monkeypatch):
    monkeypatch.setattr(exporter, "convert", lambda *_: graph.clone())

    def run(precision, images=demo / "data/unseen"):
        options = ["--precision", precision, "--images", images]
        return cli("export", demo / "run/best.keras", "-o", tmp_path / "m.onnx", *options)

    return run


def test_the_model_learns_and_its_export_scores_the_same(cli, demo, tmp_path):
    exported = json.loads((demo / "scores.json").read_text())
    assert exported["box_ap50"] > 0.6 and exported["mask_ap50"] > 0.6
    cli("evaluate", demo / "run/best.keras", demo / "data/unseen", "--json", tmp_path / "k.json")
    keras = json.loads((tmp_path / "k.json").read_text())
    for figure in ("box_ap", "mask_ap"):
        assert exported[figure] == pytest.approx(keras[figure], abs=0.001)
    assert len(list((demo / "predictions/annotated").glob("*.png"))) == 30
    assert cli("demo", "--out", demo).status == 2


@pytest.mark.parametrize(("precision", "target"), [("int8", "cpu"), ("fp16", "cuda")])
def test_the_agreement_is_printed_and_stored(cli, export, demo, tmp_path, precision, target):
    done = export(precision)
    assert done.status == 0 and "mask_iou" in done.out, done.err
    info = Predictor(tmp_path / "m.onnx", "cpu").session.info
    assert (info.precision, info.target, info.agreement["photos"]) == (precision, target, 15)
    files = [demo / "run/best.keras", tmp_path / "m.onnx"]
    assert cli("verify", *files).status == 2
    assert cli("verify", *files, "--images", demo / "data/val").status == 0


def test_the_gate_refuses_a_badly_calibrated_model(export, tmp_path, monkeypatch):
    real_calibrate = exporter.calibrate

    def calibrate_on_fog(graph, batches, *rest):
        return real_calibrate(graph, (120 + batch // 32 for batch in batches), *rest)

    monkeypatch.setattr(exporter, "calibrate", calibrate_on_fog)
    done = export("int8")
    assert done.status == 1 and "lost too much" in done.err
    assert not (tmp_path / "m.onnx").exists()


def test_the_gate_never_passes_on_photos_without_objects(export, tmp_path):
    for index in range(8):
        save_image(tmp_path / f"blank/{index}.png", scene(128, 128) // 64 + 100)
    done = export("int8", tmp_path / "blank")
    assert done.status == 2 and "finds 0 objects" in done.err


def test_tune_writes_a_model_a_plot_and_what_it_could_not_tell(cli, demo, tmp_path):
    model, report = tmp_path / "t.onnx", tmp_path / "t.json"
    options = ["--time-limit", 0.001, "--max-ap-loss", 0.5, "--json", report]
    done = cli("tune", demo / "run/best.keras", demo / "data/val", "-o", model, *options)
    assert done.status == 0 and "time limit" in done.err, done.err
    assert json.loads(report.read_text())["chosen"]["name"] == "original"
    assert (tmp_path / "t.tune.png").stat().st_size > 5000
    assert any("time limit" in note for note in Predictor(model, "cpu").session.info.notes)


def test_openvino_gives_the_predictors_objects(demo):
    predictor, run = (
        Predictor(demo / "model.onnx", "cpu"),
        in_openvino((demo / "model.onnx").read_bytes()),
    )
    for path in sorted((demo / "data/unseen").glob("*.png")):
        image = load_image(path)[:100]  # So that it is enlarged.
        found = Detections.from_outputs(run(image[None]), 0, predictor.spec, image.shape[:2])
        if (expected := predictor(image)).mask.any():
            assert_same_objects(found, expected)
        else:  # The strip may hold only slivers, whose masks are empty.
            assert len(found) == len(expected) and not found.mask.any()
