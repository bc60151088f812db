import json
from dataclasses import replace

import numpy as np
import pytest

from rcnn_deploy import Detections, InputError, Predictor
from rcnn_deploy.core.files.folders import FOLDER_MARKER
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.predictions import open_prelabels, predicted_sample
from rcnn_deploy.data.shapes import write_shapes
from tests.conftest import ROOT
from tests.data.writers import PHOTOS, coco, decode, mask_of, noted, objects, put, put_image

each_format = pytest.mark.parametrize("to", ["coco", "yolo", "labelme"])
NAMES = ("yes", "unused", "=1+1")
BOXES = [(2.5, 3, 20, 18), (30.25, 4, 30.375, 9), (5, 5, 5, 9)]


def detections(*, masks=True):
    """A ring, an object whose mask came out empty, and one with no area."""
    planes = np.zeros((3, 32, 48), bool)
    planes[0, 4:18, 3:19] = True
    planes[0, 8:12, 8:12] = False
    rle = [RleMask.from_mask(plane).coco() for plane in planes] if masks else None
    found = Detections.from_labels(BOXES, [2, 0, 0], NAMES, (32, 48), rle)
    return replace(found, confidence=np.float32([0.9, 0.8, 0.7]), scored=True)


@pytest.fixture
def photo(tmp_path):
    return put_image(tmp_path / "photo.jpg")


def test_a_predicted_sample_has_the_exact_masks_that_are_not_empty(photo):
    found = detections()
    sample = predicted_sample(photo, found)
    (ring,) = sample.instances
    assert (ring.class_id, ring.box, ring.score) == (2, (3, 4, 19, 18), 0.9)
    assert np.array_equal(mask_of(ring, sample), decode(found.rle[0]))
    boxes = predicted_sample(photo, detections(masks=False)).instances
    assert [(i.box, i.segmentation) for i in boxes] == [(box, None) for box in BOXES[:2]]


@each_format
def test_a_real_models_objects_read_back_as_editable_polygons(tmp_path, to):
    write_shapes(tmp_path / "photos", 3, seed=5)
    predictor = Predictor(ROOT / "models/shapes.onnx", "cpu", 1)
    found = {photo: predictor(photo) for photo in sorted(tmp_path.glob("photos/*.png"))}
    with open_prelabels(tmp_path / "out", to, "shapes.onnx") as add:
        for photo, predicted in found.items():
            add(photo.stem, photo, predicted)
    dataset = load_dataset(tmp_path / "out")
    assert dataset.class_names == predictor.spec.class_names
    for sample, predicted in zip(dataset.samples, found.values(), strict=True):
        assert [i.class_id for i in sample.instances] == predicted.class_id.tolist()
        for instance, mask in zip(sample.instances, predicted.mask, strict=True):
            written = mask_of(instance, sample)
            assert (written & mask).sum() / (written | mask).sum() >= 0.95
            assert sum(map(len, instance.segmentation)) // 2 <= 40


@each_format
@pytest.mark.parametrize("masks", [True, False])
def test_every_object_with_an_area_is_kept_and_credited_to_the_model(tmp_path, photo, to, masks):
    out = tmp_path / "out"
    with open_prelabels(out, to, "m.onnx") as add:
        add("clip/frame-000030", photo, detections(masks=masks))
        add("clip_frame-000030", photo, detections(masks=masks)[:0])
    dataset = load_dataset(out)
    assert (dataset.class_names, dataset.has_masks) == (NAMES, masks)
    counts = {sample.path.name: len(sample.instances) for sample in dataset.samples}
    assert counts == {"clip_frame-000030.jpg": 2, "clip_frame-000030-2.jpg": 0}
    boxes = [(3, 4, 19, 18), (30, 4, 31, 9)] if masks else BOXES[:2]
    assert [box for _, box in objects(dataset)] == [pytest.approx(b, abs=1e-4) for b in boxes]
    marked = {"coco": "annotations.json", "yolo": "data.yaml", "labelme": "clip_frame-000030.json"}
    text = (out / marked[to]).read_text()
    assert "Model-labelled by m.onnx" in text
    if to == "coco":
        assert [record["score"] for record in json.loads(text)["annotations"]] == [0.9, 0.8]
    elif to == "labelme":
        assert json.loads(text)["shapes"][0]["description"].endswith("score 0.90")


@each_format
def test_an_interrupted_run_leaves_a_whole_dataset(tmp_path, photo, to):
    with pytest.raises(KeyboardInterrupt), open_prelabels(tmp_path / "out", to, "m") as add:
        add("a", photo, detections())
        with pytest.raises(InputError, match=r"gone\.jpg"):
            add("b", tmp_path / "gone.jpg", detections())
        raise KeyboardInterrupt
    dataset = load_dataset(tmp_path / "out")
    assert (len(dataset), len(objects(dataset)), len(dataset.problems)) == (1, 2, 0)


def test_earlier_labels_are_never_written_over(tmp_path, photo):
    with open_prelabels(tmp_path / "out", "labelme", "m") as add:
        add("a", photo, detections())
    corrected = put(tmp_path / "out/a.json", "corrected")
    with (
        pytest.raises(InputError, match="a person has corrected"),
        open_prelabels(tmp_path / "out", "labelme", "m") as add,
    ):
        add("a", photo, detections())
    assert corrected.read_text() == "corrected"


@each_format
def test_a_marked_folder_is_read_when_given_and_named_when_passed_over(tmp_path, photo, to):
    out = put(tmp_path / "data/batch" / FOLDER_MARKER, "").parent
    with open_prelabels(out, to, "m") as add:
        add("new", photo, detections())
    assert len(objects(load_dataset(out))) == 2
    with pytest.raises(InputError, match=r"their own folder: .*batch"):
        load_dataset(out.parent)
    coco(out.parent, PHOTOS)
    dataset = load_dataset(out.parent)
    assert (len(dataset), noted(dataset, "`predict` labelled")) == (2, 1)
