import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import rcnn_deploy
from rcnn_deploy import InputError, save_image
from tests.inference import toy_model
from tests.inference.footage import Camera, write_clip
from tests.inference.toy_model import scene

KILLED_AFTER_ONE_PICTURE = """
import os, sys, rcnn_deploy
out = sys.argv[2] if sys.argv[2:] else None
rcnn_deploy.predict(sys.argv[1], "mon", out=out, progress=lambda _: os._exit(9))
"""
OUT = Path("out")


@pytest.fixture
def predict(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("mon/a.png", "mon/b.png", "tue/a.png", "tue/b.png", "wed/c.png"):
        save_image(name, scene(blue=(30, 3, 60, 40) if "mon" in name else None))

    def run(source, out=None, progress=False, **options):
        return rcnn_deploy.predict(toy, source, out=out, device="cpu", progress=progress, **options)

    return run


def files(folder):
    paths = [path.relative_to(folder) for path in Path(folder).rglob("[!.]*.*")]
    return {path.as_posix(): (folder / path).read_bytes() for path in paths}


def sources(folder):
    lines = Path(folder, "detections.jsonl").read_text().splitlines()
    return [json.loads(line)["source"] for line in lines]


def test_by_default_each_run_has_its_own_folder_even_at_the_same_time(predict):
    monday = files(predict("mon").out)
    inner = []
    outer = predict("wed", progress=lambda _: inner.append(predict("tue").out), save=["jsonl"])
    assert (outer.out, inner) == (Path("predictions-2"), [Path("predictions-3")])
    assert files(Path("predictions")) == monday
    assert (sources(outer.out), sources(inner[0])) == (["wed/c.png"], ["tue/a.png", "tue/b.png"])


def test_two_runs_cant_share_a_named_folder(predict):
    def second(_):
        with pytest.raises(InputError, match="Another run is writing"):
            predict("tue", OUT)

    assert predict("mon", OUT, second).pictures == 2
    assert sources(OUT) == ["mon/a.png", "mon/b.png"]


def test_a_run_on_the_same_inputs_replaces_the_earlier_one(predict):
    predict("mon", OUT)
    save_image("mon/new.png", scene())
    assert predict("mon", OUT).earlier is None
    assert files(OUT) == files(predict("mon").out)
    assert not (OUT / "earlier-1").exists()


@pytest.mark.parametrize(
    "name",
    [
        "objects.csv",
        "detections.jsonl",
        "coco_results.json",
        "coco_images.json",
        "annotated/a.png",
        "annotated/clip.mp4",
        "masks/b.png",
        "masks/clip/frame-000001.png",
    ],
)
def test_results_with_an_edited_file_move_aside_whole(predict, name):
    write_clip(Path("mon/clip.mp4"), 2)
    save = "pictures,jsonl,coco,masks,csv"
    for _ in range(2):
        assert predict("mon", OUT, save=save).earlier is None
    (OUT / name).write_bytes(b"!" + (OUT / name).read_bytes()[1:])
    edited = files(OUT)
    assert predict("mon", OUT, save=save).earlier == OUT / "earlier-1"
    assert files(OUT / "earlier-1") == edited


def test_a_picture_that_is_edited_while_the_run_goes_on_is_not_taken_for_ours(predict):
    predict("mon", OUT, lambda _: (OUT / "annotated/a.png").write_bytes(b"mine"))
    assert (predict("mon", OUT).earlier / "annotated/a.png").read_bytes() == b"mine"


@pytest.mark.parametrize("save", ["pictures", "csv"])
def test_a_model_is_known_by_its_bytes(predict, toy, save):
    def run():
        return rcnn_deploy.predict("m.onnx", "mon", out=OUT, save=save, device="cpu").earlier

    for _ in range(2):
        shutil.copyfile(toy, "m.onnx")
        assert run() is None
    first = files(OUT)
    toy_model.write("m.onnx", class_names=("one", "two", "three"))
    assert files(run()) == first


def test_an_edit_stays_in_place_while_no_run_needs_its_name(predict):
    predict("mon", OUT)
    (OUT / "annotated/a.png").write_bytes(b"mine")
    assert predict("mon", OUT, save="masks").earlier is None
    assert (OUT / "annotated/a.png").read_bytes() == b"mine"
    assert (predict("mon", OUT).earlier / "annotated/a.png").read_bytes() == b"mine"


@pytest.mark.parametrize("stamp", ['["0123456789abcdef", {"a": "0123456789abcdef"}]', "{"])
def test_results_with_no_record_of_their_bytes_move_aside(predict, stamp):
    monday = files(predict("mon", OUT).out)
    (OUT / ".rcnn-deploy-run").write_text(stamp)
    assert files(predict("mon", OUT).earlier) == monday


def test_a_linked_folder_stays_linked(predict):
    OUT.mkdir()
    Path("disk").mkdir()
    (OUT / "annotated").symlink_to("../disk")
    for source in ("mon", "mon", "wed"):
        predict(source, OUT)
    assert sorted(files(Path("disk"))) == ["c.png"]
    assert sorted(files(OUT / "earlier-1/annotated")) == ["a.png", "b.png"]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("tue", {}),
        ("wed", {}),
        ("mon", {"score_threshold": 0.9}),
        ("mon", {"save": ["jsonl"], "keep": "red"}),
    ],
)
def test_results_that_a_run_doesnt_redo_move_aside_whole(predict, source, options):
    monday = files(predict("mon", OUT).out)
    assert predict(source, OUT, **options).earlier == OUT / "earlier-1"
    kept = {f"earlier-1/{name}": content for name, content in monday.items()}
    assert files(OUT) == files(predict(source, **options).out) | kept


