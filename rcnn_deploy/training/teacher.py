"""Distilling: a teacher's objects as the labels of photos that have none."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.core.contract import Metadata
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.files.outputs import claim_files
from rcnn_deploy.core.images import image_size
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.progress import track
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.labels.geometry import Box
from rcnn_deploy.data.loading import split_photos
from rcnn_deploy.data.photo_search import find_photos
from rcnn_deploy.data.predictions import predicted_sample
from rcnn_deploy.training.state import LAST, TEACHER

# A prediction under the teacher's threshold, but over this share of it, is doubtful, and training
# ignores its region. One that overlaps a sure object by this IoU is a duplicate, and is dropped.
DOUBTFUL_SHARE, DUPLICATE_IOU = 0.5, 0.1

Predict = Callable[[Sequence[Path]], Iterator[Detections]]


@dataclass(frozen=True)
class Teacher:
    name: str
    open: Callable[[], tuple[Metadata[Any], Predict]]


def as_labels(found: Detections, threshold: float) -> Detections:
    """The objects that a model reports, and its doubtful ones as regions to ignore."""
    is_sure = found.confidence >= threshold
    is_apart = box_iou(found.xyxy, found.xyxy[is_sure]).max(1, initial=0) < DUPLICATE_IOU
    is_doubtful = is_apart & (found.confidence >= DOUBTFUL_SHARE * threshold)
    return replace(found, crowd=~is_sure)[is_sure | is_doubtful]


class TeacherLabels(BaseModel):
    """What a teacher found. A run keeps it, since another machine's results differ slightly."""

    teacher: str
    class_names: tuple[str, ...]
    has_masks: bool
    training_photos: frozenset[str]  # The teacher's own.
    # By photo's digest: each object's class, box, whether it is doubtful, and its run lengths.
    objects: dict[str, list[tuple[int, Box, bool, str | None]]]

    @classmethod
    def ask(cls, teacher: Teacher, photos: Sequence[Sample], boxes_only: bool) -> Self:
        info, predict = teacher.open()
        spec, objects = info.spec, {}
        results = track("Asking the teacher", predict([each.path for each in photos]), len(photos))
        for photo, found in zip(photos, results, strict=True):
            labels = as_labels(found, spec.score_threshold)
            objects[photo.digest] = [
                (each.class_id, each.box, each.crowd, getattr(each.segmentation, "counts", None))
                for each in predicted_sample(photo.path, labels).instances
            ]
        return cls(
            teacher=teacher.name,
            class_names=spec.class_names,
            has_masks=spec.masks and not boxes_only,
            training_photos=info.training_photos,
            objects=objects,
        )

    @classmethod
    def load(cls, run: Path) -> Self:
        try:
            return cls.model_validate_json((run / TEACHER).read_bytes())
        except (OSError, ValidationError):
            raise InputError(
                f"{run / TEACHER} is missing or damaged. Start a new run with --from {run / LAST}."
            ) from None

    def save(self, run: Path) -> None:
        claim_files(run, [TEACHER], "teacher's record")
        write_bytes(run / TEACHER, self.model_dump_json().encode())

    def splits(
        self,
        photos: Sequence[Sample],
        held_out: Sequence[Sample],
        seed: int,
        by_likeness: bool = True,
    ) -> tuple[Dataset, Dataset]:
        """(training, validation). Without `held_out`, `seed` chooses some of `photos`."""
        train, val = (
            Dataset(tuple(map(self._labelled, part)), self.class_names, self.has_masks)
            for part in (photos, held_out)
        )
        parts = split_photos(train, val, seed, by_likeness)
        if not all(part.has_objects for part in parts):
            raise InputError(
                f"{self.teacher} finds objects in too few of these photos to train on some and "
                "judge on others. Give more photos of its classes."
            )
        return parts

    def _labelled(self, photo: Sample) -> Sample:
        size, rows = photo.objects.image_size, self.objects.get(photo.digest)
        ids, boxes, crowd, counts = zip(*rows, strict=True) if rows else [()] * 4
        masks = tuple(RleMask(each, *size) for each in counts) if self.has_masks else None
        objects = Detections.ground_truth(boxes, ids, self.class_names, size, masks, crowd)
        return replace(photo, objects=objects)


def unlabelled_photos(
    folders: Sequence[Path], find: Callable[[Path], list[Path]] = find_photos
) -> tuple[Sample, ...]:
    """Every photo under `folders`, with its digest."""
    paths = dict.fromkeys(path for folder in folders for path in find(folder))
    samples = tuple(
        Sample(path, Detections.from_labels([], [], (), image_size(path))) for path in paths
    )
    return Dataset(samples, (), has_masks=False).with_digests().samples
