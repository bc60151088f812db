from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from rcnn_deploy.cli.checkpoints import load_network
from rcnn_deploy.cli.console import say, suggest
from rcnn_deploy.cli.exporting import Narrator, require_export_packages
from rcnn_deploy.cli.options import (
    Checkpoint,
    Classes,
    Config,
    Device,
    JsonFile,
    OutputModel,
    Overrides,
)
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import ModelInfo, Precision, Target
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.outputs import check_outputs

MAX_FIXED_BATCH = 256


def command(
    checkpoint: Checkpoint,
    output: OutputModel,
    images: Annotated[
        Path | None, Option(metavar="DIR", help="Photos to check on; fp16 and int8 need them.")
    ] = None,
    target: Annotated[
        Target | None, Option(help="What to make it fastest on. Default: this machine's device.")
    ] = None,
    precision: Annotated[Precision, Option(help="int8 is for CPUs, fp16 for CUDA.")] = "fp32",
    overrides: Overrides = None,
    fixed_shape: Annotated[
        str | None, Option(metavar="BxHxW", help="Freeze the batch size, height and width.")
    ] = None,
    config: Config = None,
    classes: Classes = None,
    device: Device = "auto",
    json_file: JsonFile = None,
) -> None:
    """Convert a checkpoint to one ONNX file, and write it only if it agrees with Keras."""
    require_export_packages("Exporting")
    from rcnn_deploy.exporting.photos import list_photos
    from rcnn_deploy.exporting.proof.gate import split_photos

    check_outputs(model=output, report=json_file, inputs=[checkpoint, config, classes])
    shape = _read_shape(fixed_shape) if fixed_shape else None
    target = _choose_target(target, precision, device)
    photos = list_photos(images) if images else []
    if precision != "fp32":
        split_photos(photos, precision)
    network = load_network(checkpoint, config, classes, overrides)
    if shape:
        place(network.spec, shape[1], shape[2])

    from rcnn_deploy.exporting.exporter import Export

    info = ModelInfo(
        spec=network.spec,
        target=target,
        precision=precision,
        training_photos=network.training_photos,
    )
    narrator = Narrator()
    try:
        Export(network, info, narrator, photos, shape, device).write(output)
    finally:
        if json_file and narrator.report:
            write_json(json_file, narrator.report)
    narrator.on_step("Done")
    say(f"Wrote {output}: {precision} for {target}, {output.stat().st_size / 1e6:.1f} MB.")
    if (target, precision) == ("cuda", "fp32"):
        say(
            "fp32 runs without TF32, so it is exact. For speed on a GPU, export with "
            "--precision fp16 --images PHOTOS."
        )
    suggest("predict", output, images or "PHOTOS")


def _read_shape(text: str) -> tuple[int, int, int]:
    from rcnn_deploy.core.images import MAX_IMAGE_PIXELS

    found = re.fullmatch(r"\s*(\d{1,6})\s*[x×]\s*(\d{1,6})\s*[x×]\s*(\d{1,6})\s*", text.lower())
    batch, height, width = map(int, found.groups()) if found else (0, 0, 0)
    if not (batch and height and width):
        raise InputError(f"--fixed-shape takes BATCHxHEIGHTxWIDTH, as in 1x480x640, not {text!r}.")
    if batch > MAX_FIXED_BATCH or height * width > MAX_IMAGE_PIXELS:
        raise InputError(
            f"--fixed-shape takes batches up to {MAX_FIXED_BATCH} and images up to "
            f"{MAX_IMAGE_PIXELS:,} pixels, not {text}."
        )
    return batch, height, width


def _choose_target(target: Target | None, precision: Precision, device: str) -> Target:
    from rcnn_deploy.inference.runtime.cuda import cuda_usable

    needed: dict[str, Target] = {"int8": "cpu", "fp16": "cuda"}
    if target and needed.get(precision, target) != target:
        raise InputError(
            f"{precision} is for --target {needed[precision]}; it would slow a {target} model down."
        )
    return (
        target or needed.get(precision) or ("cuda" if device != "cpu" and cuda_usable() else "cpu")
    )
