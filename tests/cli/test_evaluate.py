import json
import subprocess
import sys

import onnx
import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.images import save_image
from rcnn_deploy.data.digests import photo_digest
from rcnn_deploy.data.shapes import write_shapes
from tests.inference import toy_model

RED, BLUE = (4, 6, 24, 30), (30, 10, 60, 40)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """The toy model finds both boxes exactly, but blue under its threshold, and masks as discs."""
    monkeypatch.chdir(tmp_path)
    toy_model.write("m.onnx", score_threshold=0.9)
    save_image("data/a.png", toy_model.scene(red=RED, blue=BLUE))
    annotations = [
        {"id": index, "image_id": 1, "category_id": index, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        | {"segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]]}
        for index, (x1, y1, x2, y2) in enumerate([BLUE, RED, RED], start=1)
    ]
    labels = {
        "images": [{"id": 1, "file_name": "a.png", "height": 48, "width": 64}],
        "categories": [{"id": i, "name": n} for i, n in enumerate(["blue", "red", "[b]ox"], 1)],
        "annotations": annotations,
    }
    write_json(tmp_path / "data" / "labels.json", labels)
    return tmp_path


def test_it_matches_by_name_at_a_low_threshold_with_no_package_of_the_train_extra(folder):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['onnx', 'tensorflow', 'matplotlib']))\n"
        "from rcnn_deploy.cli.app import main; main()"
    )
    arguments = ["evaluate", "m.onnx", "data", "--json", "r.json"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr
    report = json.loads((folder / "r.json").read_bytes())
    assert list(report["by_class"]) == ["blue", "red"]
    # A disc covers 58% of its box, which passes 2 of the 10 overlaps.
    assert (report["box_ap"], report["mask_ap"]) == pytest.approx((1, 0.2))
    assert b"box AP 100.0" in done.stdout
    assert b"[b]ox. Counting each as 0 would give box AP 66.7" in done.stderr


@pytest.mark.parametrize(("masks", "options"), [(False, []), (True, ["--boxes-only"])])
def test_boxes_alone_are_scored_without_masks(cli, folder, masks, options):
    toy_model.write("m.onnx", masks=masks)
    outcome = cli("evaluate", "m.onnx", "data", "--json", "r.json", *options)
    report = json.loads((folder / "r.json").read_bytes())
    assert (report["box_ap"], report["mask_ap"]) == (pytest.approx(1), None)
    assert "No mask AP" in outcome.out


def test_a_report_among_the_data_can_be_written_again(cli):
    for _ in range(2):
        assert cli("evaluate", "m.onnx", "data", "--json", "data/report.json").status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.onnx", "data"], "Can't read the model"),
        (["m.onnx", "gone"], "gone"),
        (["m.onnx", "data", "--classes", "a"], "are for checkpoints"),
        (["m.onnx", "data", "--json", "data/labels.json"], "not an earlier report"),
        (["m.onnx", "data", "--class-map", "red"], "takes DATA=MODEL"),
        (["m.onnx", "data", "--class-map", "reed=red"], "Did you mean red?"),
        (["m.onnx", "data", "--class-map", "red=pink"], "model has no class 'pink'"),
        (["m.onnx", "data", "--class-map", "red=red,red=blue"], "twice"),
        (["m.keras", "data", "--device", "tensorrt"], "needs an exported file"),
    ],
)
def test_bad_input_is_refused_and_the_labels_are_kept(cli, folder, arguments, message):
    before = (folder / "data" / "labels.json").read_bytes()
    outcome = cli("evaluate", *arguments)
    assert outcome.status == 2 and message in outcome.err
    assert (folder / "data" / "labels.json").read_bytes() == before


def test_a_checkpoint_scores_as_its_export_does(cli, folder, small_network, small_onnx):
    from rcnn_deploy.network.checkpoint import save_checkpoint

    save_checkpoint(small_network, folder / "m.keras")
    # Every other detection becomes a label, which puts the AP between 0 and 1.
    write_shapes(folder / "shapes", 1, seed=0)
    labels = json.loads((folder / "shapes" / "annotations.json").read_bytes())
    found = Predictor(small_onnx, "cpu")(folder / "shapes" / labels["images"][0]["file_name"])
    kept = found[found.area > 0][1::2]
    labels["annotations"] = [each | {"id": i} for i, each in enumerate(kept.to_coco(1), start=1)]
    labels["categories"] = [{"id": i, "name": n} for i, n in enumerate(found.class_names, start=1)]
    write_json(folder / "shapes" / "annotations.json", labels)
    figures = []
    for model in ("m.keras", small_onnx):
        assert cli("evaluate", model, "shapes", "--device", "cpu", "--json", "r.json").status == 0
        report = json.loads((folder / "r.json").read_bytes())
        figures.append((report["box_ap"], report["mask_ap"]))
    assert 0 < figures[0][1] < 1
    assert figures[0] == pytest.approx(figures[1], abs=0.001)


def test_training_photos_are_left_out_under_any_name(cli, folder):
    model = toy_model.build()
    info = ModelInfo.from_metadata({p.key: p.value for p in model.metadata_props}, "toy")
    info = info.model_copy(update={"training_photos": {photo_digest(folder / "data/a.png")}})
    onnx.helper.set_model_props(model, info.to_metadata())
    onnx.save(model, "m.onnx")
    refused = cli("evaluate", "m.onnx", "data")
    assert refused.status == 2 and "none is left" in refused.err and "--split all" in refused.err

    labels = json.loads((folder / "data/labels.json").read_bytes())
    save_image("data/b.png", toy_model.scene(red=BLUE))
    save_image("data/copy.bmp", toy_model.scene(red=RED, blue=BLUE))
    for index, name in enumerate(["b.png", "copy.bmp"], start=2):
        labels["images"].append(labels["images"][0] | {"id": index, "file_name": name})
        labels["annotations"].append(
            labels["annotations"][1] | {"id": 9 + index, "image_id": index}
        )
    write_json(folder / "data/labels.json", labels)
    for options, images in [([], 1), (["--split", "all"], 3)]:
        done = cli("evaluate", "m.onnx", "data", "--json", "r.json", *options)
        report = json.loads((folder / "r.json").read_bytes())
        assert (report["images"], report["left_out"]) == (images, 3 - images)
        assert (report["box_ap"] > 0) == bool(options) == ("Left out 2 of 3" not in done.out)


def test_reaching_the_cap_is_said_once(cli, folder):
    assert "max_detections" not in cli("evaluate", "m.onnx", "data").err
    save_image("data/a.png", 255 - toy_model.scene())
    done = cli("evaluate", "m.onnx", "data", "--json", "r.json")
    assert done.err.count("--set max_detections") == 1 and "cap of 3" in done.err
    assert json.loads((folder / "r.json").read_bytes())["truncated_images"] == 1


@pytest.mark.parametrize("pairs", [["red=rot, blue=blau"], ["red=rot", "--class-map", "blue=blau"]])
def test_class_names_can_be_mapped(cli, pairs):
    toy_model.write("m.onnx", class_names=("rot", "grün", "blau"))
    assert "--class-map blue=rot" in cli("evaluate", "m.onnx", "data").err
    assert "box AP 100.0" in cli("evaluate", "m.onnx", "data", "--class-map", *pairs).out
