"""`train`."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from rcnn_deploy.checkpoints.opening import is_checkpoint
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.files.training_photos import record_path
from rcnn_deploy.core.pictures.channels import ChannelChoice, Channels, read_channels
from rcnn_deploy.core.progress import Progress, note, step, warn
from rcnn_deploy.core.reports import Block, Caution, Report
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.jobs.calling import (
    AnyPath,
    Classes,
    ImageSize,
    Minutes,
    Name,
    Paths,
    Reading,
    job,
    optional_path,
)
from rcnn_deploy.jobs.datasets import data_paths, problem_lines
from rcnn_deploy.jobs.models import Opened, open_models
from rcnn_deploy.jobs.networks import load_network
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow
from rcnn_deploy.training.backbones import BackboneName
from rcnn_deploy.training.inputs import read_inputs
from rcnn_deploy.training.log import describe_epoch, quality
from rcnn_deploy.training.settings import requested_settings
from rcnn_deploy.training.state import BEST, LAST
from rcnn_deploy.training.teacher import Teacher

# A model with a box AP50 under the first has learnt nothing. After so few steps it needs the
# second, which a checkpoint that it started from may have given it.
LEAST_AP50, FEW_STEPS, LEAST_EARLY_AP50 = 0.05, 200, 0.3
UNCHOSEN = "is left at {:g}, as validation has too few photos or objects to choose one"


@dataclass(frozen=True, repr=False)
class TrainResult(Report):
    best: Path
    last: Path
    history: list[dict[str, float]]  # the rows of log.csv; none on a worker but the first
    teacher: str | None = None
    steps: int = 0
    threshold_was_chosen: bool = True  # False if validation had too few photos or objects

    @property
    def has_learnt(self) -> bool:
        """Whether the best checkpoint finds enough of the held-out objects to be worth using."""
        least = LEAST_EARLY_AP50 if self.steps < FEW_STEPS else LEAST_AP50
        return bool(self.history) and self._best_row["box_ap50"] >= least

    @property
    def _best_row(self) -> dict[str, float]:
        return max(reversed(self.history), key=quality)

    def blocks(self) -> Iterator[Block]:
        if not self.history:
            return
        best, epochs = self._best_row, self.history[-1]["epoch"]
        yield f"The best checkpoint is {self.best}: {describe_epoch(best, epochs)}"
        whose = "the teacher's" if self.teacher else "the labelled"
        if not self.has_learnt:
            yield Caution(self._why_nothing_was_learnt())
        elif "score_threshold" in best:
            how = "is {:g}, for the best F1" if self.threshold_was_chosen else UNCHOSEN
            yield (
                f"Its score threshold {how.format(best['score_threshold'])}. There it "
                f"finds {best['recall']:.0%} of {whose} objects in the held-out photos, and "
                f"{best['precision']:.0%} of what it finds is among them."
            )
        if self.teacher:
            yield f"The AP is agreement with {self.teacher}. `evaluate` on labels gives accuracy."

    def _why_nothing_was_learnt(self) -> str:
        finds = f"the model finds little (box AP50 {100 * self._best_row['box_ap50']:.1f})"
        longer = "a longer --time-limit or more --epochs"
        if self.steps < FEW_STEPS:
            return (
                f"The run was too short to have learnt: after {self.steps:,} steps, {finds}. "
                f"Train again with {longer}."
            )
        return (
            f"The run has not learnt: after {self.steps:,} steps, {finds}. Check the labels with "
            f"`inspect DATA --out preview`, or train again with {longer}."
        )


@job
def train(
    data: Paths,
    *,
    out: AnyPath,
    val: Paths | None = None,
    preset: str | None = None,
    backbone: BackboneName | None = None,
    from_: Name | None = None,
    teacher: Name | None = None,
    epochs: int | None = None,
    image_size: ImageSize | None = None,
    channels: ChannelChoice = None,
    time_limit: Minutes | None = None,
    seed: int | None = None,
    settings: AnyPath | None = None,
    resume: bool = False,
    config: Name | None = None,
    classes: Classes = None,
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> TrainResult:
    """Train a Mask R-CNN on labelled photos, or a Faster R-CNN if they have only boxes.

    `data` and `val` may be several datasets, in any formats.
    `from_` is a checkpoint to fine-tune, and `teacher` a model whose objects stand in for labels.
    Ctrl-C saves the run and raises `KeyboardInterrupt`; `resume=True` then goes on from that step.
    """
    started = time.monotonic()
    require_extra("train", "Training", "tensorflow", "matplotlib")
    if not (from_ or teacher) and (config or classes):
        raise InputError("--config and --classes describe the checkpoint of --from or --teacher.")
    if from_ is not None and (preset is not None or backbone):
        option = "--backbone" if backbone else "--preset"
        raise InputError(f"Give {option} or --from, not both: a checkpoint brings its own network.")
    asked: dict[str, Any] = {"preset": preset, "backbone": backbone, "epochs": epochs, "seed": seed}
    asked |= {"image_size": image_size, "time_limit": time_limit}
    asked["channels"] = read_channels(channels)
    requested = requested_settings(optional_path(settings), asked)
    run, options = Path(out), ReadOptions(**reading)
    source = None if from_ is None else partial(load_network, from_, config, classes)
    tutor = (
        _teacher(teacher, () if from_ else (config, classes), asked["channels"])
        if teacher
        else None
    )
    step("Reading the labels and photos")
    inputs = read_inputs(
        data_paths(data), data_paths(val), options, run, requested, bool(source), resume, tutor
    )
    warn(*problem_lines(inputs.train), *problem_lines(inputs.val))

    step("Preparing the network")
    start_tensorflow()
    from rcnn_deploy.training.opening import open_run

    with open_run(inputs, source) as trainer:
        record = trainer.record
        note(
            f"Training a {'Mask' if record.spec.masks else 'Faster'} R-CNN on "
            f"{len(inputs.train):,} images and validating on {trainer.validation.photos:,}, in "
            f"{record.dtype} on {record.replicas} device(s), from step {record.step:,} of "
            f"{'at most ' * bool(record.settings.time_limit)}{trainer.most_steps:,}."
        )
        trainer.train(time.monotonic() - started)
    chosen = trainer.validation.can_choose_threshold
    return TrainResult(run / BEST, run / LAST, record.history, record.teacher, record.step, chosen)


def _teacher(model: Name, options: tuple[Any, ...], channels: Channels) -> Teacher:
    # Running it would start TensorFlow before the workers have found each other.
    if os.environ.get("TF_CONFIG") and is_checkpoint(model):
        raise InputError("On several machines, --teacher takes an ONNX file. Export it first.")

    def opened() -> Opened:
        info, predict = open_models([model], options, "auto", "auto", channels)[0]
        if not (info.training_photos or is_checkpoint(model)):
            note(
                f"{model} has no record of its training photos, so `evaluate` can't leave them out "
                "for its student. For a teacher from `train`, put the "
                f"{record_path(Path(model)).name} that was written with it beside it."
            )
        return info, predict

    return Teacher(Path(model).name, opened)
