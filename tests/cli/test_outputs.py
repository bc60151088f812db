"""What all commands share: no output costs the user a file, and none is read back as data."""

import json
from importlib.metadata import version
from pathlib import Path

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import find_images
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.jobs.inspect import draw_labels
from tests.inference import toy_model


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shapes(Path("data"), 2, seed=0)
    Path("data/classes.txt").write_text("circle\n")
    toy_model.write("m.onnx")


@pytest.mark.parametrize("target", ["data/annotations.json", "data/classes.txt"])
@pytest.mark.parametrize(
    "command",
    [
        "bench m.onnx",
        "doctor",
        "evaluate m.onnx data",
        "export k.keras -o new.onnx --images data",
        "inspect data",
        "inspect m.onnx",
        "tune k.keras data -o new.onnx",
        "verify k.keras m.onnx --images data",
    ],
)
def test_a_report_never_replaces_labels(cli, command, target):
    before = Path(target).read_bytes()
    outcome = cli(*command.split(), "--json", target)
    assert (outcome.status, outcome.out) == (2, "")
    assert "not an earlier report" in outcome.err
    assert Path(target).read_bytes() == before


def test_reports_replace_each_other_and_are_not_taken_for_labels(cli):
    for command in ("inspect data", "inspect m.onnx", "inspect data", "inspect data"):
        assert cli(*command.split(), "--json", "data/report.json").status == 0
    assert json.loads(Path("data/report.json").read_text())["images"] == 2


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("doctor --json", "r.json"),
        ("inspect m.onnx --json", "r.json"),
        ("evaluate m.onnx data --json", "r.json"),
        ("evaluate m.onnx data --report", "r.html"),
    ],
)
def test_a_rerun_replaces_its_report_unless_that_was_edited(cli, command, name):
    toy_model.write("m.onnx", class_names=load_dataset(Path("data")).class_names)
    for _ in range(2):
        cli(*command.split(), name)
    assert not Path("earlier-1").exists()
    Path(name).write_bytes(edited := Path(name).read_bytes() + b" ")
    assert f"kept as earlier-1/{name}" in cli(*command.split(), name).err
    assert Path("earlier-1", name).read_bytes() == edited != Path(name).read_bytes()


def test_previews_that_were_drawn_on_move_aside_and_are_still_no_photos():
    photos, dataset = find_images("data"), load_dataset(Path("data"))
    drawn = draw_labels(dataset, Path("data"), 2)
    for path in drawn:
        path.write_bytes(b"with an arrow")
    draw_labels(dataset, Path("data"), 2)
    assert {Path("data/earlier-1", path.name).read_bytes() for path in drawn} == {b"with an arrow"}
    assert find_images("data") == photos


@pytest.mark.parametrize("out", ["data", "data/images", "data/look"])
def test_previews_hide_themselves_and_not_their_folder(out):
    photos, dataset = find_images("data"), load_dataset(Path("data"))
    for _ in range(2):
        drawn = draw_labels(dataset, Path(out), 2)
    assert all(path.exists() for path in drawn)
    assert find_images("data") == photos


def test_inspect_can_draw_into_its_dataset_again_and_again(cli):
    photos = find_images("data")
    for _ in range(2):
        assert cli("inspect", "data", "--out", "data", "--preset", "tiny").status == 0
    assert Path("data/batch_001.jpg").exists()
    Path("data/batch_002.jpg").write_bytes(b"a photo")
    assert find_images("data") == sorted([*photos, Path("data/batch_002.jpg")])


def test_a_preview_never_replaces_a_photo(cli):
    Path("mine").mkdir()
    Path("mine/batch_002.jpg").write_bytes(b"a photo")
    assert "not an earlier preview" in cli("inspect", "data", "--out", "mine").err
    dataset = load_dataset(Path("data"))
    Path("mine", draw_labels(dataset, Path("look"), 1)[0].name).write_bytes(b"a photo")
    with pytest.raises(InputError, match="not an earlier preview"):
        draw_labels(dataset, Path("mine"), 1)
    assert [path.read_bytes() for path in Path("mine").iterdir()] == [b"a photo"] * 2


def test_the_demo_keeps_out_of_a_folder_in_use(cli):
    assert "not an empty folder" in cli("demo", "--out", "data").err


def test_the_version(cli):
    assert cli("--version").out == f"rcnn-deploy {version('rcnn-deploy')}\n"
