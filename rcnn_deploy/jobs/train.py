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
from rcnn_deploy.core.progress import Progress, note, warn
from rcnn_deploy.core.reports import Block, Report
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.jobs.calling import (
    AnyPath,
    Classes,
    ImageSize,
    Minutes,
    Name,
    Reading,
    job,
    optional_path,
)
from rcnn_deploy.jobs.datasets import problem_lines
from rcnn_deploy.jobs.models import open_models
from rcnn_deploy.jobs.networks import load_network
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow
from rcnn_deploy.training.inputs import read_inputs
from rcnn_deploy.training.log import describe_epoch, quality
from rcnn_deploy.training.settings import requested_settings
from rcnn_deploy.training.state import BEST, LAST
from rcnn_deploy.training.teacher import Teacher


@dataclass(frozen=True, repr=False)
class TrainResult(Report):
    best: Path
    last: Path
    history: list[dict[str, float]]  # the rows of log.csv; none on a worker but the first
    teacher: str | None = None

    def blocks(self) -> Iterator[Block]:
        if not self.history:
            return
        best = max(reversed(self.history), key=quality)
        epochs = self.history[-1]["epoch"]
        yield f"The best checkpoint is {self.best}: {describe_epoch(best, epochs)}"
        whose = "the teacher's" if self.teacher else "the labelled"
        if "score_threshold" in best:
            yield (
                f"Its score threshold is {best['score_threshold']:g}, for the best F1. There it "
                f"finds {best['recall']:.0%} of {whose} objects in the held-out photos, and "
                f"{best['precision']:.0%} of what it finds is among them."
            )
        if self.teacher:
            yield f"The AP is agreement with {self.teacher}. `evaluate` on labels gives accuracy."


@job
def train(
    data: AnyPath,
    *,
    out: AnyPath,
    val: AnyPath | None = None,
    preset: str | None = None,
    from_: Name | None = None,
    teacher: Name | None = None,
    epochs: int | None = None,
    image_size: ImageSize | None = None,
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

    `from_` is a checkpoint to fine-tune, and `teacher` a model whose objects stand in for labels.
    Ctrl-C saves the run and raises `KeyboardInterrupt`; `resume=True` then goes on from that step.
    """
    started = time.monotonic()
    require_extra("train", "Training", "tensorflow", "matplotlib")
    if not (from_ or teacher) and (config or classes):
        raise InputError("--config and --classes describe the checkpoint of --from or --teacher.")
    if from_ is not None and preset is not None:
        raise InputError("Give --preset or --from, not both: a checkpoint brings its own network.")
    asked: dict[str, Any] = {"preset": preset, "epochs": epochs, "seed": seed}
    asked |= {"image_size": image_size, "time_limit": time_limit}
    requested = requested_settings(optional_path(settings), asked)
    run, options = Path(out), ReadOptions(**reading)
    source = None if from_ is None else partial(load_network, from_, config, classes)
    tutor = _teacher(teacher, () if from_ else (config, classes)) if teacher else None
    inputs = read_inputs(
        Path(data), optional_path(val), options, run, requested, bool(source), resume, tutor
    )
    warn(*problem_lines(inputs.train), *problem_lines(inputs.val))

    start_tensorflow()
    from rcnn_deploy.training.opening import open_run

    with open_run(inputs, source) as trainer:
        record = trainer.record
        note(
            f"Training a {'Mask' if record.spec.masks else 'Faster'} R-CNN on "
            f"{len(inputs.train):,} images and validating on {len(trainer.val):,}, in "
            f"{record.dtype} on {record.replicas} device(s), from step {record.step:,} of "
            f"{'at most ' * bool(record.settings.time_limit)}{trainer.most_steps:,}."
        )
        trainer.train(time.monotonic() - started)
    return TrainResult(run / BEST, run / LAST, record.history, record.teacher)


def _teacher(model: Name, options: tuple[Any, ...]) -> Teacher:
    # Running it would start TensorFlow before the workers have found each other.
    if os.environ.get("TF_CONFIG") and is_checkpoint(model):
        raise InputError("On several machines, --teacher takes an ONNX file. Export it first.")
    return Teacher(Path(model).name, lambda: open_models([model], options, "auto", "auto")[0])
