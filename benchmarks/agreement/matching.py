"""An exported file's objects against those that `benchmarks.frameworks predict` wrote."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from pycocotools import mask as coco_mask

from rcnn_deploy import Detections, Predictor
from rcnn_deploy.core import contract
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.images import load_image
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision
from rcnn_deploy.evaluation.matching import pair_up, same_class_overlap

SAME_IOU = 0.9
LIMITS = {
    "unresized_unmatched": 0,
    "box_error_px": 0.01,
    "score_error": 1e-4,
    "mask_probability_error": 1e-3,
    "val_unmatched_share": 0.02,
    "box_ap_difference": 0.2,
    "mask_ap_difference": 0.2,
}


def misses(figures: dict[str, float]) -> list[str]:
    return [key for key, limit in LIMITS.items() if not figures[key] <= limit]


def without_resizing(predictor: Predictor, photos: list[Path], judged: Path) -> dict[str, float]:
    """The largest differences between matched objects."""
    names = {
        "box_error_px": (contract.BOXES, "boxes"),
        "score_error": (contract.SCORES, "scores"),
        "mask_probability_error": (contract.MASKS, "mask_probabilities"),
    }
    figures = {"unresized_objects": 0, "unresized_unmatched": 0} | dict.fromkeys(names, 0.0)
    for photo in photos:
        pixels = load_image(photo)
        outputs = predictor.session.run(pixels[None], score_threshold=LOW_SCORE_THRESHOLD)
        ours = Detections.from_outputs(outputs, 0, predictor.spec, pixels.shape[:2])
        with np.load(judged / f"{photo.stem}.npz") as file:
            stored = dict(file)
        theirs = _as_detections(stored, ours)
        pairs = pair_up(same_class_overlap(theirs, ours), SAME_IOU)
        figures["unresized_objects"] += len(theirs)
        figures["unresized_unmatched"] += len(theirs) + len(ours) - 2 * len(pairs)
        for key, (output, name) in names.items():
            errors = [np.abs(stored[name][i] - outputs[output][0][j]).max() for i, j in pairs]
            figures[key] = float(np.max([figures[key], *errors]))
    if not figures["unresized_objects"]:
        raise CheckFailedError("The framework found nothing to compare. Train for more --steps.")
    return figures


def as_they_are(predictor: Predictor, dataset: Dataset, judged: Path) -> dict[str, float]:
    """Objects matched by their pasted masks, and each side's AP out of 100."""
    images = json.loads((judged / "found.json").read_bytes())["images"]
    by_name = {image["file_name"]: image for image in images}
    ours = [predictor(sample.path) for sample in dataset.samples]
    theirs = [
        _as_detections(by_name[sample.path.name], like)
        for sample, like in zip(dataset.samples, ours, strict=True)
    ]
    matched = sum(map(_count_same_masks, theirs, ours))
    counts = sum(map(len, theirs)), sum(map(len, ours))
    figures = {"val_objects": counts[0], "val_objects_ours": counts[1], "val_matched": matched}
    figures["val_unmatched_share"] = 1 - matched / max(*counts, 1)
    scores = [average_precision(dataset, found) for found in (theirs, ours)]
    for key in ("box_ap", "mask_ap"):
        expected, got = (100 * getattr(each, key) for each in scores)
        figures |= {key: expected, f"{key}_ours": got, f"{key}_difference": abs(got - expected)}
    return figures


def _as_detections(found: dict, like: Detections) -> Detections:
    boxes, ids, masks = found["boxes"], found["class_ids"], found.get("masks")
    labels = Detections.from_labels(boxes, ids, like.class_names, like.image_size, masks)
    return replace(labels, confidence=np.array(found["scores"], np.float32), scored=True)


def _count_same_masks(a: Detections, b: Detections) -> int:
    if not len(a) or not len(b):
        return 0
    boxes = same_class_overlap(a, b)
    masks = coco_mask.iou(a.rle, b.rle, [0] * len(b))
    # Two empty masks have no IoU, so their boxes decide.
    both_empty = (a.area == 0)[:, None] & (b.area == 0)[None]
    return len(pair_up(np.where(both_empty | (boxes < 0), boxes, masks), SAME_IOU))
