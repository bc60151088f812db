import errno
import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from rcnn_deploy import Predictor, draw, load_image, save_image
from rcnn_deploy.core.pictures import png
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.inference import overview
from rcnn_deploy.inference.runs import pipeline
from rcnn_deploy.inference.sources.video import read_video
from tests.cli.predictions import BUSY, OUT, files, lines
from tests.inference import toy_model
from tests.inference.footage import Camera, moving_square, write_clip


def test_every_output_matches_the_predictor(predict):
    save_image("in/пусто.png", toy_model.scene(red=None))
    outcome = predict("in", "--save", "pictures,jsonl,coco,masks")
    assert (outcome.status, outcome.err) == (0, "")
    assert "1 red, 1 blue" in outcome.out
    found = Predictor("toy.onnx")(BUSY)
    assert lines() == [
        {"source": "in/a.png", **found.to_dict()},
        {"source": "in/пусто.png", "height": 48, "width": 64, "truncated": False, "detections": []},
    ]
    np.testing.assert_array_equal(load_image(OUT / "annotated/a.png"), draw(BUSY, found))
    with Image.open(OUT / "masks/a.png") as numbers:
        np.testing.assert_array_equal(numbers, found.mask[0] + 2 * found.mask[1])
    results = COCO(OUT / "coco_images.json").loadRes(str(OUT / "coco_results.json"))
    second = results.imgToAnns[1][1]
    assert results.cats[second["category_id"]]["name"] == "blue"
    np.testing.assert_array_equal(results.annToMask(second), found.mask[1])


def test_coco_results_can_take_a_datasets_own_ids(predict):
    save_image("in/sub/a.png", BUSY)
    images = [{"id": 0, "file_name": "sub\\a.png"}, {"id": 9, "file_name": "in/a.png"}]
    categories = [{"id": 5, "name": "blue"}, {"id": 0, "name": "blue"}]
    dataset = {"images": images, "categories": categories, "annotations": [{"category_id": 5}]}
    Path("truth.json").write_text(json.dumps(dataset), "utf-8-sig")
    outcome = predict("in", "--coco-ids", "truth.json")
    assert outcome.status == 0
    assert "no category red" in outcome.err
    results = json.loads((OUT / "coco_results.json").read_text())
    assert [(row["image_id"], row["category_id"]) for row in results] == [(9, 5), (0, 5)]
    save_image("in/b.png", BUSY)
    assert "no images that could be in/b.png" in predict("in", "--coco-ids", "truth.json").err


def test_inputs_with_one_name_keep_their_own_outputs(predict):
    for name in ("in/a.bmp", "in/a.jpg", "in/a-2.jpg", "other/a.png", "other/v1.2.png"):
        save_image(name, BUSY)
    assert predict("in", "other/*.png", "in/../in/a.png", "--save", "masks").status == 0
    stems = ["in/a-2", "in/a-3", "in/a-4", "in/a", "other/a", "other/v1.2"]
    assert list(files(OUT)) == [f"masks/{stem}.png" for stem in stems]


def test_no_input_or_foreign_file_is_ever_overwritten(predict):
    for _ in range(2):
        assert predict("in", "--out", "in").status == 0
    assert list(files("in/annotated")) == ["a.png"]
    save_image("in/masks/a.png", BUSY)
    before = files("in")
    assert "could be overwritten" in predict("in/annotated", "--out", "in").err
    assert "did not write" in predict("in/a.png", "--out", "in", "--save", "masks").err
    assert files("in") == before


def test_one_bad_image_is_reported_and_the_rest_are_done(predict):
    Path("in/b.jpg").write_bytes(b"junk")
    save_image(os.fsdecode(b"in/c\xff.png"), BUSY)
    outcome = predict("in")
    assert outcome.status == 2
    assert "b.jpg is damaged" in outcome.err and "1 of 3 inputs" in outcome.err
    assert [os.fsencode(line["source"]) for line in lines()] == [b"in/a.png", b"in/c\xff.png"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["toy.onnx"], "not in a format"),
        (["in", "absent"], "no file or folder called absent"),
        (["in", "--save", "mask"], "Did you mean masks"),
        (["in", "--score-threshold", "70"], "from 0 to 1"),
        (["in", "--keep", "red,blu"], "Did you mean blue"),
        (["in", "--keep", "blu", "--ray", "auto"], "Did you mean blue"),
        (["in", "--keep", ","], "names no class"),
        (["in", "--every", "0"], "every can't be 0"),
        (["in", "--tile", "big"], "auto, off"),
        (["in", "--batch-size", "0"], "batch size"),
        (["in", "--out", "toy.onnx"], "takes a folder"),
        (["in", "--device", "cuda:99"], "can't be used"),
    ],
)
def test_bad_input_writes_nothing(predict, arguments, cause):
    outcome = predict(*arguments)
    assert outcome.status == 2
    assert cause in outcome.err
    assert sorted(path.name for path in Path().iterdir()) == ["in", "toy.onnx"]


def test_a_boxes_only_model(predict):
    toy_model.write("toy.onnx", masks=False)
    assert "boxes only" in predict("in", "--save", "masks").err
    assert predict("in").status == 0
    assert "rle" not in lines()[0]["detections"][0]


def test_a_full_disk_stops_the_run_and_keeps_the_earlier_results(predict, monkeypatch):
    def full(*_, **__):
        raise OSError(28, "No space left on device")

    predict("in")
    before = files(OUT)
    monkeypatch.setattr(png, "_pack", full)
    outcome = predict("in", "--score-threshold", "0.9", "--out", OUT)
    assert outcome.status == 2
    assert "No space left" in outcome.err
    assert files(OUT) == before
    assert not list(OUT.rglob(".partial*"))


