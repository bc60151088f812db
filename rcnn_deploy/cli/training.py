"""Running a training from the command line, with its progress shown."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.progress import Progress

from rcnn_deploy.cli.console import progress_bar, say, warn
from rcnn_deploy.cli.datasets import report_problems
from rcnn_deploy.cli.tensorflow_start import start_tensorflow
from rcnn_deploy.data.options import ReadOptions

if TYPE_CHECKING:
    from rcnn_deploy.network.model import MaskRCNN

INTERRUPTED_STATUS = 130


class ProgressWatcher:
    def __init__(self, bar: Progress, epochs: int) -> None:
        self.bar, self.epochs = bar, epochs
        self.task = bar.add_task("Starting", total=None)

    def on_step(self, done: int, total: int, losses: Mapping[str, float]) -> None:
        text = " ".join(f"{name} {value:.2f}" for name, value in losses.items())
        self.bar.update(self.task, completed=done, total=total, description=text)

    def on_epoch(self, row: Mapping[str, float], is_best: bool) -> None:
        loss = sum(value for name, value in row.items() if name.endswith("_loss"))
        mask = f"  mask AP {100 * row['mask_ap']:.1f}" if "mask_ap" in row else ""
        say(
            f"Epoch {row['epoch']:.0f}/{self.epochs}  loss {loss:.3f}  "
            f"box AP {100 * row['box_ap']:.1f}{mask}  {row['seconds']:.0f} s"
            + ("  best so far" if is_best else "")
        )


def run_training(
    data: Path,
    val: Path | None,
    options: ReadOptions,
    run: Path,
    requested: Mapping[str, Any],
    load_source: Callable[[], MaskRCNN] | None = None,
    resume: bool = False,
) -> Path:
    """Train into the folder `run`, and return its best checkpoint."""
    from rcnn_deploy.training.job import read_job
    from rcnn_deploy.training.state import BEST

    job = read_job(data, val, options, run, requested, load_source is not None, resume)
    report_problems(job.train)
    report_problems(job.val)

    start_tensorflow()
    from rcnn_deploy.training.plan import open_run

    with open_run(job, load_source, warn) as trainer:
        record = trainer.record
        say(
            f"Training a {'Mask' if record.spec.masks else 'Faster'} R-CNN on {len(job.train):,} "
            f"images and validating on {len(trainer.val):,}, in {record.dtype} on "
            f"{record.replicas} device(s), from step {record.step:,} of {trainer.total_steps:,}."
        )
        try:
            with progress_bar() as bar:
                trainer.train(ProgressWatcher(bar, job.settings.epochs))
        except KeyboardInterrupt:
            warn("Stopped. To go on, run the same command with --resume.")
            raise typer.Exit(INTERRUPTED_STATUS) from None
    return run / BEST