def test_a_repeat_can_add_a_kind_and_runs_without_json_can_gather(predict):
    predict("mon", OUT)
    predict("mon", OUT, save=["masks"])
    assert files(OUT) == files(predict("mon", save=["pictures", "jsonl", "coco", "masks"]).out)
    for source in ("mon", "wed"):
        predict(source, Path("gallery"), save=["pictures"])
    assert sorted(files(Path("gallery"))) == [f"annotated/{name}.png" for name in "abc"]


@pytest.mark.parametrize("save", [["pictures"], ["pictures", "jsonl"], ["jsonl"]])
@pytest.mark.parametrize("second", ["another folder", "new photos in the folder"])
def test_other_photos_under_the_same_names_cost_no_results(predict, monkeypatch, save, second):
    out = OUT.absolute()
    monkeypatch.chdir("mon")
    monday = files(predict(".", out, save=save).out)
    if second == "another folder":
        monkeypatch.chdir("../tue")
    else:
        Path("../tue/a.png").replace("a.png")
    assert predict(".", out, save=save).earlier == out / "earlier-1"
    assert files(out / "earlier-1") == monday


def test_a_second_recording_keeps_the_first(predict, monkeypatch):
    Camera(monkeypatch)
    first = files(predict("camera:0", OUT, max_frames=3).out)
    assert predict("camera:0", OUT, max_frames=2).earlier == OUT / "earlier-1"
    assert files(OUT / "earlier-1") == first


def test_a_stopped_repeat_doesnt_shorten_a_video(predict):
    write_clip(Path("clip.mp4"), 5)
    whole = files(predict("clip.mp4", OUT, save="pictures").out)
    with pytest.raises(SystemExit, match="143"):
        predict(
            "clip.mp4",
            OUT,
            lambda event: event.done and signal.raise_signal(signal.SIGTERM),
            save="pictures",
        )
    assert files(OUT / "earlier-1") == whole


def test_a_stopped_repeat_doesnt_cost_the_whole_run(predict):
    whole = files(predict("mon", OUT).out)
    with pytest.raises(SystemExit, match="143"):
        predict("mon", OUT, lambda event: event.done and signal.raise_signal(signal.SIGTERM))
    assert sources(OUT) == ["mon/a.png"]
    assert files(OUT / "earlier-1") == whole


def test_an_exception_keeps_what_is_done(predict):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        predict("mon", OUT, interrupt)
    assert sources(OUT) == ["mon/a.png"]
    assert len(json.loads((OUT / "coco_results.json").read_text())) == 2


@pytest.mark.parametrize("out", [[], [OUT]])
def test_a_kill_leaves_both_runs_and_the_next_one_tidies_up(predict, toy, out):
    first = predict("tue", *out).out
    before = files(first)
    done = subprocess.run([sys.executable, "-c", KILLED_AFTER_ONE_PICTURE, toy, *out])
    assert done.returncode == 9 and list(Path().rglob(".partial-*"))
    assert files(OUT / "earlier-1" if out else first) == before
    assert sources(OUT if out else "predictions-2") == ["mon/a.png"]
    predict("tue", *out)
    assert sources(OUT / "earlier-2" if out else "predictions-2") == ["mon/a.png"]
    assert not list(Path().rglob(".partial-*"))


def test_a_killed_run_doesnt_pass_for_the_deleted_one_before_it(predict, toy):
    predict("tue", OUT, save="csv")
    (OUT / "objects.csv").unlink()
    subprocess.run([sys.executable, "-c", KILLED_AFTER_ONE_PICTURE, toy, OUT])
    assert sources(predict("tue", OUT, save="csv").earlier) == ["mon/a.png"]


def test_a_file_of_the_users_with_a_results_name_is_kept(predict):
    OUT.mkdir()
    (OUT / "coco_results.json").write_text('[{"image_id": 1}]')
    with pytest.raises(InputError, match="not an earlier result"):
        predict("mon", OUT)
    for source in ("mon", "tue"):
        predict(source, OUT, save=["jsonl"])
    assert (OUT / "coco_results.json").read_text() == '[{"image_id": 1}]'
