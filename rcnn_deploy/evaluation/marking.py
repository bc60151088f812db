"""A model's predictions, each matched to a label and marked right or wrong, for every figure."""

import shlex
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.labels.entries import clean_name
from rcnn_deploy.evaluation.assignment import AREAS, Assignment, BySize, Shapes, assign, is_of_size
from rcnn_deploy.evaluation.spelling import resembles
from rcnn_deploy.evaluation.wording import as_text

COCO_DETECTION_LIMIT = 100
Kind = Literal["box", "mask"]


@dataclass(frozen=True)
class Photo:
    """`found` is best first, and holds its masks as run lengths. No pixels are kept."""

    sample: Sample
    to_find: BySize
    found: Detections
    class_id: NDArray[np.int32]  # of `found`, as indices into `Marking.names`
    within_limit: NDArray[np.bool_]  # of `found`: whether AP counts it
    assignments: dict[Kind, Assignment]
    # By label: the name that it was given, where it counts as the class that this misspells.
    misspelt: Mapping[int, str] = field(default_factory=dict)

    @property
    def labels(self) -> Detections:
        return self.sample.objects

    @property
    def path(self) -> str:
        return as_text(self.sample.shown_path)


@dataclass(frozen=True)
class Marking:
    photos: list[Photo]
    names: tuple[str, ...]  # the data's classes, then those of the model's that have no label
    scored: list[int]  # the classes that the model knows and the data has objects of
    unknown_classes: tuple[str, ...]
    unlabelled_classes: tuple[str, ...]
    kind: Kind  # the finest that both sides have

    def objects(self, size: str = "all") -> NDArray[np.intp]:
        """How many labels of each class in `scored` are there to find."""
        ids = [photo.labels.class_id[photo.to_find[size]] for photo in self.photos]
        return np.bincount(np.concatenate(ids), minlength=len(self.names))[self.scored]

    def predictions(self, kind: Kind) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Class, score and `Assignment.outcome`, over the predictions of all photos."""
        return (
            np.concatenate([photo.class_id for photo in self.photos]),
            np.concatenate([photo.found.confidence for photo in self.photos]),
            np.concatenate([photo.assignments[kind].outcome for photo in self.photos], axis=-1),
        )


def mark(dataset: Dataset, detections: Iterable[Detections]) -> Marking:
    """Take one `Detections` for each sample, in order."""
    labelled = labelled_classes(dataset)
    # COCO counts 100 detections of a class in an image. Denser labels could never all be found.
    objects = (sample.objects for sample in dataset.samples)
    most = max(np.bincount(each.class_id[~each.crowd]).max(initial=0) for each in objects)
    limit = COCO_DETECTION_LIMIT if most <= COCO_DETECTION_LIMIT else None

    photos: list[Photo] = []
    for sample, found in zip(dataset.samples, detections, strict=True):
        if found.image_size != (sample.height, sample.width):
            raise InputError(
                f"{sample.path} was labelled at {sample.width}×{sample.height}, but its detections "
                f"are for an image of {found.image_size[1]}×{found.image_size[0]}."
            )
        if not photos:
            matched = match_classes(found.class_names, labelled)
            unlabelled = tuple(name for name, index in matched.items() if index is None)
            class_ids = {name: index for name, index in matched.items() if index is not None}
            class_ids |= {name: i for i, name in enumerate(unlabelled, len(dataset.class_names))}
        photos.append(_mark_photo(sample, found, class_ids, limit, dataset.has_masks))
    scored = [index for index in labelled if index in class_ids.values()]
    return Marking(
        photos,
        names=dataset.class_names + unlabelled,
        scored=scored,
        unknown_classes=tuple(name for index, name in labelled.items() if index not in scored),
        unlabelled_classes=unlabelled,
        kind="mask" if all("mask" in photo.assignments for photo in photos) else "box",
    )


def _mark_photo(
    sample: Sample, found: Detections, class_ids: Mapping[str, int], limit: int | None, masks: bool
) -> Photo:
    found = found[np.argsort(-found.confidence, kind="stable")]
    found = found.encoded() if masks else replace(found, instance_masks=None)
    class_id = np.array([class_ids[found.class_names[i]] for i in found.class_id], np.int32)
    within_limit = np.zeros(len(found), bool)
    for index in np.unique(class_id):
        within_limit[np.flatnonzero(class_id == index)[:limit]] = True

    labels = sample.objects
    boxes = Shapes.of_boxes(labels)
    # A label's size is its mask's where there is one, even when boxes are judged.
    finest = Shapes.of_masks(labels) if masks else boxes
    to_find = {size: ~labels.crowd & is_of_size(finest.area, size) for size in AREAS}
    assignments: dict[Kind, Assignment] = {
        "box": assign(Shapes.of_boxes(found), class_id, boxes, labels, to_find)
    }
    if found.instance_masks is not None:
        assignments["mask"] = assign(Shapes.of_masks(found), class_id, finest, labels, to_find)
    return Photo(sample, to_find, found, class_id, within_limit, assignments)


def labelled_classes(dataset: Dataset) -> dict[int, str]:
    """The names of the classes that have an object to find, by id."""
    if not (used := dataset.used_classes):
        raise InputError("The data has no labelled object to find, so it has no AP.")
    return {index: name for index, name in enumerate(dataset.class_names) if name in used}


def match_classes(model: Sequence[str], labelled: Mapping[int, str]) -> dict[str, int | None]:
    """Each of the model's names as the data's class id. Case counts only between like names."""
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
        alike = (f"{old}={new}" for old in names for new in model if resembles(old, new))
        pair = next(alike, f"{names[0]}={model[0]}")
        raise InputError(
            f"The model finds {listing(model, 10)}, but the data's objects are "
            f"{listing(names, 10)}. Classes are matched by name. To pair them, give "
            f"`evaluate` or `tune` --class-map {shlex.quote(pair)}."
        )
    return class_ids
