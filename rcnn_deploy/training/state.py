"""A run's folder, and the one file in it from which the run resumes."""

from __future__ import annotations

import hashlib
import struct
import zipfile
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ValidationError

from rcnn_deploy.core.contract import read_digests, read_versioned_json, write_digests
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.masks import PolygonMask, RleMask
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.fields import refuse_if_newer
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.settings import TrainSettings

BEST, LAST, STATE = "best.keras", "last.keras", "state.npz"
LOG, CURVES, TEACHER = "log.csv", "curves.png", "teacher.json"
STATE_VERSION = 2


class Record(BaseModel):
    """Everything about a run but its arrays."""

    format_version: int = STATE_VERSION
    spec: ModelSpec
    settings: TrainSettings
    data_digest: str
    # Format 1 has neither of these.
    content_digest: str | None = None
    split_by_content: bool = False
    # Earlier runs told copies by their pixels alone, and took a teacher's label masks for photos.
    split_by_likeness: bool = False
    replicas: int
    dtype: str
    # Whether checkpoints take their score threshold from validation.
    fits_threshold: bool = False
    teacher: str | None = None
    step: int = 0
    # Where a time limit has put the schedule's end.
    last_step: int | None = None
    # How many validation photos or tiles the time limit has left room for.
    validated_parts: int | None = None
    # Whether the run was stopped in the validation that follows `step`.
    validation_due: bool = False
    # One row for each validation, as in the log; then sums for the steps since.
    history: list[dict[str, float]] = []
    loss_sums: list[float] = [0.0] * 5
    seconds: float = 0.0


@dataclass
class RunState:
    record: Record
    weights: dict[str, np.ndarray]
    optimizer: list[np.ndarray] = field(default_factory=list)
    # Of this run, and of the checkpoint that it started from.
    training_photos: frozenset[str] = frozenset()

    def save(self, run: Path) -> None:
        """One file, so that a kill can't part the weights from their optimiser and step."""
        arrays = {f"weight/{name}": values for name, values in self.weights.items()}
        arrays |= {f"optimizer/{index}": values for index, values in enumerate(self.optimizer)}
        arrays["record"] = np.frombuffer(self.record.model_dump_json().encode(), np.uint8)
        arrays["photos"] = np.frombuffer(write_digests(self.training_photos).encode(), np.uint8)
        with atomic_path(run / STATE) as partial:
            np.savez(partial, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, run: Path) -> RunState:
        path = run / STATE
        if not path.is_file():
            raise InputError(f"{run} holds no run to resume. Leave out --resume to start one.")
        try:
            with np.load(path, allow_pickle=False) as archive:
                arrays = dict(archive)
            fields = read_versioned_json(arrays.pop("record").tobytes(), STATE_VERSION, str(path))
            photos = read_digests(bytes(arrays.pop("photos", b"")).decode())
            weights = {
                name.removeprefix("weight/"): arrays.pop(name)
                for name in list(arrays)
                if name.startswith("weight/")
            }
            optimizer = [arrays[f"optimizer/{index}"] for index in range(len(arrays))]
            return cls(Record.model_validate(fields), weights, optimizer, photos)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            if isinstance(error, ValidationError):
                refuse_if_newer(error, str(path))
            raise InputError(
                f"{path} is damaged. Start a new run with --from {run / LAST}."
            ) from None


def refuse_existing_run(run: Path) -> None:
    for name in (STATE, BEST, LAST, LOG, CURVES):
        if (run / name).exists():
            raise InputError(
                f"{run} already holds a run ({name}). Add --resume to go on with it, or choose "
                "another --out."
            )


def data_digest(*datasets: Dataset) -> str:
    """Tells whether a resumed run has the same file names and boxes, wherever they now lie."""
    digest = hashlib.sha256()
    for dataset in datasets:
        digest.update(repr(dataset.class_names).encode())
        for sample in dataset.samples:
            rows = zip(sample.objects.class_id.tolist(), sample.objects.xyxy.tolist(), strict=True)
            labels = [(class_id, *map(round, box)) for class_id, box in rows]
            digest.update(repr((sample.path.name, labels)).encode())
    return digest.hexdigest()


def content_digest(*datasets: Dataset, masks: bool) -> str:
    """What `data_digest` can't see: pixels, crowds, parts of a pixel and, if asked, masks."""
    digest = hashlib.sha256()
    for sample in (sample for data in datasets for sample in data.with_digests().samples):
        digest.update(sample.digest.encode())
        objects = sample.objects
        shapes = objects.instance_masks if masks else None
        for box, crowd, mask in zip_longest(
            objects.xyxy.tolist(), objects.crowd.tolist(), shapes or ()
        ):
            digest.update(struct.pack("<4d?", *box, crowd))
            if isinstance(mask, RleMask):
                digest.update(mask.counts.encode())
            elif isinstance(mask, PolygonMask):
                digest.update(b"|".join(mask.parts))
    return digest.hexdigest()
