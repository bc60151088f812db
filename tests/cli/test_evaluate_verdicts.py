"""What `evaluate` concludes, in the terminal, the JSON, the page and its exit status."""

import json
from pathlib import Path

import pytest

import rcnn_deploy
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.images import save_image
from tests.inference import toy_model

RED, BLUE = (4, 6, 24, 30), (30, 10, 60, 40)
OUTPUTS = ["--json", "r.json", "--report", "r.html"]


def write_data(*photos):
    """Each photo shows RED and BLUE, and has these names for them. None is no label."""
    for index, names in enumerate(photos):
        image = toy_model.scene(red=RED, blue=BLUE)
        image[image > 0] = 255  # So that the model is sure of both.
        save_image(f"data/{index}.png", image)
        shapes = [
            {"label": name, "shape_type": "rectangle", "points": [box[:2], box[2:]]}
            for name, box in zip(names, (RED, BLUE), strict=True)
            if name
        ]
        size = {"imageHeight": 48, "imageWidth": 64}
        write_json(
            Path(f"data/{index}.json"), {"imagePath": f"{index}.png", "shapes": shapes} | size
        )


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_model.write("good.onnx", score_threshold=0.5)
    toy_model.write("bad.onnx", score_threshold=0.5, class_names=("red", "blue", "green"))


def written():
    return json.loads(Path("r.json").read_bytes()), Path("r.html").read_text("utf-8")


def test_a_gain_is_a_gain_everywhere(cli):
    write_data(*[("red", "blue")] * 3)
    done = cli(
        "evaluate", "good.onnx", "data", "--against", "bad.onnx", "--max-ap-loss", 0, *OUTPUTS
    )
    report, page = written()
    said = "good.onnx is better than bad.onnx: box AP changes by +50.0 points"
    assert done.status == 0 and said in done.out and said in page and not report["failures"]
    assert report["comparison"]["change"] == {
        "ap": 0.5,
        "low": 0.5,
        "high": 0.5,
        "verdict": "better",
    }
    assert "<th>blue</th><td>100.0</td><td>0.0</td><td>+100.0</td>" in page


def test_a_loss_past_the_allowance_exits_with_1_after_its_reports(cli):
    write_data(*[("red", "blue")] * 3)
    command = ["evaluate", "bad.onnx", "data", "--against", "good.onnx"]
    done = cli(*command, "--max-ap-loss", 49, *OUTPUTS)
    report, page = written()
    assert done.status == 1 and done.err.count("loses 50.00 points") == 1
    assert "is worse than" in done.out and "loses 50.00" in page and report["failures"]
    assert cli(*command).status == cli(*command, "--max-ap-loss", 50).status == 0
    with pytest.raises(CheckFailedError, match="allows 1"):
        rcnn_deploy.evaluate("bad.onnx", "data", against="good.onnx", max_ap_loss=1)


def test_losing_the_masks_fails_unless_only_boxes_are_asked_for(cli):
    write_data(("red", "blue"))
    toy_model.write("boxes.onnx", score_threshold=0.5, masks=False)
    command = ["evaluate", "boxes.onnx", "data", "--against", "good.onnx", "--max-ap-loss", 1]
    assert (cli(*command).status, cli(*command, "--boxes-only").status) == (1, 0)


@pytest.mark.parametrize(
    ("photos", "doubt"),
    [
        ([("red", "blue"), ("red", "bleu")], "Misspelt?"),
        ([("red", "blue"), ("Red", "blue")], "Misspelt?"),
        ([("red", None), ("red", None)], "Never labelled?"),
    ],
)
def test_wrong_labels_are_doubted_and_cost_the_model_nothing(cli, photos, doubt):
    write_data(*photos)
    done = cli("evaluate", "good.onnx", "data", *OUTPUTS)
    report, page = written()
    assert doubt in done.err and f"<strong>{doubt}</strong>" in page
    assert "Nothing points to a mistake" not in page
    assert (report["box_ap"], report["errors"]["counts"]["false"]) == (1, 0)
