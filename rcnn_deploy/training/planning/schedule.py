"""The rule for how long to train, and how often to validate."""

import math

from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.planning.cost import Hardware, training_work, validation_work
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.scale import seen_size
from rcnn_deploy.training.settings import STAGES, TrainSettings

# Steps for 100 photos of one class. They grow as the root of the photos, and slower with classes.
USUAL_STEPS = 1700
LEAST_EPOCHS, MOST_EPOCHS = 4, 100_000
# A CPU is given this long, unless that would leave under this share of the steps.
CPU_MINUTES, LEAST_SHARE = 28, 1 / 6
# With a time limit the clock ends the schedule, at the latest after this many times the steps.
TIMED_FACTOR = 4
GPU_BATCH = 4
# Images are repeated only while each photo is still augmented afresh this often.
LEAST_FRESH_EPOCHS, MOST_REPEATS = 2, 3
VALIDATION_SHARE, LEAST_STEPS_BETWEEN = 0.08, 100
LEAST_VALIDATED = 30
LAST_STAGE_RATE = 0.1


def plan_schedule(plan: Plan, train: Dataset, val: Dataset, hardware: Hardware) -> None:
    if hardware.gpu:
        plan.choose("One small image would leave a GPU idle", batch_size=GPU_BATCH)
    elif plan.settings.frozen_stages >= len(STAGES) - 1:
        epochs = (
            _epochs(plan, train, hardware)[0] if plan.is_open("epochs") else plan.settings.epochs
        )
        if limit := plan.settings.time_limit:
            epochs = min(epochs, int(limit / _epoch_minutes(plan, train, hardware)))
        if (repeats := min(epochs // LEAST_FRESH_EPOCHS, MOST_REPEATS)) > 1:
            plan.choose("The frozen stages then run once for several steps", repeats=repeats)
    if "frozen_stages" in plan.reasons and _has_time_to_spare(plan, train, hardware):
        reason = "There is time for the backbone's last stage to adapt"
        plan.choose(reason, frozen_stages=len(STAGES) - 1, backbone_rate=LAST_STAGE_RATE)
    epochs, reason = _epochs(plan, train, hardware)
    plan.choose(reason, epochs=epochs)
    _plan_validation(plan, train, val, hardware)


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
    areas = (math.prod(seen_size(spec, sample)) for sample in train.samples)
    views = sum(max(area / (settings.crop**2 or area), 1) for area in areas)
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
    minutes = photo_minutes * len(validated_part(val, plan.settings))
    every = max(minutes / epoch_minutes / VALIDATION_SHARE, LEAST_STEPS_BETWEEN / per_epoch)
    plan.choose(reason, validate_every=min(math.ceil(every), epochs))
    if not hardware.gpu:
        validations = math.ceil(epochs / plan.settings.validate_every)
        plan.minutes = min(epochs * epoch_minutes + validations * minutes, limit)


def validated_part(val: Dataset, settings: TrainSettings) -> Dataset:
    if not 0 < settings.validation_photos < len(val):
        return val
    rest, part = val.split(settings.validation_photos / len(val), settings.seed)
    return part if part.has_objects else rest
