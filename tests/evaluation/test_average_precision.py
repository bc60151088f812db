import json
import weakref
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.evaluation.average_precision import average_precision
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled, objects, scenes


def test_figures_worked_by_hand(capsys):
    # The cat's box has IoU 0.775, which passes 6 of the 10 overlaps; its mask's 0.525 passes 1.
    cat = ((0, 0, 40, 31), 0, 0.9)
    # A false dog outranks the true one, so precision is 1/2 at every recall.
    dogs = [(LEFT, 1, 0.8), (RIGHT, 1, 0.7)]
    detections = found(cat, *dogs, outlines=[(0, 0, 40, 21), LEFT, RIGHT])
    scores = average_precision(labelled([(LEFT, 0), (RIGHT, 1)]), [detections])
    by_class = {name: (each.box_ap, each.mask_ap) for name, each in scores.by_class.items()}
    assert by_class == {"cat": pytest.approx((0.6, 0.1)), "dog": pytest.approx((0.5, 0.5))}
    assert (scores.box_ap, scores.box_ap50, scores.box_ap75) == pytest.approx((0.55, 0.75, 0.75))
    assert (scores.mask_ap, scores.mask_ap50, scores.mask_ap75) == pytest.approx((0.3, 0.75, 0.25))
    assert list(scores.by_size) == ["medium"]
    assert json.loads(json.dumps(scores.to_json()))["by_class"]["dog"]["objects"] == 1
    assert capsys.readouterr() == ("", "")


@given(objects, objects)
def test_the_labels_themselves_score_one(first, second):
    images = [[(LEFT, 0, 1.0), *first], second]
    dataset = labelled(*([row[:2] for row in rows] for rows in images))
    scores = average_precision(dataset, (found(*rows) for rows in images))
    assert (scores.box_ap, scores.mask_ap) == pytest.approx((1, 1))
    assert scores.objects == 1 + len(first) + len(second)


def test_finding_nothing_scores_zero():
    scores = average_precision(labelled([(LEFT, 0)]), [found()])
    assert (scores.box_ap, scores.mask_ap) == (0, 0)


def test_a_detection_in_a_crowd_is_not_a_mistake_but_one_in_an_empty_image_is():
    stray = ((70, 70, 80, 80), 0, 0.9)
    crowded = labelled([(LEFT, 0), (RIGHT, 0, True)])
    assert average_precision(crowded, [found(stray, (LEFT, 0, 0.5))]).mask_ap == pytest.approx(1)
    empty = labelled([(LEFT, 0)], [])
    assert average_precision(empty, [found((LEFT, 0, 0.5)), found(stray)]).mask_ap == 0.5


@pytest.mark.parametrize(("in_labels", "in_model"), [(True, False), (False, True)])
def test_masks_are_scored_only_if_both_sides_have_them(in_labels, in_model):
    dataset = labelled([(LEFT, 0)], masks=in_labels)
    scores = average_precision(dataset, [found((LEFT, 0, 0.9), masks=in_model)])
    assert (scores.box_ap, scores.mask_ap, scores.mask_ap50) == (pytest.approx(1), None, None)


def test_classes_are_matched_by_name_and_the_rest_are_named():
    dataset = labelled([(LEFT, 0), (RIGHT, 1)], names=("Café", "dog", "unused"))
    detections = found((RIGHT, 0, 0.9), (LEFT, 1, 0.8), names=("bird", "cafe\u0301"))
    scores = average_precision(dataset, [detections])
    assert (list(scores.by_class), scores.box_ap) == (["Café"], pytest.approx(1))
    assert (scores.unknown_classes, scores.unlabelled_classes) == (("dog",), ("bird",))


def test_names_that_differ_only_in_case_stay_apart_where_a_side_has_both():
    detections = found((RIGHT, 1, 0.9), (LEFT, 0, 0.8), names=("A", "a"))
    scores = average_precision(labelled([(LEFT, 0)], names=("A",)), [detections])
    assert (scores.box_ap, scores.unlabelled_classes) == (pytest.approx(1), ("a",))


def test_more_than_a_hundred_objects_in_an_image_can_all_be_found():
    cells = [(x, y, x + 8, y + 8) for x in range(0, 88, 8) for y in range(0, 88, 8)]
    dataset, rows = labelled([(cell, 0) for cell in cells]), [(cell, 0, 0.9) for cell in cells]
    assert average_precision(dataset, [found(*rows)]).box_ap == pytest.approx(1)
    # A false one lowers the precision, but takes no true one's place.
    assert average_precision(dataset, [found((LEFT, 0, 1), *rows)]).box_ap == pytest.approx(
        121 / 122
    )


