import csv
import json
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest

from rcnn_deploy import Detections, InputError, Predictor, draw, load_image, save_image
from rcnn_deploy.core.masks import PredictedMask
from rcnn_deploy.core.measuring.table import REAL_KEYS
from rcnn_deploy.inference.outputs.records import open_records, record_names
from rcnn_deploy.inference.runs.inputs import Input
from rcnn_deploy.inference.runs.pipeline import count_pictures
from rcnn_deploy.inference.runs.saving import Settings
from tests.cli.predictions import BUSY, OUT, files, lines
from tests.inference import toy_model
from tests.inference.footage import UNEVEN, record, write_clip


def rows(out=OUT):
    with (out / "objects.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_csv_has_a_row_for_each_object(predict):
    save_image("in/blank.png", toy_model.scene(red=None))
    save_image("in/пусто; нет.png", BUSY)
    for _ in range(2):
        assert predict("in", "--save", "csv", "--out", "in").status == 0
    assert not Path("in/earlier-1").exists()
    content = Path("in/objects.csv").read_bytes()
    assert content.startswith(b"\xef\xbb\xbf") and '\r\n"in/пусто; нет.png",'.encode() in content
    results = Predictor("toy.onnx").stream("in")
    records = [row for found in results for row in found.to_records(found.source)]
    assert len(records) == 4
    assert rows(Path("in")) == [
        dict.fromkeys(REAL_KEYS, "")
        | {key: "" if value is None else str(value) for key, value in row.items()}
        for row in records
    ]


def test_a_table_of_the_users_is_kept(predict):
    Path("in/objects.csv").write_text("source,frame,time,class_id,notes\n")
    assert "not an earlier result" in predict("in", "--save", "csv", "--out", "in").err


def test_names_stay_text_in_the_csv(predict):
    toy_model.write("toy.onnx", class_names=("=1+1", "green", '<b>x</b>,"y"'), masks=False)
    names = ["+a.png", "-a.png", "@a.png", " =a.png", "=1+1.png"]
    for name in names:
        save_image(name, BUSY)
    assert predict("--save", "csv", "--", *names).status == 0
    assert [row["source"] for row in rows()[::2]] == ["'" + name for name in names]
    assert [row["class_name"] for row in rows()[:2]] == ["'=1+1", '<b>x</b>,"y"']
    assert {(row["area"], row["perimeter"], row["width"]) for row in rows()} == {("", "", "")}


def test_keep_leaves_the_other_classes_out_of_every_file(predict):
    outcome = predict("in", "--keep", "blue, green", "--save", "pictures,jsonl,coco,masks,csv")
    assert "Objects: 1 blue." in outcome.out
    blue = Predictor("toy.onnx")(BUSY)[1]
    assert lines() == [{"source": "in/a.png", **blue.to_dict()}]
    assert json.loads((OUT / "coco_results.json").read_text()) == blue.to_coco(1)
    assert [row["class_name"] for row in rows()] == ["blue"]
    np.testing.assert_array_equal(load_image(OUT / "annotated/a.png"), draw(BUSY, blue))
    np.testing.assert_array_equal(load_image(OUT / "masks/a.png")[..., 0], blue.mask[0])


@pytest.mark.parametrize("option", [("--keep", "red"), ("--every", "2"), ("--tile", "64")])
def test_results_of_other_options_are_not_joined(predict, option):
    predict("in", "--out", OUT)
    assert "earlier-1" in predict("in", "--out", OUT, "--save", "csv", *option).out


def test_every_keeps_the_sources_frame_numbers_and_times(predict):
    record(Path("clip.mp4"), UNEVEN)
    assert predict("clip.mp4", "--every", "3", "--save", "pictures,jsonl,masks,csv").status == 0
    taken = [(0, 0), (3, 0.5), (6, 2)]
    assert [(line["frame"], line["time"]) for line in lines()] == taken
    assert sorted({(int(row["frame"]), float(row["time"])) for row in rows()}) == taken
    assert list(files(OUT / "masks/clip")) == [f"frame-00000{index}.png" for index in (0, 3, 6)]
    with av.open(OUT / "annotated/clip.mp4") as file:
        assert [frame.time for frame in file.decode()] == pytest.approx([0, 0.5, 2])


@pytest.mark.parametrize(("every", "frames", "seconds"), [(4, 3, 0.96), (10**9, 1, 3600)])
def test_a_thinned_video_lasts_as_long_as_its_frames_stand_for(predict, every, frames, seconds):
    clip = write_clip(Path("clip.mp4"), 12)
    assert predict(clip, "--every", every).status == 0
    assert count_pictures([Input(clip, "", "")], Settings(OUT, every=every)) == frames
    with av.open(OUT / "annotated/clip.mp4") as file:
        assert file.streams.video[0].frames == frames
        assert file.duration / av.time_base == pytest.approx(seconds)


def crowd(count, size=(6000, 8000)):
    corners = np.random.default_rng(0).uniform(0, 5900, (count, 2))
    boxes = np.hstack([corners, corners + 60]).astype(np.float32)
    masks = tuple(PredictedMask(toy_model.DISC, box, size) for box in boxes)
    scores, ids = np.full(count, 0.9, np.float32), np.zeros(count, np.int32)
    return Detections(boxes, scores, ids, ("cell",), size, masks, source="slide.tif")


def test_the_records_of_a_huge_picture_take_less_memory_than_one_plane(tmp_path):
    found = crowd(100)
    found[0].to_records()  # Imports OpenCV.
    tracemalloc.start()
    with open_records(tmp_path, record_names(["jsonl", "coco", "csv"], None)) as add:
        add(found)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 8000 / 8
    assert len(rows(tmp_path)) == 100


def test_an_instance_map_refuses_more_objects_than_it_can_number():
    with pytest.raises(InputError, match="holds 65,535 objects"):
        crowd(1)[np.zeros(65_536, int)].instance_map()
