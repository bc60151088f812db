"""`export`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import ModelInfo, Precision, Target
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.files.training_photos import check_record, write_record
from rcnn_deploy.core.images import MAX_IMAGE_PIXELS
from rcnn_deploy.core.progress import Progress, warn
from rcnn_deploy.core.reports import Block, Report
from rcnn_deploy.exporting.photos import list_photos
from rcnn_deploy.exporting.proof.gate import Proof, split_photos
from rcnn_deploy.inference.runtime.cuda import cuda_usable
from rcnn_deploy.jobs.calling import AnyPath, Classes, Name, Pairs, files_among, job, optional_path
from rcnn_deploy.jobs.networks import load_network, require_export_packages
from rcnn_deploy.serving.triton import TritonModel

MAX_FIXED_BATCH = 256


@dataclass(frozen=True, repr=False)
class ExportResult(Report):
    path: Path
    target: Target
    precision: Precision
    megabytes: float
    proof: Proof
    triton: Path | None = None  # the version's folder in the Triton repository

    def blocks(self) -> Iterator[Block]:
        yield f"Wrote {self.path}: {self.precision} for {self.target}, {self.megabytes:.1f} MB."
        if self.triton:
            yield f"For Triton, it is {self.triton}."
        if (self.target, self.precision) == ("cuda", "fp32"):
            yield (
                "fp32 runs without TF32, so it is exact. For speed on a GPU, export with "
                "--precision fp16 --images PHOTOS."
            )


@job
def export(
    checkpoint: Name,
    output: AnyPath,
    *,
    images: AnyPath | None = None,
    target: Target | None = None,
    precision: Precision = "fp32",
    set: Pairs = None,
    keep: str | Sequence[str] | None = None,
    fixed_shape: str | tuple[int, int, int] | None = None,
    paste: bool = False,
    triton: AnyPath | None = None,
    config: Name | None = None,
    classes: Classes = None,
    device: str = "auto",
    json: AnyPath | None = None,
    progress: Progress = False,
) -> ExportResult:
    """Convert a checkpoint to one ONNX file, and write it only if it agrees with Keras.

    If it does not, this raises `CheckFailedError` and leaves `output` as it was.
    """
    require_export_packages("Exporting")
    output, json = Path(output), optional_path(json)
    check_outputs(model=output, report=json, inputs=files_among(checkpoint, config, classes))
    check_record(output)
    shape = _read_shape(fixed_shape) if fixed_shape else None
    target = _choose_target(target, precision, device)
    photos = list_photos(Path(images)) if images else []
    if precision != "fp32":
        split_photos(photos, precision)
    network = load_network(checkpoint, config, classes, set, keep)
    if paste and not network.spec.masks:
        raise InputError("This model finds boxes only, so it has no masks to paste. Drop --paste.")
    if shape:
        place(network.spec, shape[1], shape[2])

    from rcnn_deploy.exporting.exporter import Export

    spec = network.spec
    info = ModelInfo(spec=spec, target=target, precision=precision, paste=paste)
    for_triton = TritonModel(Path(triton), output.stem, info, shape) if triton else None
    if triton and spec.tile:
        warn(
            f"This model runs large pictures in tiles of {spec.tile} pixels, and Triton doesn't. "
            "Its clients must cut them up."
        )
    proof = Proof()
    with proof.saved(json):
        Export(network, info, photos, shape, device, proof).write(output)
    write_record(output, network.training_photos)
    version = for_triton.add(output) if for_triton else None
    return ExportResult(output, target, precision, output.stat().st_size / 1e6, proof, version)


def _read_shape(given: str | tuple[int, int, int]) -> tuple[int, int, int]:
    text = given if isinstance(given, str) else "x".join(map(str, given))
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
    needed: dict[str, Target] = {"int8": "cpu", "fp16": "cuda"}
    if target and needed.get(precision, target) != target:
        raise InputError(
            f"{precision} is for --target {needed[precision]}; it would slow a {target} model down."
        )
    return (
        target or needed.get(precision) or ("cuda" if device != "cpu" and cuda_usable() else "cpu")
    )
