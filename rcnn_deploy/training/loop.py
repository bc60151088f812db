"""The training loop: steps, validation, checkpoints and stopping cleanly."""

import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.images import load_image
from rcnn_deploy.core.interrupts import stop_on_signals
from rcnn_deploy.core.progress import count, note, warn
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision
from rcnn_deploy.network.checkpoint import save_checkpoint
from rcnn_deploy.network.detector import DivergedError, KerasDetector
from rcnn_deploy.training.batching.batches import Batches
from rcnn_deploy.training.devices import is_chief
from rcnn_deploy.training.log import describe_epoch, quality, write_log
from rcnn_deploy.training.objective.losses import LOSS_NAMES
from rcnn_deploy.training.state import BEST, LAST, RunState
from rcnn_deploy.training.stepper import Stepper

# A long epoch is saved on the way too, so a kill loses no more than this.
SECONDS_BETWEEN_SAVES = 300


class Trainer:
    def __init__(
        self,
        run: Path,
        state: RunState,
        train: Dataset,
        val: Dataset,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.run, self.val, self.record = run, val, state.record
        self.is_chief = is_chief(strategy)
        spec, settings = self.record.spec, self.record.settings
        self.batches = Batches(train, spec, settings, strategy.num_replicas_in_sync)
        self.total_steps = settings.epochs * self.batches.steps_per_epoch
        dtype = tf.as_dtype(self.record.dtype)
        self.stepper = Stepper(spec, state.weights, settings, self.total_steps, strategy, dtype)
        self.stepper.network.training_photos = state.training_photos
        if state.optimizer:
            self.stepper.optimizer.restore(state.optimizer)
        self.detector = KerasDetector(self.stepper.network, LOW_SCORE_THRESHOLD)
        self._saved_at = time.monotonic()

    def train(self) -> None:
        """Go on to the last epoch. On Ctrl-C or SIGTERM, save first."""
        record, per_epoch = self.record, self.batches.steps_per_epoch
        steps = range(record.step, self.total_steps)
        with stop_on_signals(even_if_ignored=True) as stop:
            if record.step == 0:
                self._save_state()
            for batches in self.batches.stream(steps, self.stepper.local_replicas):
                losses = self.stepper.step(batches)
                if not np.isfinite(losses).all():
                    raise self._diverged()
                record.step += 1
                record.loss_sums = (losses + np.array(record.loss_sums)).tolist()
                count("Training", record.step, self.total_steps, **self._mean_losses())
                if record.step % per_epoch == 0:
                    self._end_epoch()
                elif stop.is_set() or self._unsaved_seconds() > SECONDS_BETWEEN_SAVES:
                    self._save_state()
                if stop.is_set():
                    warn("Stopped. To go on, run the same command with --resume.")
                    raise stop.exception
        self.stepper.wait_for_all()

    def _mean_losses(self) -> dict[str, float]:
        steps = (self.record.step - 1) % self.batches.steps_per_epoch + 1
        names = LOSS_NAMES if self.record.spec.masks else LOSS_NAMES[:-1]
        return {name: self.record.loss_sums[index] / steps for index, name in enumerate(names)}

    def _end_epoch(self) -> None:
        record = self.record
        losses = {f"{name}_loss": mean for name, mean in self._mean_losses().items()}
        record.loss_sums = [0.0] * len(LOSS_NAMES)
        if not self.is_chief:
            return
        self._finite_weights()
        found = (self.detector(load_image(sample.path)) for sample in self.val.samples)
        try:
            scores = average_precision(self.val, found)
        except DivergedError:
            raise self._diverged() from None
        measured = {n: getattr(scores, n) for n in ("box_ap", "box_ap50", "mask_ap", "mask_ap50")}
        row = {
            "epoch": len(record.history) + 1,
            "seconds": record.seconds + self._unsaved_seconds(),
            "learning_rate": float(self.stepper.schedule(record.step - 1)),
            **losses,
            **{name: value for name, value in measured.items() if value is not None},
        }
        is_best = all(quality(row) >= quality(earlier) for earlier in record.history)
        record.history.append(row)
        # The state goes last: after a kill before it, the epoch's end is simply done again.
        for name in (LAST, BEST) if is_best else (LAST,):
            save_checkpoint(self.stepper.network, self.run / name)
        write_log(self.run, record.history)
        self._save_state()
        note(describe_epoch(row, record.settings.epochs) + "  best so far" * is_best, **row)

    def _save_state(self) -> None:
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
