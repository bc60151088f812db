"""A training's settings and data. Reading them needs no TensorFlow, so mistakes show at once."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import find_images
from rcnn_deploy.core.files.outputs import check_folder
from rcnn_deploy.core.pictures.channels import ChannelError, is_grey
from rcnn_deploy.core.pictures.opening import is_tiff, open_picture, open_view
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.loading import load_splits
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.photo_search import find_photos
from rcnn_deploy.training.settings import TrainSettings, resolve_settings
from rcnn_deploy.training.state import (
    LAST,
    Record,
    RunState,
    content_digest,
    data_digest,
    refuse_existing_run,
)
from rcnn_deploy.training.teacher import Teacher, TeacherLabels, unlabelled_photos

# Only a TIFF shows its channels without being decoded. Of other files, this many are checked.
PHOTOS_CHECKED = 20


@dataclass(frozen=True)
class TrainingInputs:
    """Every sample of `train` and `val` has its digest."""

    run: Path
    settings: TrainSettings
    requested: Mapping[str, Any]
    train: Dataset
    val: Dataset
    resume: bool
    teacher_labels: TeacherLabels | None = None


def read_inputs(
    data: Sequence[Path],
    val: Sequence[Path],
    options: ReadOptions,
    run: Path,
    requested: Mapping[str, Any],
    fine_tuning: bool = False,
    resume: bool = False,
    teacher: Teacher | None = None,
) -> TrainingInputs:
    """With `resume`, refuse whatever would make the run in the folder `run` a different one."""
    settings = resolve_settings(requested, fine_tuning)
    check_folder(run)
    record = RunState.load(run).record if resume else None
    if record is None:
        refuse_existing_run(run)
    else:
        _check_settings(run, record.settings, requested, fine_tuning)
        settings = record.settings
        if teacher and teacher.name != record.teacher:
            raise other_run_error(run, f"with --teacher {record.teacher or 'left out'}")
    teacher_labels = TeacherLabels.load(run) if record and record.teacher else None
    by_likeness = record is None or record.split_by_likeness
    if teacher or teacher_labels:
        find = find_photos if by_likeness else find_images
        photos, others = unlabelled_photos(data, find), unlabelled_photos(val, find)
        if teacher_labels is None:
            assert teacher
            teacher_labels = TeacherLabels.ask(teacher, photos + others, options.boxes_only)
        parts = teacher_labels.splits(photos, others, settings.seed, by_likeness)
    else:
        by_content = record is None or record.split_by_content
        parts = load_splits(data, val, options, settings.seed, by_content, by_likeness)
    train, held_out = (part.with_digests() for part in parts)
    inputs = TrainingInputs(run, settings, requested, train, held_out, resume, teacher_labels)
    if record is not None:
        _check_data(inputs, record)
    return inputs


def check_channels(spec: ModelSpec, datasets: Sequence[Dataset], is_chosen: bool) -> None:
    """Refuse now a picture whose channels would stop the training when its turn came.

    is_chosen: the user named the channels, so one picture at least must have them. A grey one
        can stand in among the others.
    """
    paths = dict.fromkeys(sample.path for dataset in datasets for sample in dataset.samples)
    asked, fits, refusal = Rendering(spec.channels, remembered=not is_chosen), False, None
    for number, path in enumerate(paths):
        if is_tiff(path) or (spec.channels and (number < PHOTOS_CHECKED or not fits)):
            try:
                open_view(path, asked)
                fits = True
            except ChannelError as error:
                refusal = error
                if not is_grey(open_picture(path)):
                    raise
    if refusal and not fits:
        raise refusal


def other_run_error(run: Path, started: str) -> InputError:
    return InputError(
        f"{run} was started {started}. To go on differently, start a new run with "
        f"--from {run / LAST}."
    )


def _check_settings(
    run: Path, settings: TrainSettings, requested: Mapping[str, Any], fine_tuning: bool
) -> None:
    """Compare the request as it resolves, since that is how the run's own was stored."""
    stored = dict(settings) | settings.model_dump(mode="json")
    asked = stored | dict(requested) | {"model": stored["model"] | requested.get("model", {})}
    # A run that froze stages had trained weights, even if --from is not given again.
    resolved = resolve_settings(asked, fine_tuning or settings.frozen_stages > 0)
    values = dict(resolved) | resolved.model_dump(mode="json")
    for key in requested:
        value = values[key]
        if key == "model":  # A preset's own keys are no part of the request.
            for name in asked["model"]:
                if (old := stored[key].get(name)) != value[name]:
                    before, now = {} if old is None else {name: old}, {name: value[name]}
                    raise other_run_error(run, f"with model = {before}, not {now}")
        elif value != stored[key]:
            raise other_run_error(run, f"with {key} = {stored[key]}, not {requested[key]}")


def _check_data(inputs: TrainingInputs, record: Record) -> None:
    masks = record.spec.masks
    if data_digest(inputs.train, inputs.val) != record.data_digest or (
        masks and not inputs.train.has_masks
    ):
        raise other_run_error(inputs.run, "on other data, or with other data options")
    if record.content_digest not in (None, content_digest(inputs.train, inputs.val, masks=masks)):
        raise other_run_error(inputs.run, "on other data: a photo or a label has changed since")