@pytest.mark.parametrize(("strays", "expected"), [(99, 0.01), (100, 0)])
def test_with_sparser_labels_a_hundred_detections_of_a_class_count(strays, expected):
    detections = found(*[(RIGHT, 0, 0.9)] * strays, (RIGHT, 1, 0.9), (LEFT, 0, 0.5), masks=False)
    assert average_precision(labelled([(LEFT, 0)]), [detections]).box_ap == pytest.approx(expected)


@given(scenes())
def test_every_figure_equals_pycocotools(scene):
    dataset, detections = scene
    scores = average_precision(dataset, detections)
    images = [{"id": i, "height": 100, "width": 100} for i in range(len(dataset))]

    def indexed(rows):
        coco = COCO()
        numbered = [row | {"id": index} for index, row in enumerate(rows, start=1)]
        categories = [{"id": 1}, {"id": 2}]
        coco.dataset = {"images": images, "categories": categories, "annotations": numbered}
        coco.createIndex()
        return coco

    truth = []
    for image, sample in enumerate(dataset.samples):
        for each in sample.instances:
            [row] = found((each.box, each.class_id, 1)).to_coco(image)
            truth.append(row | {"iscrowd": each.crowd, "area": np.prod(row["bbox"][2:])})
    results = [row for image, each in enumerate(detections) for row in each.to_coco(image)]
    for kind, prefix in (("bbox", "box"), ("segm", "mask")):
        for row in results:
            mask_area = coco_mask.area(row["segmentation"])
            row["area"] = mask_area if kind == "segm" else np.prod(row["bbox"][2:])
        evaluation = COCOeval(indexed(truth), indexed(results), kind)
        evaluation.params.maxDets = [100, 100, 100]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        ours = [getattr(scores, f"{prefix}_ap{suffix}") for suffix in ("", "50", "75")]
        sizes = map(scores.by_size.get, ("small", "medium", "large"))
        ours += [getattr(figures, f"{prefix}_ap", -1) for figures in sizes]
        assert ours == pytest.approx(evaluation.stats[:6].tolist(), abs=1e-12)


def test_earlier_detections_are_let_go():
    alive = weakref.WeakValueDictionary()

    def stream():
        for index in range(5):
            assert len(alive) <= 2
            alive[index] = detections = found((LEFT, 0, 0.9))
            yield detections

    assert average_precision(labelled(*[[(LEFT, 0)]] * 5), stream()).images == 5


@pytest.mark.parametrize(
    ("dataset", "detections", "message"),
    [
        (labelled([(LEFT, 0, True)]), found(), "no labelled object"),
        (
            labelled([(LEFT, 0)]),
            found(names=("fish",)),
            "finds fish, but the data's objects are cat",
        ),
        (labelled([(LEFT, 0)]), replace(found(), image_size=(50, 60)), "0.png was labelled at"),
    ],
)
def test_what_has_no_ap_is_refused(dataset, detections, message):
    with pytest.raises(InputError, match=message):
        average_precision(dataset, [detections])


def test_it_equals_pycocotools_reading_a_real_file_by_itself(shared):
    [file] = (shared / "data" / "coco").rglob("*.json")
    dataset, truth = load_dataset(file), COCO(file)
    # COCO's own boxes around crowds are a pixel short; the reader takes them from the masks.
    for crowd in truth.loadAnns(truth.getAnnIds(iscrowd=True)):
        crowd["bbox"] = coco_mask.toBbox(truth.annToRLE(crowd)).tolist()
    image_ids = {image["file_name"]: image["id"] for image in truth.dataset["images"]}
    category_ids = {category["name"]: category["id"] for category in truth.dataset["categories"]}
    rng = np.random.default_rng(0)
    detections, results = [], []
    for sample in dataset.samples:
        size = (sample.height, sample.width)
        kept = [instance for instance in sample.instances * 2 if rng.random() < 0.6]
        boxes = np.reshape([instance.box for instance in kept], (-1, 4))
        boxes += np.tile(rng.normal(0, 2, (len(kept), 2)), 2)
        ids, masks = [i.class_id for i in kept], [i.rle(*size) for i in kept]
        labels = Detections.from_labels(boxes, ids, dataset.class_names, size, masks)
        detections.append(replace(labels, confidence=rng.random(len(kept), np.float32)))
        results += detections[-1].to_coco(image_ids[sample.path.name], category_ids)

    scores = average_precision(dataset, detections)
    for kind, prefix in (("bbox", "box"), ("segm", "mask")):
        evaluation = COCOeval(truth, truth.loadRes(results), kind)
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        ours = [getattr(scores, f"{prefix}_ap{suffix}") for suffix in ("", "50", "75")]
        assert 0.2 < ours[0] < 0.9
        assert ours == pytest.approx(evaluation.stats[:3].tolist(), abs=1e-6)
