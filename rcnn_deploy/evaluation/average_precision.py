"""COCO's average precision of boxes and masks. Tests hold it equal to pycocotools'."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.assignment import AREAS, IGNORED, OVERLAPS, TRUE
from rcnn_deploy.evaluation.marking import Kind, Marking, mark
from rcnn_deploy.evaluation.thresholds import best_threshold

# AP is the area under the whole precision-recall curve, so it needs the doubtful detections too.
LOW_SCORE_THRESHOLD = 0.05
RECALLS = np.linspace(0, 1, 101)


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

    def ap(self, kind: str, overlap: str = "") -> float:
        """As in `ap("box", "50")`, for a kind that was scored."""
        return getattr(self, f"{kind}_ap{overlap}")


@dataclass(frozen=True)
class Scores(Figures):
    """The mean over the classes that the model knows and the data has objects of."""

    images: int
    truncated_images: int  # those in which the model reached its max_detections
    by_class: dict[str, Figures]
    by_size: dict[str, Figures]  # COCO's sizes, of those that occur
    unknown_classes: tuple[str, ...]  # labelled, but not the model's
    unlabelled_classes: tuple[str, ...]  # the model's, but with no labelled object
    best_threshold: float | None  # the score with the best F1; None if nothing matches

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def average_precision(dataset: Dataset, detections: Iterable[Detections]) -> Scores:
    """Score one `Detections` for each sample, in order. Only boxes and run lengths are kept."""
    return score(mark(dataset, detections))


def score(marking: Marking) -> Scores:
    def figures(size: str) -> tuple[Figures, list[Figures]]:
        """The mean, and each class that has objects of this size."""
        objects = marking.objects(size)
        aps = {k: precision_curves(marking, k, size).mean(axis=2) for k in {"box", marking.kind}}

        def mean(classes: Any) -> Figures:
            values: dict[str, Any] = dict.fromkeys(("mask_ap", "mask_ap50", "mask_ap75"))
            for kind, ap in aps.items():
                for suffix, overlaps in (("", slice(None)), ("50", 0), ("75", 5)):
                    values[f"{kind}_ap{suffix}"] = float(ap[classes, overlaps].mean())
            return Figures(int(objects[classes].sum()), **values)

        return mean(objects > 0), [mean(index) for index in np.flatnonzero(objects)]

    overall, by_class = figures("all")
    return Scores(
        **asdict(overall),
        images=len(marking.photos),
        truncated_images=sum(photo.found.truncated for photo in marking.photos),
        by_class=dict(zip((marking.names[c] for c in marking.scored), by_class, strict=True)),
        by_size={s: figures(s)[0] for s in AREAS if s != "all" and marking.objects(s).any()},
        unknown_classes=marking.unknown_classes,
        unlabelled_classes=marking.unlabelled_classes,
        best_threshold=best_threshold(marking),
    )


def precision_curves(marking: Marking, kind: Kind, size: str = "all") -> NDArray[np.float64]:
    """[scored class, overlap, recall]. A class with no object of this size has zeros."""
    class_id, confidence, outcome = marking.predictions(kind)
    within_limit = np.concatenate([photo.within_limit for photo in marking.photos])
    order = np.argsort(-confidence, kind="stable")
    order = order[within_limit[order]]
    class_id, outcome = class_id[order], outcome[list(AREAS).index(size)][:, order]
    curves = np.zeros((len(marking.scored), len(OVERLAPS), len(RECALLS)))
    for curve, index, objects in zip(curves, marking.scored, marking.objects(size), strict=True):
        for overlap, ranked in enumerate(outcome[:, class_id == index] if objects else ()):
            curve[overlap] = precision_curve(ranked[ranked != IGNORED] == TRUE, objects)
    return curves


def precision_curve(is_true: NDArray[np.bool_], objects: int) -> NDArray[np.float64]:
    """The best precision at or beyond each of `RECALLS`, from predictions ranked best first."""
    ranks = np.flatnonzero(is_true) + 1
    hits = np.arange(1, len(ranks) + 1)
    envelope = np.maximum.accumulate((hits / ranks)[::-1])[::-1]
    return np.append(envelope, 0)[np.searchsorted(hits / objects, RECALLS)]
