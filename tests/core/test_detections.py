import json
import pickle
import tracemalloc

import numpy as np
import pytest
from pycocotools import mask as coco_mask

from rcnn_deploy import Detections, InputError, draw
from rcnn_deploy.core import masks
from rcnn_deploy.core.spec import ModelSpec

BOXES = [[2, 1, 8, 5], [6.25, 3, 12, 9]]


def detections(boxes=BOXES, size=(10, 16), grid=1.0, **spec):
    count = len(boxes)
    outputs = {
        "boxes": np.float32([[*boxes, [0, 0, 0, 0]]]),
        "scores": np.float32([[0.9, 0.6] * 51]),
        "class_ids": np.int32([[1, 0] * 51]),
        "masks": np.broadcast_to(np.float32(grid), (1, count + 1, 28, 28)),
        "num_detections": np.int32([count]),
    }
    return Detections.from_outputs(outputs, 0, ModelSpec(class_names=("cat", "犬"), **spec), size)


def test_fields_and_printing():
    found = detections()
    assert found.xyxy.tolist() == BOXES
    assert found.class_name.tolist() == ["犬", "cat"]
    assert found.mask.shape == (2, 10, 16)
    assert found.mask[0, 1:5, 2:8].all()
    assert found.area.tolist() == found.mask.sum(axis=(1, 2)).tolist() == [24, 36]
    assert found.polygons[0][0].tolist() == [[2, 1], [2, 5], [8, 5], [8, 1]]
    assert repr(found).splitlines()[::2] == [
        "Detections: 2 objects in a 16×10 image",
        "   1  cat  0.60  (6.2, 3.0, 12.0, 9.0)",
    ]


def test_indexing_filtering_iterating_and_pickling():
    found = detections()
    for key in (1, -1, slice(1, None), [1], found.confidence < 0.7, found.class_name == "cat"):
        assert found[key].xyxy.tolist() == BOXES[1:]
        np.testing.assert_array_equal(found[key].mask, found.mask[1:])
    assert list(found) == [found[0], found[1]] != [found[1], found[0]]
    assert len(found[[]]) == 0
    assert pickle.loads(pickle.dumps(found)) == found
    with pytest.raises(IndexError):
        found[2]


def test_nothing_found_gives_empty_arrays():
    found = detections([])
    assert (found.xyxy.shape, found.mask.shape, found.area.shape) == ((0, 4), (0, 10, 16), (0,))
    assert found.rle == found.polygons == found.to_coco() == found.to_dict()["detections"] == []
    assert len(found[found.class_name == "cat"]) == 0


def test_rounded_paste_rounds_half_to_even_and_drops_empty_boxes():
    boxes = [[1.5, 1, 2.5, 5], [0.5, 1.5, 4.5, 5.5]]
    found = detections(boxes, mask_paste="rounded")
    assert found.xyxy.tolist() == boxes[1:]
    assert found.class_name.tolist() == ["cat"]
    assert coco_mask.toBbox(found.rle[0]).tolist() == [0, 2, 4, 4]
    assert len(detections(boxes)) == 2


def test_a_result_that_reached_the_cap_says_so_everywhere():
    below, capped = detections(max_detections=3), detections(max_detections=2)
    assert below.truncated is False and "truncated" not in repr(below)
    assert json.loads(below.to_json())["truncated"] is False
    for found in (capped, capped[0], capped[[]], pickle.loads(pickle.dumps(capped))):
        assert found.truncated is True and json.loads(found.to_json())["truncated"] is True
        assert "truncated at the model's max_detections" in repr(found)


def test_the_cap_counts_boxes_that_rounding_empties():
    found = detections([[1.5, 1, 2.5, 5], [1, 1, 5, 5]], mask_paste="rounded", max_detections=2)
    assert len(found) == 1 and found.truncated


def test_a_boxes_only_model_has_no_masks():
    found = detections(masks=False)
    assert found.mask is found.rle is found.polygons is None
    assert found.area.tolist() == [24, 34.5]
    assert "segmentation" not in found.to_coco()[0]


def test_masks_are_pasted_once_and_only_when_asked_for(monkeypatch):
    pasted, paste = [], masks.paste
    monkeypatch.setattr(masks, "paste", lambda *given: pasted.append(given) or paste(*given))
    found = detections()
    assert repr(found[found.confidence > 0]) and not pasted
    assert found[0].rle and len(pasted) == 1
    assert found.mask is found.mask and found.to_json() and len(pasted) == 2


def test_drawing_and_json_never_hold_a_plane_for_each_object():
    boxes = [[15 * i, 9 * i, 15 * i + 300, 9 * i + 400] for i in range(100)]
    found = detections(boxes, (1500, 2000), grid=np.tri(28))
    image = np.zeros((1500, 2000, 3), np.uint8)
    draw(image[:10, :16], detections())
    tracemalloc.start()
    draw(image, found)
    found.to_json()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * image.nbytes


def test_json_and_coco():
    found = detections()
    first = json.loads(found.to_json())["detections"][0]
    rle = first.pop("rle")
    assert first == {"class_id": 1, "class_name": "犬", "confidence": 0.9, "xyxy": [2, 1, 8, 5]}
    np.testing.assert_array_equal(coco_mask.decode(rle), found.mask[0])
    expected = {"image_id": 7, "category_id": 2, "bbox": [2, 1, 6, 4], "score": 0.9}
    assert found.to_coco(7)[0] == expected | {"segmentation": rle}
    assert [row["category_id"] for row in found.to_coco(7, {"cat": 17, "犬": 0})] == [0, 17]
    with pytest.raises(InputError, match="no id for 犬"):
        found.to_coco(7, {"cat": 17})


def test_crops_and_the_instance_map():
    image = np.full((10, 16, 3), 9, np.uint8)
    found = detections(grid=np.tri(28))
    assert [crop.shape for crop in found.crops(image)] == [(4, 6, 3), (6, 6, 3)]
    np.testing.assert_array_equal(
        found.crops(image, masked=True)[0][..., 0], 9 * found.mask[0, 1:5, 2:8]
    )
    with pytest.raises(InputError, match="16×10 image"):
        found.crops(image[:5])
    assert detections().instance_map()[4, [0, 2, 7, 8]].tolist() == [0, 1, 1, 2]


def test_labels_have_masks_but_no_scores():
    found = detections()
    labels = Detections.from_labels(BOXES, [1, 0], ["cat", "犬"], (10, 16), found.rle)
    np.testing.assert_array_equal(labels.mask, found.mask)
    assert "confidence" not in labels.to_dict()["detections"][0]
    assert len(Detections.from_labels([], [], ["cat"], (10, 16))) == 0
    for class_id, size, cause in (
        ([1], (10, 16), "shapes"),
        ([0, 2], (10, 16), "2 class names"),
        ([0, 1], (16, 10), "mask's size"),
    ):
        with pytest.raises(InputError, match=cause):
            Detections.from_labels(BOXES, class_id, ["cat", "犬"], size, found.rle)


def test_to_supervision():
    supervision = pytest.importorskip("supervision")
    converted = detections().to_supervision()
    assert isinstance(converted, supervision.Detections)
    assert converted.area.tolist() == [24, 36]
    assert converted[converted.confidence > 0.7]["class_name"].tolist() == ["犬"]
