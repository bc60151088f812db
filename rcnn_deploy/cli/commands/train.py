from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rcnn_deploy.cli.checkpoints import load_network
from rcnn_deploy.cli.console import suggest
from rcnn_deploy.cli.datasets import ClassAttribute, DataFormat, LabelFrame, PlainBoxes
from rcnn_deploy.cli.options import BoxesOnly, Classes, Config, Preset, SettingsFile, SkipMissing
from rcnn_deploy.cli.training import run_training
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.data.options import ReadOptions


def command(
    data: Annotated[Path, Argument(help="A dataset's folder or annotation file.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder for checkpoints and the log.")],
    val: Annotated[
        Path | None,
        Option(metavar="DATA", help="Default: the data's own split, or else a seeded one."),
    ] = None,
    preset: Preset = None,
    source: Annotated[
        Path | None, Option("--from", metavar="CHECKPOINT", help="Fine-tune a .keras or an .h5.")
    ] = None,
    epochs: Annotated[int | None, Option(help="Passes over the data.")] = None,
    seed: Annotated[int | None, Option(help="Fixes the split, the weights and the order.")] = None,
    settings: SettingsFile = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    config: Config = None,
    classes: Classes = None,
    boxes_only: BoxesOnly = False,
    skip_missing: SkipMissing = False,
    class_attribute: ClassAttribute = None,
    data_format: DataFormat = None,
    plain_boxes: PlainBoxes = None,
    label_frame: LabelFrame = None,
) -> None:
    """Train a Mask R-CNN on labelled photos, or a Faster R-CNN if they have only boxes."""
    require_extra("train", "Training", "tensorflow", "matplotlib")
    from rcnn_deploy.training.settings import requested_settings

    if source is None and (config or classes):
        raise InputError("--config and --classes describe the .h5 given with --from.")
    if source is not None and preset is not None:
        raise InputError("Give --preset or --from, not both: a checkpoint brings its own network.")
    options = ReadOptions(
        boxes_only=boxes_only,
        skip_missing=skip_missing,
        class_attribute=class_attribute,
        data_format=data_format,
        plain_boxes=plain_boxes,
        label_frame=label_frame,
    )
    requested = requested_settings(settings, {"preset": preset, "epochs": epochs, "seed": seed})
    load_source = partial(load_network, source, config, classes) if source else None
    best = run_training(data, val, options, out, requested, load_source, resume)
    suggest("export", best, "-o", out / "model.onnx")
