"""The rule for how long to train, and how often to validate."""

import math

import numpy as np

from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.planning.cost import Hardware, predicting_work, training_work
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.scale import seen_size

# Steps for 100 photos of one class. They grow as the root of the photos, and slower with classes.
USUAL_STEPS = 2100
LEAST_EPOCHS, MOST_EPOCHS = 4, 100_000
# A CPU is given this long, unless that would leave under this share of the steps.
CPU_MINUTES, LEAST_SHARE = 28, 1 / 6
# With a time limit the clock ends the schedule, at the latest after this many times the steps.
TIMED_FACTOR = 4
GPU_BATCH = 4
VALIDATION_SHARE, LEAST_STEPS_BETWEEN = 0.08, 100


def plan_schedule(plan: Plan, train: Dataset, val: Dataset, hardware: Hardware) -> None:
    if hardware.gpu:
        plan.choose("One small image would leave a GPU idle", batch_size=GPU_BATCH)
    spec, settings = plan.spec, plan.settings
    areas = np.array([math.prod(seen_size(spec, sample)) for sample in train.samples])
    pixels = np.minimum(areas, settings.crop**2 or areas)
    per_epoch = math.ceil(len(train) / (settings.batch_size * hardware.replicas))
    epoch_work = len(train) * training_work(spec, settings, pixels.mean())
    validation_work = sum(
        predicting_work(spec, math.prod(seen_size(spec, sample)), len(sample.instances))
        for sample in val.samples
    )
    every = max(validation_work / epoch_work / VALIDATION_SHARE, LEAST_STEPS_BETWEEN / per_epoch)
    work_a_minute = 60 * hardware.speed(settings)

    views = (areas / pixels).sum()
    steps = USUAL_STEPS * math.sqrt(views / 100) * spec.num_classes**0.25
    epochs = max(steps / per_epoch, LEAST_EPOCHS)
    reason = f"For {len(train):,} photos and {spec.num_classes:,} class(es)"
    affordable = CPU_MINUTES * work_a_minute / (epoch_work + validation_work / every)
    if settings.time_limit:
        epochs, reason = TIMED_FACTOR * epochs, "At most: the time limit shortens the schedule"
    elif not hardware.gpu and affordable < epochs - 1:
        reason = f"Cut from {epochs:,.0f} for this processor; --time-limit gives it longer"
        epochs = max(affordable, LEAST_SHARE * epochs, 1)
    plan.choose(reason, epochs=min(round(epochs), MOST_EPOCHS))
    every = min(math.ceil(every), plan.settings.epochs)
    plan.choose("Keeps validating and saving to a small share of the time", validate_every=every)

    epochs = plan.settings.epochs
    work = epochs * epoch_work + math.ceil(epochs / plan.settings.validate_every) * validation_work
    if not hardware.gpu:  # No GPU's speed has been measured.
        plan.minutes = min(work / work_a_minute, settings.time_limit or math.inf)
