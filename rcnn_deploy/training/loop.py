"""The training loop: steps, validation, checkpoints and stopping cleanly."""

import math
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.interrupts import Stop, stop_on_signals
from rcnn_deploy.core.progress import count, note, warn
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, score
from rcnn_deploy.evaluation.marking import Marking
from rcnn_deploy.evaluation.thresholds import count_at
from rcnn_deploy.network.checkpoint import save_checkpoint
from rcnn_deploy.network.detector import DivergedError, KerasDetector
from rcnn_deploy.training.batching.batches import Batches
from rcnn_deploy.training.log import describe_epoch, quality, write_log
from rcnn_deploy.training.objective.losses import LOSS_NAMES
from rcnn_deploy.training.pace import SAVING_SECONDS, Pace
from rcnn_deploy.training.planning.cost import training_work, validation_work
from rcnn_deploy.training.planning.schedule import MOST_VALIDATION_SHARE
from rcnn_deploy.training.repeats import WINDOW
from rcnn_deploy.training.starting_point import unfitted_threshold
from rcnn_deploy.training.state import BEST, LAST, RunState
from rcnn_deploy.training.stepping.devices import from_chief, is_chief
from rcnn_deploy.training.stepping.optimiser import learning_rate
from rcnn_deploy.training.stepping.stepper import Stepper
from rcnn_deploy.training.validation import Validation

# The run is saved between validations too, so a kill loses no more than this.
SECONDS_BETWEEN_SAVES = 300
STEPS_BETWEEN_FITS = 10


