"""The rule for how long to train, and how often to validate."""

import math

from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.planning.cost import Hardware, training_work, validation_work
from rcnn_deploy.training.planning.held_out import validated_part
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.scale import seen_size, step_pixels, tile_side
from rcnn_deploy.training.settings import BACKBONE_PARTS

# Steps for 100 photos of one class. They grow as the root of the photos, and slower with classes.
USUAL_STEPS = 1700
LEAST_EPOCHS, MOST_EPOCHS = 4, 100_000
# On a CPU the schedule is shortened to fit these minutes, but keeps this share of its steps.
CPU_MINUTES, LEAST_SHARE = 28, 1 / 6
# A schedule with time for less than this share of its steps, or for fewer epochs, is starved.
ENOUGH_SHARE = 1 / 4
# With a time limit the clock ends the schedule, at the latest after this many times the steps.
TIMED_FACTOR = 4
GPU_BATCH = 4
# Images are repeated only while each photo is still augmented afresh this often.
LEAST_FRESH_EPOCHS, MOST_REPEATS = 2, 3
VALIDATION_SHARE, LEAST_STEPS_BETWEEN = 0.08, 100
LEAST_VALIDATED = 30
# No one validation may take more of the time than this.
MOST_VALIDATION_SHARE = 0.2
# A pretrained backbone trains at this share of the rate.
ADAPTING_RATE = 0.1


def plan_schedule(plan: Plan, train: Dataset, val: Dataset, hardware: Hardware) -> None:
    if hardware.gpu:
        plan.choose("One small image would leave a GPU idle", batch_size=GPU_BATCH)
    elif plan.settings.frozen_stages >= BACKBONE_PARTS - 1:
        epochs = (
            _epochs(plan, train, hardware)[0] if plan.is_open("epochs") else plan.settings.epochs
        )
        if limit := plan.settings.time_limit:
            epochs = min(epochs, int(limit / _epoch_minutes(plan, train, hardware)))
        if (repeats := min(epochs // LEAST_FRESH_EPOCHS, MOST_REPEATS)) > 1:
            plan.choose("The frozen stages then run once for several steps", repeats=repeats)
    may_adapt = "frozen_stages" in plan.reasons and plan.spec.backbone_family == "resnet"
    if may_adapt and _has_time_to_spare(plan, train, hardware):
        reason = "There is time for the backbone's last stage to adapt"
        plan.choose(reason, frozen_stages=BACKBONE_PARTS - 1, backbone_rate=ADAPTING_RATE)
    epochs, reason = _epochs(plan, train, hardware)
    plan.choose(reason, epochs=epochs)
    _plan_validation(plan, train, val, hardware)


def minutes_needed(plan: Plan, train: Dataset, hardware: Hardware) -> float:
    """The least time in which the plan would learn enough, or 0 if it has that."""
    if hardware.gpu or not plan.is_open("epochs"):
        return 0.0
    epochs = max(ENOUGH_SHARE * _usual_epochs(plan, train, hardware), LEAST_EPOCHS)
    minutes = (1 + VALIDATION_SHARE) * epochs * _epoch_minutes(plan, train, hardware)
    return minutes if minutes > (plan.settings.time_limit or CPU_MINUTES) else 0.0


def _steps_per_epoch(plan: Plan, train: Dataset, hardware: Hardware) -> int:
    return math.ceil(len(train) / (plan.settings.batch_size * hardware.replicas))


def _epoch_minutes(plan: Plan, train: Dataset, hardware: Hardware) -> float:
    work = len(train) * training_work(plan.spec, plan.settings, train)
    return work / hardware.speed(plan.settings) / 60


def _has_time_to_spare(plan: Plan, train: Dataset, hardware: Hardware) -> bool:
    """Whether the usual schedule fits, as the plan stands."""
    minutes = _usual_epochs(plan, train, hardware) * _epoch_minutes(plan, train, hardware)
    allowed = plan.settings.time_limit or CPU_MINUTES
    return hardware.gpu or (1 + VALIDATION_SHARE) * minutes <= allowed


def _usual_epochs(plan: Plan, train: Dataset, hardware: Hardware) -> float:
    spec, settings = plan.spec, plan.settings
    views = sum(
        math.prod(seen_size(spec, sample)) / step_pixels(spec, settings.crop, sample)
        for sample in train.samples
    )
    steps = USUAL_STEPS * math.sqrt(views / 100) * spec.num_classes**0.25
    return max(steps / _steps_per_epoch(plan, train, hardware), LEAST_EPOCHS)


def _epochs(plan: Plan, train: Dataset, hardware: Hardware) -> tuple[int, str]:
    """How many, and why."""
    spec, settings, epochs = plan.spec, plan.settings, _usual_epochs(plan, train, hardware)
    reason = f"From the numbers of photos ({len(train):,}) and classes ({spec.num_classes:,})"
    affordable = CPU_MINUTES / (1 + VALIDATION_SHARE) / _epoch_minutes(plan, train, hardware)
    if settings.time_limit:
        epochs, reason = TIMED_FACTOR * epochs, "At most: the time limit shortens the schedule"
    elif not hardware.gpu and affordable < epochs - 1:
        reason = f"Cut from {epochs:,.0f} for this processor; --time-limit gives it longer"
        epochs = max(affordable, LEAST_SHARE * epochs, 1)
    return min(round(epochs), MOST_EPOCHS), reason


def _plan_validation(plan: Plan, train: Dataset, val: Dataset, hardware: Hardware) -> None:
    spec, settings = plan.spec, plan.settings
    per_epoch = _steps_per_epoch(plan, train, hardware)
    epoch_minutes = _epoch_minutes(plan, train, hardware)
    # Minutes are the CPU's throughout. No GPU's speed has been measured, so there only ratios hold.
    epochs, limit = plan.settings.epochs, (not hardware.gpu and settings.time_limit) or math.inf
    photo_minutes = validation_work(spec, val) / max(len(val), 1) / hardware.speed(settings) / 60
    reason = "Keeps validating and saving to a small share of the time"
    spare = VALIDATION_SHARE * min(epochs * epoch_minutes, limit)
    if len(val) > LEAST_VALIDATED and len(val) * photo_minutes > spare:
        plan.choose(reason, validation_photos=max(int(spare / photo_minutes), LEAST_VALIDATED))
    val = validated_part(val, plan.settings)
    minutes = photo_minutes * len(val)
    if any(tile_side(spec, sample) for sample in val.samples):
        minutes = _plan_validation_tiles(plan, val, hardware, min(epochs * epoch_minutes, limit))
    minutes = min(minutes, MOST_VALIDATION_SHARE * limit)  # The clock stops it there.
    every = max(minutes / epoch_minutes / VALIDATION_SHARE, LEAST_STEPS_BETWEEN / per_epoch)
    plan.choose(reason, validate_every=min(math.ceil(every), epochs))
    if not hardware.gpu:
        validations = math.ceil(epochs / plan.settings.validate_every)
        plan.minutes = min(epochs * epoch_minutes + validations * minutes, limit)


def _plan_validation_tiles(plan: Plan, val: Dataset, hardware: Hardware, total: float) -> float:
    """Returns the minutes of one validation. total: those of the training."""

    def minutes(tiles: int) -> float:
        return validation_work(plan.spec, val, tiles) / hardware.speed(plan.settings) / 60

    if minutes(0) > MOST_VALIDATION_SHARE * total:
        plan.choose(
            f"All of the validation photos' tiles would take {minutes(0) / total:.0%} of the time",
            validation_tiles=max(int(VALIDATION_SHARE * total / minutes(1)), 1),
        )
    return minutes(plan.settings.validation_tiles)
