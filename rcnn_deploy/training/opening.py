"""Everything between reading the data and the first step: starting or resuming a run."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.files.locks import lock_folder
from rcnn_deploy.core.progress import note, warn
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.areas import training_record
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.batching.augment import is_learnable
from rcnn_deploy.training.inputs import TrainingInputs, check_channels, other_run_error
from rcnn_deploy.training.loop import Trainer
from rcnn_deploy.training.planning.cost import Hardware
from rcnn_deploy.training.planning.rules import make_plan
from rcnn_deploy.training.planning.scale import object_boxes, object_counts, photo_scales
from rcnn_deploy.training.settings import TrainSettings, spec_for
from rcnn_deploy.training.starting_point import fine_tuning_start, fresh_start, unfitted_threshold
from rcnn_deploy.training.state import (
    STATE_VERSION,
    Record,
    RunState,
    content_digest,
    data_digest,
    refuse_existing_run,
)
from rcnn_deploy.training.stepping.devices import (
    choose_strategy,
    compute_dtype,
    from_chief,
    is_chief,
)


@contextmanager
def open_run(
    inputs: TrainingInputs, load_source: Callable[[], MaskRCNN] | None
) -> Iterator[Trainer]:
    """Start or resume the run, and keep other trainings out of its folder meanwhile."""
    strategy = choose_strategy()
    with lock_folder(inputs.run) if is_chief(strategy) else nullcontext():
        # Another training may have used the folder while this one was reading its data.
        if is_chief(strategy) and not inputs.resume:
            refuse_existing_run(inputs.run)
        state = _resumed(inputs, strategy) if inputs.resume else _new(inputs, load_source, strategy)
        val, own = inputs.val, training_record(inputs.train, inputs.val)
        if inputs.teacher_labels:  # The teacher's training photos would flatter its student too.
            state.training_photos |= inputs.teacher_labels.training_photos
        else:
            val = _unseen(val, state.training_photos - own)
        state.training_photos |= own
        if state.record.content_digest is None:
            masks = state.record.spec.masks
            state.record.content_digest = content_digest(inputs.train, inputs.val, masks=masks)
        trainer = Trainer(inputs.run, state, inputs.train, val, strategy)
        del state  # A second copy of every weight.
        if not inputs.resume and trainer.is_chief:
            if inputs.teacher_labels:
                inputs.teacher_labels.save(inputs.run)
            trainer.save_state()
        yield trainer


def _new(
    inputs: TrainingInputs,
    load_source: Callable[[], MaskRCNN] | None,
    strategy: tf.distribute.Strategy,
) -> RunState:
    train, source = inputs.train, load_source() if load_source else None
    classes = train.class_names, train.has_masks
    hardware = Hardware.detect(gpus=len(tf.config.list_logical_devices("GPU")))
    hardware = replace(hardware, replicas=strategy.num_replicas_in_sync)
    spec = spec_for(inputs.settings, source.spec if source else None, *classes)
    data = train, inputs.val
    check_channels(spec, data, is_chosen="channels" in inputs.settings.model)
    kind = {"fine_tuning": source is not None, "distilling": inputs.teacher_labels is not None}
    plan = make_plan(inputs.settings, spec, inputs.requested, data, hardware, **kind)
    # Workers on unlike machines would plan unlike schedules.
    settings = TrainSettings.model_validate_json(
        from_chief(strategy, plan.settings.model_dump_json())
    )
    if source is None:
        spec, weights = fresh_start(settings, *classes)
    else:
        spec, weights, changes = fine_tuning_start(source, settings, *classes)
        warn(changes)
    _check_object_sizes(spec, train)
    boxes = np.concatenate([object_boxes(sample) for sample in train.samples])
    spec = spec.replace(
        least_trained_scale=float(f"{photo_scales(spec, train).min():.3g}"),
        longest_trained_object=math.ceil((boxes[:, 2:] - boxes[:, :2]).max()),
    )
    if fits_threshold := "score_threshold" not in settings.model:
        threshold = unfitted_threshold(spec, source.spec if source else None)
        spec = spec.replace(score_threshold=threshold)
    if is_chief(strategy):
        note(*plan.blocks())
        note(f"To change the plan, edit {plan.write(inputs.run)} and give it with --settings.")
    record = Record(
        spec=spec,
        settings=settings,
        data_digest=data_digest(train, inputs.val),
        split_by_content=True,
        split_by_likeness=True,
        replicas=strategy.num_replicas_in_sync,
        dtype=compute_dtype(hardware, settings.mixed_precision).name,
        fits_threshold=fits_threshold,
        teacher=inputs.teacher_labels.teacher if inputs.teacher_labels else None,
    )
    inherited = source.training_photos if source else frozenset()
    return RunState(record, weights, training_photos=inherited)


def _resumed(inputs: TrainingInputs, strategy: tf.distribute.Strategy) -> RunState:
    state = RunState.load(inputs.run)
    if strategy.num_replicas_in_sync != state.record.replicas:
        raise other_run_error(inputs.run, f"on {state.record.replicas} device(s)")
    state.record.format_version = STATE_VERSION
    return state


def _unseen(val: Dataset, inherited: frozenset[str]) -> Dataset:
    """The validation photos that the checkpoint being fine-tuned did not train on."""
    unseen = val.without(inherited)
    seen = f"The --from checkpoint trained on {len(val) - len(unseen):,} of the validation photos"
    if not unseen.has_objects:
        warn(f"{seen}, so the AP will flatter. Give others with --val.")
        return val
    if len(unseen) < len(val):
        warn(f"{seen}, so those are left out.")
    return unseen


def _check_object_sizes(spec: ModelSpec, dataset: Dataset) -> None:
    counts = object_counts(dataset)
    vanishing = counts - [is_learnable(spec, sample).sum() for sample in dataset.samples]
    files = [dataset.samples[index].path.name for index in np.flatnonzero(vanishing)]
    total, lost = counts.sum(), vanishing.sum()
    if not lost:
        return
    message = (
        f"{lost:,} of {total:,} objects are under a pixel across at this model's image size, and "
        f"are left out: {listing(files, 3)}. To keep them, raise --image-size."
    )
    if lost == total:
        raise InputError(message)
    warn(message)
