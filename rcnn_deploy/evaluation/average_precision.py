"""COCO's average precision of boxes and masks, computed by pycocotools."""

import shlex
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.labels.entries import clean_name

# AP is the area under the whole precision-recall curve, so it needs the doubtful detections too.
LOW_SCORE_THRESHOLD = 0.05
COCO_DETECTION_LIMIT = 100
SIZES = ("small", "medium", "large")

Annotation = dict[str, Any]
_MUTING = threading.Lock()


@dataclass(frozen=True)
class Figures:
    """From 0 to 1. AP averages the overlaps 0.5 to 0.95. Masks are None if either side has none."""

    objects: int  # labelled, and not crowds
    box_ap: float
    box_ap50: float
    box_ap75: float
    mask_ap: float | None
    mask_ap50: float | None
    mask_ap75: float | None


@dataclass(frozen=True)
class Scores(Figures):
    """The mean over the classes that the model knows and the data has objects of."""

    images: int
    truncated_images: int  # those in which the model reached its max_detections
    by_class: dict[str, Figures]
    by_size: dict[str, Figures]  # COCO's sizes, of those that occur
    unknown_classes: tuple[str, ...]  # labelled, but not the model's
    unlabelled_classes: tuple[str, ...]  # the model's, but with no labelled object

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def average_precision(dataset: Dataset, detections: Iterable[Detections]) -> Scores:
    """Score one `Detections` for each sample, in order. Only boxes and run lengths are kept."""
    crowding: Counter[tuple[int, int]] = Counter(
        (image, instance.class_id)
        for image, sample in enumerate(dataset.samples)
        for instance in sample.instances
        if not instance.crowd
    )
    if not crowding:
        raise InputError("The data has no labelled object to find, so it has no AP.")
    labelled = {index: dataset.class_names[index] for index in sorted({c for _, c in crowding})}

    found: list[Annotation] = []
    class_ids: dict[str, int | None] = {}
    masks, truncated = dataset.has_masks, 0
    for image, (sample, objects) in enumerate(zip(dataset.samples, detections, strict=True)):
        if objects.image_size != (sample.height, sample.width):
            raise InputError(
                f"{sample.path} was labelled at {sample.width}×{sample.height}, but its detections "
                f"are for an image of {objects.image_size[1]}×{objects.image_size[0]}."
            )
        class_ids = class_ids or _match_classes(objects.class_names, labelled)
        masks = masks and objects.instance_masks is not None
        truncated += objects.truncated
        found += _predictions(image, objects, class_ids, masks)

    scored = [index for index in labelled if index in class_ids.values()]
    truth = _truth(dataset)
    # COCO counts 100 detections of a class in an image. Denser labels could never all be found.
    limit = max(COCO_DETECTION_LIMIT, *crowding.values())
    boxes = _evaluate(dataset, truth, found, scored, limit, "bbox")
    outlines = _evaluate(dataset, truth, found, scored, limit, "segm") if masks else None

    def figures(classes: Sequence[int], size: int, objects: int) -> Figures:
        no_masks = (None, None, None)
        mask_aps = no_masks if outlines is None else _means(outlines, classes, size)
        return Figures(objects, *_means(boxes, classes, size), *mask_aps)

    every = range(len(scored))
    counted = [a for a in truth if not a["iscrowd"] and a["category_id"] in scored]
    class_counts = Counter(annotation["category_id"] for annotation in counted)
    size_counts = [
        sum(low <= annotation["area"] <= high for annotation in counted)
        for low, high in boxes.params.areaRng
    ]
    return Scores(
        **asdict(figures(every, 0, len(counted))),
        images=len(dataset),
        truncated_images=truncated,
        by_class={labelled[c]: figures([k], 0, class_counts[c]) for k, c in enumerate(scored)},
        by_size={
            name: figures(every, size, size_counts[size])
            for size, name in enumerate(SIZES, start=1)
            if size_counts[size]
        },
        unknown_classes=tuple(name for index, name in labelled.items() if index not in scored),
        unlabelled_classes=tuple(name for name, index in class_ids.items() if index is None),
    )


