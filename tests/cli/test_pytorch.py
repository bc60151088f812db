"""The checkpoints of torchvision, Detectron2 and MMDetection, through the commands."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.frameworks.seeds import load_variant
from rcnn_deploy import Predictor
from rcnn_deploy.core import reports
from rcnn_deploy.core.images import save_image
from rcnn_deploy.data.shapes import write_shapes
from tests.checkpoints.torch_writer import save, save_zoo_pickle, state_dict
from tests.checkpoints.variants import save_variant, with_coco_ids
from tests.conftest import ROOT
from tests.networks import scene

SMALL = ["short_side=96", "long_side=128", "proposals=20", "max_detections=5"]
SETS = [f"--set={each}" for each in (*SMALL, "score_threshold=0.001")]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def coco():
    """A file, which wins over the ready model of its name."""
    state = with_coco_ids(load_variant("torchvision/resnet18").state)
    save(state_dict(state), Path("coco"))


def test_some_of_cocos_classes_export_verify_and_score_under_its_ids(cli, coco):
    done = cli("export", "coco", "-o", "m.onnx", "--keep", "toothbrush,stop sign", *SETS)
    assert done.status == 0 and "assumed" in done.out, done.err
    assert Predictor("m.onnx", "cpu").class_names == ("stop sign", "toothbrush")
    checked = cli("verify", "coco", "m.onnx")
    assert checked.status == 0, checked.err

    save_image(Path("a.png"), scene(96, 128))
    categories = [{"id": 13, "name": "stop sign"}, {"id": 90, "name": "toothbrush"}]
    images = [{"id": 7, "file_name": "a.png"}]
    Path("ids.json").write_text(json.dumps({"images": images, "categories": categories}))
    assert cli("predict", "m.onnx", "a.png", "--coco-ids", "ids.json", "--out", "p").status == 0
    results = json.loads(Path("p/coco_results.json").read_text())
    assert results and {each["category_id"] for each in results} <= {13, 90}


def test_cocos_classes_are_fine_tuned_to_others(cli, coco):
    write_shapes(Path("data"), 4, seed=0)
    Path("s.toml").write_text("\n".join(["[model]", *SMALL]))
    options = ["--from", "coco", "--epochs", 1, "--settings", "s.toml"]
    done = cli("train", "data", "--val", "data", "--out", "run", *options)
    assert done.status == 0, done.err
    assert cli("inspect", "run/last.keras", "--json", "r.json").status == 0
    spec = json.loads(Path("r.json").read_text())["spec"]
    assert len(spec["class_names"]) == 3 and spec["hidden_classes"] == 0


def test_inspect_needs_no_tensorflow(tmp_path):
    path, config = save_variant("detectron2/resnext101", tmp_path)
    code = (
        "import sys, rcnn_deploy as r; sys.modules['tensorflow'] = None\n"
        "for config in (None, sys.argv[2]): r.inspect(sys.argv[1], config=config, json=sys.argv[3])"
    )
    subprocess.run([sys.executable, "-c", code, path, config, tmp_path / "r"], cwd=ROOT, check=True)
    facts = json.loads(Path("r").read_text())
    assert (facts["format"], facts["backbone"]) == ("detectron2", "resnext101")
    assert facts["spec"]["short_side"] == 470


def test_an_mmdetection_checkpoint_is_inspected_with_no_options(cli):
    done = cli("inspect", load_variant("mmdetection/faster_r18_saved").saved, "--json", "r.json")
    facts = json.loads(Path("r.json").read_text())
    assert done.status == 0 and (facts["format"], facts["backbone"]) == ("mmdetection", "resnet18")
    assert facts["spec"]["class_names"] == ["cat", "dog", "traffic light"]


def test_predict_and_bench_send_a_checkpoint_to_export(cli):
    state = load_variant("detectron2/faster_r50").state
    save(state_dict(state), Path("old.pth"), legacy=True)
    save_zoo_pickle(state, Path("zoo.pkl"))
    for name in ("old.pth", "zoo.pkl", "coco"):
        for done in (cli("predict", name, "a.png"), cli("bench", name)):
            assert done.status == 2 and f"rcnn-deploy export {name} -o" in done.err


def test_a_folder_called_coco_is_a_dataset_to_inspect(cli):
    write_shapes(Path("coco"), 2, seed=0)
    assert "2 images" in cli("inspect", "coco").out


def test_a_lightning_checkpoint_is_shown_with_where_its_settings_were(cli, monkeypatch):
    monkeypatch.setattr(reports.out, "width", 200)  # So that no cell wraps.
    state = state_dict(load_variant("torchvision/resnet18").state, "maskrcnn.")
    save({"state_dict": state, "hyper_parameters": {"min_size": 470}}, Path("last.ckpt"))
    done = cli("inspect", "last.ckpt", "--json", "r.json")
    assert done.status == 0 and "checkpoint: hyper_parameters/min_size" in done.out
    assert json.loads(Path("r.json").read_text())["spec"]["short_side"] == 470