class Trainer:
    def __init__(
        self,
        run: Path,
        state: RunState,
        train: Dataset,
        val: Dataset,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.run, self.record = run, state.record
        self.is_chief = is_chief(strategy)
        spec, settings = self.record.spec, self.record.settings
        self.validation = Validation(val, spec, settings, self.record.validated_parts)
        self.batches = Batches(train, spec, settings, strategy.num_replicas_in_sync)
        self.most_steps = settings.epochs * self.batches.steps_per_epoch
        self.validation_interval = settings.validate_every * self.batches.steps_per_epoch
        dtype = tf.as_dtype(self.record.dtype)
        self.stepper = Stepper(spec, state.weights, settings, strategy, dtype)
        self.stepper.network.training_photos = state.training_photos
        if state.optimizer:
            self.stepper.optimizer.restore(state.optimizer)
        self.detector = KerasDetector(self.stepper.network, LOW_SCORE_THRESHOLD)
        self._saved_at, self._deadline = time.monotonic(), math.inf

    @property
    def total_steps(self) -> int:
        return self.record.last_step or self.most_steps

    def train(self, seconds_spent: float = 0.0) -> None:
        """Go on to the last step. On Ctrl-C or SIGTERM, save first.

        seconds_spent: of the time limit, on getting ready.
        """
        record, between = self.record, self.validation_interval
        steps = range(record.step, self.most_steps if record.step < self.total_steps else 0)
        step_work = training_work(record.spec, record.settings, self.batches.dataset)
        step_work *= record.settings.batch_size
        limit = 60 * record.settings.time_limit or math.inf
        self._deadline = time.monotonic() + limit - seconds_spent - record.seconds
        validation_steps = validation_work(record.spec, self.validation.dataset) / step_work
        pace = Pace(validation_steps, between, MOST_VALIDATION_SHARE * limit)
        # Only the first worker has the run's folder, which is likelier to be on a disk.
        scratch = self.run if self.is_chief else Path(tempfile.gettempdir())
        with (
            stop_on_signals(even_if_ignored=True) as stop,
            closing(self.batches.stream(steps, self.stepper.local_replicas, scratch)) as stream,
        ):
            if record.validation_due:
                with pace.validating():
                    self._validate(stop, pace)
            for batches in stream:
                source = self.batches.source(record.step)
                losses = self.stepper.step(batches, self._rate(record.step), source)
                if not np.isfinite(losses).all():
                    raise self._diverged()
                record.step += 1
                record.loss_sums = (losses + np.array(record.loss_sums)).tolist()
                self._keep_time(pace)
                count("Training", record.step, self.total_steps, **self._mean_losses())
                if record.step % between == 0 or record.step == self.total_steps:
                    with pace.validating():
                        self._validate(stop, pace)
                    if limit < math.inf and pace.timed_steps > 0 and record.step < self.total_steps:
                        self._fit_schedule(pace)  # There may be no time for another.
                elif stop.is_set() or self._unsaved_seconds() > SECONDS_BETWEEN_SAVES:
                    self.save_state()
                if stop.is_set():
                    raise _stopped(stop)
                if record.step == self.total_steps:
                    break
        epoch_end = self.batches.steps_per_epoch - 1
        if all(self.batches.source(step) < epoch_end for step in range(record.step)):
            warn(f"The run had only {record.step:,} steps, too few to see every photo.")
        # A worker's exit before the chief's would read as a crash.
        from_chief(self.stepper.strategy, "done")

    def _rate(self, step: int) -> float:
        settings = self.record.settings
        return learning_rate(settings.learning_rate, settings.warmup, step, self.total_steps)

    def _keep_time(self, pace: Pace) -> None:
        """Move the schedule's end to the time limit or, without one, say once when it will be."""
        pace.count_step()
        record, timed = self.record, pace.timed_steps
        if record.settings.time_limit:
            if timed > 0 and timed % STEPS_BETWEEN_FITS == 1:
                self._fit_schedule(pace)
        elif timed == WINDOW * record.settings.repeats:  # Repeats are quicker than fresh steps.
            minutes = math.ceil(pace.seconds_for(self.total_steps - record.step) / 60)
            note(f"At this speed, about {minutes:,} min are left.")

    def _fit_schedule(self, pace: Pace) -> None:
        fitting = max(pace.steps_within(self._deadline - time.monotonic()), 0)
        last = self.record.step + int(from_chief(self.stepper.strategy, str(fitting)))
        self.record.last_step = min(last, self.most_steps)

    def _epochs(self, steps: int) -> int:
        return math.ceil(steps / self.batches.steps_per_epoch)

    def _mean_losses(self) -> dict[str, float]:
        steps = (self.record.step - 1) % self.validation_interval + 1
        names = LOSS_NAMES if self.record.spec.masks else LOSS_NAMES[:-1]
        return {name: self.record.loss_sums[index] / steps for index, name in enumerate(names)}

    def _mark(self, stop: Stop, pace: Pace) -> Marking:
        """The run's first validation ends in time, and the later ones take the same photos."""
        record, planned = self.record, len(self.validation.parts)

        def detect(image: np.ndarray) -> Detections:
            if stop.is_set():
                record.validation_due = True
                self.save_state()
                raise _stopped(stop)
            return self.detector(image)

        left = self._deadline - time.monotonic() - SAVING_SECONDS / 2
        seconds = math.inf if record.history else min(pace.most_validation_seconds, left)
        try:
            marking = self.validation.run(detect, seconds)
        except DivergedError:
            raise self._diverged() from None
        if len(self.validation.parts) < planned:
            record.validated_parts, photos = len(self.validation.parts), self.validation.photos
            note(f"To keep to the time limit, validation takes only {photos:,} photo(s).")
        return marking

    def _validate(self, stop: Stop, pace: Pace) -> None:
        record, network = self.record, self.stepper.network
        if not self.is_chief:
            record.loss_sums = [0.0] * len(LOSS_NAMES)
            return
        self._finite_weights()
        marking = self._mark(stop, pace)
        losses = {f"{name}_loss": mean for name, mean in self._mean_losses().items()}
        record.loss_sums, record.validation_due = [0.0] * len(LOSS_NAMES), False
        scores = score(marking)
        measured = {n: getattr(scores, n) for n in ("box_ap", "box_ap50", "mask_ap", "mask_ap50")}
        row = {
            "epoch": self._epochs(record.step),
            "seconds": record.seconds + self._unsaved_seconds(),
            "learning_rate": self._rate(record.step - 1),
            **losses,
            **{name: value for name, value in measured.items() if value is not None},
        }
        if record.fits_threshold:
            best = scores.best_threshold if self.validation.can_choose_threshold else None
            threshold = best or unfitted_threshold(record.spec, record.spec)
            network.spec = record.spec.replace(score_threshold=threshold)
            (kept,) = count_at(marking, [threshold])
            row |= {"score_threshold": threshold}
            row |= {"precision": kept.precision or 0.0, "recall": kept.recall}
        is_best = all(quality(row) >= quality(earlier) for earlier in record.history)
        record.history.append(row)
        # The state goes last: after a kill before it, the validation is simply done again.
        for name in (LAST, BEST) if is_best else (LAST,):
            save_checkpoint(network, self.run / name)
        write_log(self.run, record.history)
        self.save_state()
        note(describe_epoch(row, self._epochs(self.total_steps)) + "  best so far" * is_best, **row)

    def save_state(self) -> None:
        if self.is_chief:
            self.record.seconds += self._unsaved_seconds()
            self._saved_at = time.monotonic()
            arrays = self._finite_weights(), self.stepper.optimizer.arrays()
            RunState(self.record, *arrays, self.stepper.network.training_photos).save(self.run)

    def _unsaved_seconds(self) -> float:
        return time.monotonic() - self._saved_at

    def _finite_weights(self) -> dict[str, np.ndarray]:
        weights = self.stepper.network.arrays()
        if not all(np.isfinite(values).all() for values in weights.values()):
            raise self._diverged()
        return weights

    def _diverged(self) -> CheckFailedError:
        kept = f" {self.run / LAST} is the last good checkpoint." if self.record.history else ""
        return CheckFailedError(
            f"The loss turned NaN at step {self.record.step + 1}, so training stopped.{kept} "
            f"Start a new run with a learning_rate below {self.record.settings.learning_rate:g}."
        )


def _stopped(stop: Stop) -> BaseException:
    warn("Stopped. To go on, run the same command with --resume.")
    return stop.exception
