import base64
import json
import re
import subprocess
import sys

import onnx
import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.training_photos import write_record
from rcnn_deploy.core.images import save_image
from rcnn_deploy.data.shapes import write_shapes
from tests.data.samples import photo_digest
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
    arguments = ["evaluate", "m.onnx", "data", "--json", "r.json", "--report", "r.html"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr
    report = json.loads((folder / "r.json").read_bytes())
    assert list(report["by_class"]) == ["blue", "red"]
    # A disc covers 58% of its box, which passes 2 of the 10 overlaps.
    assert (report["box_ap"], report["mask_ap"]) == pytest.approx((1, 0.2))
    assert b"box AP 100.0" in done.stdout
    assert b"[b]ox. Counting each as 0 would give box AP 66.7" in done.stderr
    assert "Where 80.0 points of mask AP are lost" in (folder / "r.html").read_text("utf-8")
    assert re.search(rb"poor outline +80.0 +0.0", done.stdout) and b"duplicate" not in done.stdout
    errors = report["errors"]
    assert errors["causes"]["missed"] == {"ap": 0, "ap50": 0, "mistakes": 1}
    assert (errors["counts"]["threshold"], errors["counts"]["recall"]) == (0.9, 0.5)
    assert report["best_threshold"] == 0.42 and b"--score-threshold 0.42" in done.stdout


@pytest.mark.parametrize(("masks", "options"), [(False, []), (True, ["--boxes-only"])])
def test_boxes_alone_are_scored_without_masks(cli, folder, masks, options):
    toy_model.write("m.onnx", masks=masks)
    outcome = cli("evaluate", "m.onnx", "data", "--json", "r.json", *options)
    report = json.loads((folder / "r.json").read_bytes())
    assert (report["box_ap"], report["mask_ap"]) == (pytest.approx(1), None)
    assert "No mask AP" in outcome.out


def test_a_report_among_the_data_can_be_written_again(cli):
    for _ in range(2):
        outputs = ["--json", "data/report.json", "--report", "data/report.html"]
        assert cli("evaluate", "m.onnx", "data", *outputs).status == 0


def test_a_page_of_the_users_is_not_replaced(cli, folder):
    (folder / "index.html").write_text("<!DOCTYPE html>mine")
    refused = cli("evaluate", "m.onnx", "data", "--report", "index.html")
    assert refused.status == 2 and "not an earlier report page" in refused.err
    assert (folder / "index.html").read_text() == "<!DOCTYPE html>mine"


def test_two_models_are_compared_under_names_that_tell_them_apart(cli, folder):
    (folder / "new").mkdir()
    toy_model.write("new/m.onnx", masks=False)
    done = cli("evaluate", "m.onnx", "data", "--against", "new/m.onnx", "--json", "r.json")
    comparison = json.loads((folder / "r.json").read_bytes())["comparison"]
    assert (comparison["kind"], comparison["other"]["name"]) == ("box", "new/m.onnx")
    assert [photo["found_alone"] for photo in comparison["photos"]] == [[0, 1]]
    assert re.search(r"recall, % +50.0 +100.0 +-50.0", done.out)


def test_a_doubtful_label_is_counted_and_named_by_its_file_and_id(cli, folder):
    labels = json.loads((folder / "data/labels.json").read_bytes())
    labels["annotations"][2] |= {"id": 4711, "category_id": 2}
    write_json(folder / "data/labels.json", labels)
    done = cli("evaluate", "m.onnx", "data", "--json", "r.json")
    assert "1 label to check: 1 may be drawn twice." in done.out
    [doubt] = json.loads((folder / "r.json").read_bytes())["errors"]["suspect_labels"]
    assert (doubt["label_id"], doubt["label_place"]) == (4711, "id 4711")
    assert (folder / "data/labels.json").samefile(doubt["label_file"])
    assert (folder / "data/a.png").samefile(doubt["photo"])


def test_a_browser_shows_the_page_and_asks_for_nothing(cli, folder, browser):
    toy_model.write("b.onnx", class_names=("<b>x</b>", "green", "blue"))
    cli("evaluate", "b.onnx", "data", "--class-map", "[b]ox=<b>x</b>", "--report", "r.html")
    address = (folder / "r.html").as_uri()
    browser.open(address)
    assert "<b>x</b>" in browser.run("document.querySelector('#classes').innerText")
    assert browser.run("document.querySelector('.picture use').getBBox().width") > 0
    assert [url for url in browser.requested if not url.startswith("data:")] == [address]
    assert not browser.errors


def test_tiles_find_what_one_pass_cannot(cli, folder):
    """The toy model reports one red box around everything red that it is shown."""
    boxes = [(8, 8, 24, 24), (360, 8, 376, 24)]
    save_image("wide/a.png", sum(toy_model.scene(64, 384, red=box) for box in boxes))
    rows = [f"0 {(x1 + 8) / 384} 0.25 {16 / 384} 0.25\n" for x1, *_ in boxes]
    (folder / "wide/a.txt").write_text("".join(rows))
    (folder / "wide/classes.txt").write_text("red\n")
    for tile, recall in [("off", "0.0%"), (64, "100.0%")]:
        assert f"recall {recall}" in cli("evaluate", "m.onnx", "wide", "--tile", tile).out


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
        (["m.onnx", "data", "--report", "data/labels.json"], "not an earlier report"),
        (["m.onnx", "data", "--report", "data/a.png"], "not an earlier report"),
        (["m.onnx", "data", "--report", "m.onnx"], "is also an input"),
        (["m.onnx", "data", "--report", "r.pdf"], "--report r.html"),
        (["m.onnx", "data", "--report", "r.html", "--json", "./r.html"], "its own file"),
        (["m.onnx", "data", "--max-ap-loss", "1"], "give --against"),
        (["m.onnx", "data", "--against", "m.onnx", "--max-ap-loss", "nan"], "can't be nan"),
        (["m.onnx", "data", "--against", "gone.onnx"], "Can't read the model"),
        (["m.keras", "data", "--tile", "big"], "auto, off"),
        (["m.keras", "data", "--device", "cdua"], "Did you mean cuda?"),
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


@pytest.mark.parametrize("place", ["beside the file", "in it, as released"])
def test_training_photos_are_left_out_under_any_name(cli, folder, place):
    model, digest = toy_model.build(), photo_digest(folder / "data/a.png")
    if place != "beside the file":
        model.metadata_props.add(key="rcnn_deploy.training_photos", value=f"{'0' * 16} {digest}")
    onnx.save(model, "m.onnx")
    if place == "beside the file":
        write_record(folder / "m.onnx", frozenset({digest}))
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
    # A comparison is fair only on photos that neither model trained on.
    toy_model.write("other.onnx")
    said = cli("evaluate", "other.onnx", "data", "--against", "m.onnx").out
    assert "Left out 2 of 3" in said and said.count("no record") == 1
    assert "other.onnx has no record" in said and "other.training-photos" in said


def test_a_record_of_another_model_or_a_damaged_one_is_not_used(cli, folder):
    write_record(folder / "m.onnx", frozenset({photo_digest(folder / "data/a.png")}))
    toy_model.write("m.onnx", score_threshold=0.8)
    record = folder / "m.training-photos"
    whole = record.read_bytes()
    for content, fault in [(whole, "another model"), (whole[:-9], "be read"), (b"[]", "be read")]:
        record.write_bytes(content)
        done = cli("evaluate", "m.onnx", "data")
        assert done.status == 0 and fault in done.err and "m.onnx has no record" in done.out
    assert "no record" not in cli("evaluate", "m.onnx", "data", "--split", "all").out


def test_a_model_without_training_photos_does_not_keep_an_earlier_ones_record(folder):
    write_record(folder / "m.onnx", frozenset())
    assert not (folder / "m.training-photos").exists()
    for digests in ({"f" * 16}, set()):
        write_record(folder / "m.onnx", frozenset(digests))
    assert "f" * 16 not in (folder / "m.training-photos").read_text()


def test_reaching_the_cap_is_said_once(cli, folder):
    assert "max_detections" not in cli("evaluate", "m.onnx", "data").err
    save_image("data/a.png", 255 - toy_model.scene())
    done = cli("evaluate", "m.onnx", "data", "--json", "r.json")
    assert done.err.count("--set max_detections") == 1
    assert "cap of 3 detections, counting scores from 0.05" in done.err
    assert json.loads((folder / "r.json").read_bytes())["truncated_images"] == 1


@pytest.mark.parametrize("pairs", [["red=rot, blue=blau"], ["red=rot", "--class-map", "blue=blau"]])
def test_class_names_can_be_mapped(cli, pairs):
    toy_model.write("m.onnx", class_names=("rot", "grün", "blau"))
    assert "--class-map blue=rot" in cli("evaluate", "m.onnx", "data").err
    assert "box AP 100.0" in cli("evaluate", "m.onnx", "data", "--class-map", *pairs).out


def test_a_photo_inside_its_label_file_is_named_after_that_file(cli, folder):
    photo = base64.b64encode((folder / "data/a.png").read_bytes()).decode()
    shape = {"label": "red", "shape_type": "rectangle", "points": [BLUE[:2], BLUE[2:]]}
    document = {"shapes": [shape] * 2, "imagePath": "..\\photos\\b.png", "imageData": photo}
    write_json(folder / "inside" / "a.json", document)
    assert cli("evaluate", "m.onnx", "inside", "--json", "s.json", "--report", "r.html").status == 0
    errors = json.loads((folder / "s.json").read_text())["errors"]
    for rows in (errors["worst_photos"], errors["suspect_labels"]):
        assert rows[0]["photo"].endswith("inside/a.json (b.png)")
    assert "<dd>a.json (b.png)</dd>" in (folder / "r.html").read_text()
