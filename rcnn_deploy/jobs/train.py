"""`train`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.progress import Progress, note, warn
from rcnn_deploy.core.reports import Block, Report
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.jobs.calling import AnyPath, Classes, Name, Reading, job, optional_path
from rcnn_deploy.jobs.datasets import problem_lines
from rcnn_deploy.jobs.networks import load_network
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow
from rcnn_deploy.training.inputs import read_inputs
from rcnn_deploy.training.log import describe_epoch, quality
from rcnn_deploy.training.settings import requested_settings
from rcnn_deploy.training.state import BEST, LAST


@dataclass(frozen=True, repr=False)
class TrainResult(Report):
    best: Path
    last: Path
    history: list[dict[str, float]]  # the rows of log.csv; none on a worker but the first

    def blocks(self) -> Iterator[Block]:
        if self.history:
            best = describe_epoch(max(reversed(self.history), key=quality), len(self.history))
            yield f"The best checkpoint is {self.best}: {best}"


@job
def train(
    data: AnyPath,
    *,
    out: AnyPath,
    val: AnyPath | None = None,
    preset: str | None = None,
    from_: Name | None = None,
    epochs: int | None = None,
    seed: int | None = None,
    settings: AnyPath | None = None,
    resume: bool = False,
    config: Name | None = None,
    classes: Classes = None,
    progress: Progress = False,
    **reading: Unpack[Reading],
) -> TrainResult:
    """Train a Mask R-CNN on labelled photos, or a Faster R-CNN if they have only boxes.

    `from_` is a checkpoint to fine-tune. Ctrl-C saves the run and raises `KeyboardInterrupt`;
    `resume=True` then goes on from the same step.
    """
    require_extra("train", "Training", "tensorflow", "matplotlib")
    if from_ is None and (config or classes):
        raise InputError("--config and --classes describe the checkpoint given with --from.")
    if from_ is not None and preset is not None:
        raise InputError("Give --preset or --from, not both: a checkpoint brings its own network.")
    asked = {"preset": preset, "epochs": epochs, "seed": seed}
    requested = requested_settings(optional_path(settings), asked)
    run, options = Path(out), ReadOptions(**reading)
    source = None if from_ is None else partial(load_network, from_, config, classes)
    inputs = read_inputs(
        Path(data), optional_path(val), options, run, requested, bool(source), resume
    )
    warn(*problem_lines(inputs.train), *problem_lines(inputs.val))

    start_tensorflow()
    from rcnn_deploy.training.plan import open_run

    with open_run(inputs, source) as trainer:
        record = trainer.record
        note(
            f"Training a {'Mask' if record.spec.masks else 'Faster'} R-CNN on "
            f"{len(inputs.train):,} images and validating on {len(trainer.val):,}, in "
            f"{record.dtype} on {record.replicas} device(s), from step {record.step:,} of "
            f"{trainer.total_steps:,}."
        )
        trainer.train()
    return TrainResult(run / BEST, run / LAST, record.history)
