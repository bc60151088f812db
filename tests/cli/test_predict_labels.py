import signal
from pathlib import Path

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import rcnn_deploy
from rcnn_deploy import Predictor, load_dataset, load_image, save_image
from tests.cli.predictions import BUSY, OUT, files, lines
from tests.inference import toy_model
from tests.inference.footage import moving_square, write_clip

KINDS = ("labelme", "yolo", "dataset")
EVERY_KIND = ("--save", ",".join(KINDS))


def objects(folder):
    """The class names in each photo of a dataset, by the photo's stem."""
    data = load_dataset(folder)
    return {
        sample.path.stem: [data.class_names[each.class_id] for each in sample.instances]
        for sample in data.samples
    }


def test_the_labels_read_back_as_the_objects_that_were_predicted(predict):
    save_image("in/sub/a.png", toy_model.scene(red=None))
    write_clip(Path("in/clip.mp4"), 5)
    outcome = predict("in", "--every", "3", *EVERY_KIND)
    assert outcome.out.endswith("Next: rcnn-deploy inspect predictions/labelme\n")
    frames = {"clip_frame-000000": ["red"], "clip_frame-000003": ["red"]}
    for kind in KINDS:
        assert objects(OUT / kind) == {"a": ["red", "blue"], "sub_a": [], **frames}
    labelled = load_dataset(OUT / "dataset").samples[0]
    rle = [each.rle(48, 64) for each in labelled.instances]
    assert np.diag(coco_mask.iou(rle, Predictor("toy.onnx")(BUSY).rle, [0, 0])).min() > 0.9
    frame = load_image(OUT / "dataset/clip_frame-000003.jpg")
    assert np.abs(frame - moving_square(3).astype(int)).mean() < 8
    assert not list(OUT.rglob(".partial-*"))


@pytest.mark.parametrize("masks", [True, False])
def test_the_labels_list_only_the_kept_classes(predict, masks):
    toy_model.write("toy.onnx", masks=masks)
    assert predict("in", "--keep", "blue", *EVERY_KIND).status == 0
    for kind in KINDS:
        data = load_dataset(OUT / kind)
        assert (data.class_names, data.has_masks) == (("blue",), masks)
        assert objects(OUT / kind) == {"a": ["blue"]}


@pytest.mark.parametrize("kind", KINDS)
def test_no_later_run_touches_a_folder_of_labels(predict, kind):
    assert predict("in", "--out", "in", "--save", f"jsonl,{kind}").status == 0
    before, labels = files("in"), files(f"in/{kind}")
    refused = predict("in", "--out", "in", "--save", f"jsonl,{kind}")
    assert refused.status == 2 and "a person has corrected" in refused.err
    assert files("in") == before
    # This moves the other results aside, and doesn't take the labels' photos for inputs.
    assert "earlier-1" in predict("in", "--out", "in", "--keep", "red", "--save", "csv").out
    assert files(f"in/{kind}") == labels
    assert predict("in").status == 0 and len(lines()) == 1


def test_a_stopped_run_leaves_a_whole_dataset(predict):
    def stop(event):
        return event.done and signal.raise_signal(signal.SIGTERM)

    save_image("in/b.png", BUSY)
    with pytest.raises(SystemExit, match="143"):
        rcnn_deploy.predict("toy.onnx", "in", save=KINDS, progress=stop)
    assert [objects(OUT / kind) for kind in KINDS] == [{"a": ["red", "blue"]}] * 3


def test_a_run_that_reads_nothing_leaves_nothing(predict):
    Path("bad.jpg").write_bytes(b"junk")
    assert predict("bad.jpg", *EVERY_KIND).status == 2
    assert not OUT.exists()
