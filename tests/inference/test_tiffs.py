"""Micrographs, stacks and large maps, through `Predictor` and `predict`."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import rcnn_deploy
from rcnn_deploy import Predictor, load_image
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import image_size
from rcnn_deploy.core.pictures import limits, picture, view
from rcnn_deploy.core.pictures.tiff import pages
from rcnn_deploy.core.progress import warn_once
from rcnn_deploy.inference.tiles import survey, tiler
from tests.cli.predictions import lines
from tests.core.pictures.files import by_gdal, by_tifffile, with_tags
from tests.inference import toy_model
from tests.inference.runtime.test_devices import machine  # noqa: F401

BOXES = [(4, 6, 24, 30), (30, 3, 60, 40), (10, 20, 50, 44), (40, 10, 52, 22)]
# Each channel has one bright rectangle, over a camera's offset.
STACK = np.stack([toy_model.scene(red=box)[..., 0].astype("u2") * 2 + 4100 for box in BOXES])
NAMES = {"Channel": {"Name": ["DAPI", "GFP", "RFP", "Cy5"]}}
TILED = {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "deflate"}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    by_tifffile("cells.ome.tif", STACK, "CYX", NAMES)
    toy_model.write("toy.onnx", brightness="percentiles")


@pytest.fixture
def by_window(monkeypatch):
    monkeypatch.setattr(limits, "LARGE_PIXELS", 100_000)
    monkeypatch.setattr(picture, "BLOCK_PIXELS", 128**2)
    monkeypatch.setattr(view, "_MOST_AT_ONCE", 128**2)
    monkeypatch.setattr("rcnn_deploy.core.pictures.tiff.file.CACHE_BYTES", 200_000)


def boxes(found):
    return [tuple(box) for box in found[np.argsort(found.class_id, kind="stable")].xyxy.tolist()]


def field(side, *rectangles):
    """16-bit and dim, with no data below its first 200 rows."""
    samples = np.zeros((side, side), "u2")
    samples[:200] = 500
    for x1, y1, x2, y2 in rectangles:
        samples[y1:y2, x1:x2] = 900
    return samples


def test_a_model_remembers_its_channels_and_the_caller_may_choose_others():
    model = toy_model.write("green.onnx", channels=["GFP"], brightness="percentiles")
    assert boxes(Predictor(model)("cells.ome.tif")) == [BOXES[1]] * 3
    chosen = pickle.loads(pickle.dumps(Predictor(model, channels=[4, "dapi", 3])))
    for source in ("cells.ome.tif", Path("cells.ome.tif").read_bytes()):
        for found in (chosen(source), *chosen.stream([source])):
            assert boxes(found) == [BOXES[3], BOXES[0], BOXES[2]]


def test_predict_stops_on_unclear_channels_and_goes_on_with_a_choice(cli):
    refused = cli("predict", "toy.onnx", "cells.ome.tif")
    assert refused.status == 2 and "4 (Cy5)" in " ".join(refused.err.split())
    assert "--channels" in refused.err and not Path("predictions").exists()
    assert cli("predict", "toy.onnx", "cells.ome.tif", "--channels", "Cy5").status == 0
    assert lines()[0]["detections"][0]["xyxy"] == list(BOXES[3])
    assert cli("predict", "toy.onnx", "cells.ome.tif", "--channels", "1,2").status == 2


def test_a_model_from_before_the_rule_keeps_its_results_and_says_so(caplog):
    warn_once.cache_clear()
    old = Predictor(toy_model.write("old.onnx"))
    old(toy_model.scene())
    assert not caplog.text
    assert old(STACK[0]) == old((STACK[0] >> 5).astype("u1"))
    assert "--set brightness=percentiles" in caplog.text


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_page_of_a_stack_is_a_frame(machine, device):  # noqa: F811
    by_tifffile("lapse.tif", STACK, "TYX", imagej=True)
    predictor = Predictor("toy.onnx", device)
    found = list(predictor.stream("lapse.tif"))
    assert [(each.frame, boxes(each)[0]) for each in found] == list(enumerate(BOXES))
    assert [each.frame for each in predictor.stream("lapse.tif", every=2)] == [0, 2]
    assert [each.frame for each in predictor.stream("lapse.tif", max_frames=1)] == [0]


def test_predict_writes_each_frame_of_a_stack():
    by_tifffile("lapse.tif", STACK, "ZYX", imagej=True)
    events = []
    rcnn_deploy.predict("toy.onnx", "lapse.tif", save="pictures,jsonl,yolo", progress=events.append)
    assert [line["frame"] for line in lines()] == [0, 1, 2, 3]
    assert image_size("predictions/annotated/lapse/frame-000003.jpg") == STACK.shape[1:]
    assert len(list(Path("predictions/yolo").rglob("*frame*.txt"))) == 4
    assert {event.total for event in events if str(event) == "Predicting"} == {4}


def test_a_picture_read_by_window_gives_the_objects_of_one_read_whole(request, batches):
    wanted = [(20, 30, 50, 60), (180, 100, 230, 140), (500, 150, 520, 190)]
    by_gdal("map.tif", field(600, *wanted), nodata=0, **TILED)
    predictor = Predictor("toy.onnx", tile=100)
    whole = predictor("map.tif")
    assert set(boxes(whole)) >= set(wanted)
    request.getfixturevalue("by_window")
    runs = batches(predictor)
    assert predictor("map.tif") == whole
    with_data = len(runs)
    assert predictor(load_image("map.tif")) == whole
    assert with_data < 0.6 * (len(runs) - with_data)


def test_a_large_picture_is_never_held_and_gets_progress_and_an_overview(by_window, monkeypatch):
    monkeypatch.setattr(view.View.overview, "__defaults__", (300,))
    monkeypatch.setattr(survey, "_LEAST_COUNTED", 10)
    by_gdal("map.tif", field(1200, (420, 20, 500, 180)), nodata=0, **TILED)
    events, sizes, read = [], [], pages.Page.read
    monkeypatch.setattr(pages.Page, "read", lambda *a: sizes.append((got := read(*a)).size) or got)
    rcnn_deploy.predict("toy.onnx", "map.tif", tile=200, progress=events.append)
    assert max(sizes) <= 200**2
    assert lines()[0]["detections"][0]["xyxy"] == [420, 20, 500, 180]
    overview = load_image("predictions/annotated/map.jpg")
    assert overview.shape == (300, 300, 3) and overview[25:45, 107:123].mean() > 100
    assert overview[100:].max() < 10
    assert any(str(event) == "Tiles" and event.done == event.total > 40 for event in events)


def test_a_picture_past_the_limit_runs_in_tiles_unless_they_are_turned_off(monkeypatch):
    by_gdal("map.tif", field(1500, (20, 30, 50, 60)), nodata=0, **TILED)
    monkeypatch.setattr(tiler, "MAX_IMAGE_PIXELS", 10**6)
    assert Predictor("toy.onnx").tiler.side(1500, 1500) == 480
    assert set(boxes(Predictor("toy.onnx")("map.tif"))) == {(20, 30, 50, 60)}
    with pytest.raises(InputError, match="only in tiles"):
        Predictor("toy.onnx", tile="off").check_size(40_000, 40_000)


def test_a_damaged_tile_costs_only_its_own_picture(cli, by_window):
    path = by_gdal(Path("a.tif"), field(600, (20, 30, 50, 60)), **TILED)
    by_gdal("b.tif", field(600, (20, 30, 50, 60)), **TILED)
    path.write_bytes(path.read_bytes()[:-20] + bytes(20))
    outcome = cli("predict", "toy.onnx", "a.tif", "b.tif", "--tile", 100)
    assert outcome.status == 2 and "a.tif can't be decoded" in outcome.err
    assert [line["source"] for line in lines()] == ["b.tif"]


def test_masks_that_run_lengths_cannot_hold_are_refused_before_any_work(cli):
    by_tifffile("huge.tif", np.zeros((16, 16), "u1"), tile=(16, 16), metadata=None)
    empty = (0,) * 12**2
    sides = dict.fromkeys(("ImageWidth", "ImageLength"), 49_152)
    tiles = dict.fromkeys(("TileWidth", "TileLength"), 4096)
    with_tags("huge.tif", **sides, **tiles, TileOffsets=empty, TileByteCounts=empty)
    outcome = cli("predict", "toy.onnx", "huge.tif")
    assert outcome.status == 2 and "--save coco,jsonl holds" in " ".join(outcome.err.split())
