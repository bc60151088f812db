"""Everything between reading the data and the first step: starting or resuming a run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

import tensorflow as tf

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.files.locks import lock_folder
from rcnn_deploy.core.progress import warn
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.batching.augment import learnable
from rcnn_deploy.training.devices import choose_strategy, compute_dtype, is_chief
from rcnn_deploy.training.inputs import TrainingInputs, other_run_error
from rcnn_deploy.training.loop import Trainer
from rcnn_deploy.training.starting_point import fine_tuning_start, fresh_start
from rcnn_deploy.training.state import (
    STATE_VERSION,
    Record,
    RunState,
    content_digest,
    data_digest,
    refuse_existing_run,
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
        val = _unseen(inputs.val, state.training_photos - inputs.train.digests)
        state.training_photos |= inputs.train.digests
        if state.record.content_digest is None:
            masks = state.record.spec.masks
            state.record.content_digest = content_digest(inputs.train, inputs.val, masks=masks)
        trainer = Trainer(inputs.run, state, inputs.train, val, strategy)
        del state  # A second copy of every weight.
        yield trainer


def _new(
    inputs: TrainingInputs,
    load_source: Callable[[], MaskRCNN] | None,
    strategy: tf.distribute.Strategy,
) -> RunState:
    settings, train = inputs.settings, inputs.train
    inherited: frozenset[str] = frozenset()
    if load_source is None:
        spec, weights = fresh_start(settings, train.class_names, train.has_masks)
    else:
        source = load_source()
        inherited = source.training_photos
        spec, weights, changes = fine_tuning_start(
            source, settings, train.class_names, train.has_masks
        )
        warn(changes)
    _check_object_sizes(spec, train)
    record = Record(
        spec=spec,
        settings=settings,
        data_digest=data_digest(train, inputs.val),
        split_by_content=True,
        replicas=strategy.num_replicas_in_sync,
        dtype=compute_dtype(settings.mixed_precision).name,
    )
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
    total, lost, files = 0, 0, []
    for sample in dataset.samples:
        objects = sum(not instance.crowd for instance in sample.instances)
        vanishing = objects - len(learnable(spec, sample))
        total, lost = total + objects, lost + vanishing
        if vanishing:
            files.append(sample.path.name)
    if not lost:
        return
    message = (
        f"{lost:,} of {total:,} objects are under a pixel across at this model's image size, and "
        f"are left out: {listing(files, 3)}. To keep them, raise short_side and "
        "long_side under [model] in --settings."
    )
    if lost == total:
        raise InputError(message)
    warn(message)