def _match_classes(model: Sequence[str], labelled: Mapping[int, str]) -> dict[str, int | None]:
    """Each of the model's names as the data's class id. Case counts only where it tells apart."""
    spellings = {clean_name(name) for name in (*model, *labelled.values())}
    exact = {clean_name(name): index for index, name in labelled.items()}
    folded = {name.casefold(): index for name, index in exact.items()}
    variants = Counter(name.casefold() for name in spellings)
    own = {clean_name(name) for name in model}

    def find(name: str) -> int | None:
        if name in exact:
            return exact[name]
        index = folded.get(name.casefold())
        if index is None or variants[name.casefold()] > 2 or clean_name(labelled[index]) in own:
            return None
        return index

    class_ids = {name: find(clean_name(name)) for name in model}
    if all(index is None for index in class_ids.values()):
        names = list(labelled.values())
        raise InputError(
            f"The model finds {listing(model, 10)}, but the data's objects are "
            f"{listing(names, 10)}. Classes are matched by name. To pair them, give "
            f"`evaluate` or `tune` --class-map {shlex.quote(f'{names[0]}={model[0]}')}."
        )
    return class_ids


def _annotation(image: int, class_id: int, box: Sequence[float]) -> Annotation:
    x1, y1, x2, y2 = box
    sides = [x2 - x1, y2 - y1]
    area = sides[0] * sides[1]
    return {"image_id": image, "category_id": class_id, "bbox": [x1, y1, *sides], "area": area}


def _predictions(
    image: int, objects: Detections, class_ids: Mapping[str, int | None], masks: bool
) -> list[Annotation]:
    annotations = []
    for i, name in enumerate(objects.class_name.tolist()):
        if (class_id := class_ids[name]) is not None:
            annotation = _annotation(image, class_id, objects.xyxy[i].tolist())
            annotation["score"] = float(objects.confidence[i])
            if masks and objects.instance_masks:
                annotation["segmentation"] = objects.instance_masks[i].rle()
            annotations.append(annotation)
    return annotations


def _truth(dataset: Dataset) -> list[Annotation]:
    annotations = []
    for image, sample in enumerate(dataset.samples):
        for instance in sample.instances:
            annotation = _annotation(image, instance.class_id, instance.box)
            annotation["iscrowd"] = int(instance.crowd)
            if rle := instance.rle(sample.height, sample.width):
                annotation = _sized_by_mask(annotation | {"segmentation": rle})
            annotations.append(annotation)
    return annotations


def _sized_by_mask(annotation: Annotation) -> Annotation:
    return annotation | {"area": float(coco_mask.area(annotation["segmentation"]))}


def _evaluate(
    dataset: Dataset,
    truth: list[Annotation],
    found: list[Annotation],
    classes: list[int],
    limit: int,
    kind: Literal["bbox", "segm"],
) -> COCOeval:
    images = [
        {"id": i, "height": s.height, "width": s.width} for i, s in enumerate(dataset.samples)
    ]

    def indexed(annotations: Iterable[Annotation]) -> COCO:
        coco: Any = COCO()
        coco.dataset = {
            "images": images,
            "categories": [{"id": index} for index in classes],
            # pycocotools takes an id of 0 for "no match".
            "annotations": [each | {"id": i} for i, each in enumerate(annotations, start=1)],
        }
        coco.createIndex()
        return coco

    with _muted_pycocotools():
        results = indexed(map(_sized_by_mask, found) if kind == "segm" else found)
        evaluation = COCOeval(indexed(truth), results, kind)
        evaluation.params.maxDets = [limit]
        evaluation.evaluate()
        evaluation.accumulate()
    return evaluation


@contextmanager
def _muted_pycocotools() -> Iterator[None]:
    """Redirecting stdout would also swallow what the program's other threads print."""
    namespaces = [vars(sys.modules[owner.__module__]) for owner in (COCO, COCOeval)]
    with _MUTING:
        for names in namespaces:
            names["print"] = lambda *_: None
        try:
            yield
        finally:
            for names in namespaces:
                del names["print"]


def _means(evaluation: COCOeval, classes: Sequence[int], size: int) -> tuple[float, float, float]:
    """AP, AP50 and AP75 from [overlap, recall, class, size, limit], where -1 is "no objects"."""
    precision = np.asarray(evaluation.eval["precision"])[:, :, list(classes), size, 0]
    by_overlap = precision[:, :, precision[0, 0] >= 0].mean(axis=(1, 2))
    return float(by_overlap.mean()), float(by_overlap[0]), float(by_overlap[5])