def test_a_video_gives_a_video_and_a_line_for_each_frame(predict):
    clip = write_clip(Path("in/clip.avi"), 5)
    assert predict("in", "--save", "pictures,jsonl,masks", "--batch-size", "2").status == 0
    assert [(line["frame"], line["detections"][0]["xyxy"][0]) for line in lines()[1:]] == [
        (index, 2 * index) for index in range(5)
    ]
    drawn = list(read_video(OUT / "annotated/clip.mp4"))
    assert [fps for _, _, fps, _ in drawn] == [12.5] * 5
    assert drawn[4][1][20, 16, 1] > moving_square(4)[20, 16, 1] + 50
    assert len(files(OUT / "masks/clip")) == 5
    assert predict(clip, "--max-frames", "2", "--out", "short").status == 0
    assert len(lines("short")) == 2


@pytest.fixture
def ctrl_c():
    """Call it with a handler: pytest's own depends on whether it was started in the background."""
    earlier = signal.getsignal(signal.SIGINT)
    yield lambda handler: signal.signal(signal.SIGINT, handler)
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("handler", [signal.default_int_handler, signal.SIG_IGN])
def test_ctrl_c_ends_a_camera_run_with_its_files_whole(predict, monkeypatch, ctrl_c, handler):
    ctrl_c(handler)
    camera = Camera(monkeypatch, lambda reads: reads == 4 and signal.raise_signal(signal.SIGINT))
    assert predict("camera:0").status == 0
    assert camera.released
    assert [line["source"] for line in lines()] == ["camera:0"] * 3
    assert pipeline.count_frames(OUT / "annotated/camera-0.mp4") == 3
    assert signal.getsignal(signal.SIGINT) == handler


def on_drawing(monkeypatch, number, action):
    calls = count(1)

    def drawing(*arguments):
        if next(calls) == number:
            action()
        return draw(*arguments)

    monkeypatch.setattr(overview, "draw", drawing)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_what_is_done(predict, monkeypatch, ctrl_c, number):
    ctrl_c(signal.default_int_handler)
    write_clip(Path("in/clip.mp4"), 9)
    save_image("in/last.png", BUSY)
    on_drawing(monkeypatch, 4, lambda: [signal.raise_signal(number) for _ in range(2)])
    outcome = predict("in")
    assert outcome.status == 128 + number
    assert "Stopped after 4 pictures" in outcome.err
    assert [line.get("frame") for line in lines()] == [None, 0, 1, 2]
    assert len(COCO(OUT / "coco_images.json").loadRes(str(OUT / "coco_results.json")).anns) == 5
    assert list(files(OUT / "annotated")) == ["a.png", "clip.mp4"]
    assert pipeline.count_frames(OUT / "annotated/clip.mp4") == 3


def test_a_disk_that_fills_keeps_what_is_done(predict, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    for name in "bc":
        save_image(f"in/{name}.png", BUSY)
    on_drawing(monkeypatch, 2, lambda: monkeypatch.setattr(png, "_pack", full))
    outcome = predict("in")
    assert outcome.status == 2
    assert outcome.err.count("No space") == 1 and "are in predictions" in outcome.err
    assert [line["source"] for line in lines()] == ["in/a.png"]


def test_it_runs_on_a_thread_that_gets_no_signals(predict):
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(predict, "in").result().status == 0


def test_pictures_too_wide_for_jpeg_or_with_the_longest_names_are_written(predict):
    save_image("in/wide.tif", toy_model.scene(20, 70_000, red=(4, 6, 24, 16)))
    for suffix in (".bmp", ".tif"):
        save_image("in/" + "é" * 125 + "x" + suffix, BUSY)
    assert predict("in", "--save", "pictures,jsonl,masks").status == 0
    assert len(lines()) == len(files(OUT / "annotated")) == len(files(OUT / "masks")) == 4
    assert load_image(OUT / "annotated/wide.png").shape == (20, 70_000, 3)


def test_a_picture_that_cant_be_written_costs_only_itself(predict):
    # The picture of b.tif takes the name that the next two need for their folder.
    save_image("in/b.jpg/c.png", BUSY)
    write_clip(Path("in/b.jpg/clip.mp4"), 2)
    save_image("in/b.tif", BUSY)
    save_image("in/z.png", BUSY)
    outcome = predict("in/b.tif", "in")
    assert outcome.status == 2
    assert "2 of the pictures could not be written" in outcome.err
    assert len(lines()) == 6
    assert list(files(OUT / "annotated")) == ["a.png", "b.jpg", "z.png"]


def test_reaching_the_cap_is_said_once(predict):
    for name in "bc":
        save_image(f"in/{name}.png", np.full((8, 8, 3), 255, np.uint8))
    outcome = predict("in")
    assert outcome.err.count("--set max_detections") == 1 and "2 of 3" in outcome.err
    assert [line["truncated"] for line in lines()] == [False, True, True]


def test_files_that_are_no_pictures_are_counted_once(predict):
    for name in ("in/a.cr2", "in/b.cr2"):
        Path(name).write_bytes(b"raw")
    for _ in range(2):
        outcome = predict("in", "in/*", "--out", "in")
        assert (outcome.out + outcome.err).count("Left out 2 files") == 1
        assert len(lines("in")) == 1


def test_our_results_in_a_dataset_are_not_read_back(predict, cli):
    def report():
        assert cli("inspect", "set", "--json", "report.json").status == 0
        return Path("report.json").read_text()

    write_shapes(Path("set"), 3, seed=0)
    before = report()
    for out in ("set", "set/predictions", "set/more/predictions"):
        assert predict("set", "--out", out, "--save", "pictures,jsonl,coco,masks").status == 0
        assert len(lines(out)) == 3
    assert report() == before
    assert predict("set/predictions/annotated").status == 0
    assert len(lines()) == 3
