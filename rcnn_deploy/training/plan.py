"""Everything before the first step: checking the data, and starting or resuming a run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.data.problems import listing
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.augment import learnable
from rcnn_deploy.training.devices import compute_dtype
from rcnn_deploy.training.settings import TrainSettings
from rcnn_deploy.training.starting_point import fine_tuning_start, fresh_start
from rcnn_deploy.training.state import LAST, Record, RunState, data_digest


def new_run(
    settings: TrainSettings,
    source: MaskRCNN | None,
    train: Dataset,
    val: Dataset,
    strategy: tf.distribute.Strategy,
) -> tuple[RunState, list[str]]:
    """The state at step 0, and what the user should know of it."""
    notes = []
    if source is None:
        spec, weights = fresh_start(settings, train.class_names, train.has_masks)
    else:
        spec, weights, note = fine_tuning_start(
            source, settings, train.class_names, train.has_masks
        )
        notes.append(note)
    record = Record(
        spec=spec,
        settings=settings,
        data_digest=data_digest(train, val),
        replicas=strategy.num_replicas_in_sync,
        dtype=compute_dtype(settings.mixed_precision).name,
    )
    return RunState(record, weights), notes + _vanishing_objects(spec, train)


def check_resumable(
    run: Path,
    record: Record,
    requested: Mapping[str, Any],
    data: tuple[Dataset, Dataset],
    strategy: tf.distribute.Strategy,
) -> None:
    """Refuse whatever would make the resumed run a different one."""
    instead = f"To go on differently, start a new run with --from {run / LAST}."
    stored = record.settings.model_dump(mode="json")
    for key, value in requested.items():
        if (stored["model"] | value if key == "model" else value) != stored[key]:
            raise InputError(
                f"{run} was started with {key} = {stored[key]}, not {value}. {instead}"
            )
    if data_digest(*data) != record.data_digest or (record.spec.masks and not data[0].has_masks):
        raise InputError(f"{run} was started on other data, or with other data options. {instead}")
    if strategy.num_replicas_in_sync != record.replicas:
        raise InputError(f"{run} was started on {record.replicas} device(s). {instead}")


def _vanishing_objects(spec: ModelSpec, dataset: Dataset) -> list[str]:
    total, lost, files = 0, 0, []
    for sample in dataset.samples:
        objects = sum(not instance.crowd for instance in sample.instances)
        vanishing = objects - len(learnable(spec, sample))
        total, lost = total + objects, lost + vanishing
        if vanishing:
            files.append(sample.path.name)
    if not lost:
        return []
    message = (
        f"{lost:,} of {total:,} objects are under a pixel across at this model's image size, and "
        f"are left out: {listing(files, len(files), 3)}. To keep them, raise short_side and "
        "long_side under [model] in --settings."
    )
    if lost == total:
        raise InputError(message)
    return [message]
