"""From any checkpoint to its Keras network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rcnn_deploy.checkpoints.class_outputs import find_classes, keep_classes
from rcnn_deploy.checkpoints.imported import ImportedCheckpoint
from rcnn_deploy.checkpoints.opening import Foreign, open_checkpoint
from rcnn_deploy.core.errors import require_extra
from rcnn_deploy.core.progress import note, warn
from rcnn_deploy.core.reports import Table
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.jobs.calling import Classes, Name, Pairs, as_list
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow

if TYPE_CHECKING:
    from rcnn_deploy.network.model import MaskRCNN


def load_network(
    name: Name,
    config: Name | None = None,
    classes: Classes = None,
    overrides: Pairs = None,
    keep: str | Sequence[str] | None = None,
) -> MaskRCNN:
    require_extra("train", "Reading a checkpoint", "tensorflow")
    opened, photos = open_checkpoint(name, config, classes), frozenset[str]()
    if isinstance(opened, Foreign):
        imported = read_foreign(name, opened)
        spec, weights = _overridden(imported.spec, overrides), imported.weights
    else:
        start_tensorflow()
        from rcnn_deploy.network.checkpoint import load_checkpoint

        network = load_checkpoint(opened)
        spec, photos = _overridden(network.spec, overrides), network.training_photos
        if keep is None:
            return network.with_spec(spec)
        weights = network.arrays()
    if keep is not None:
        spec, weights = keep_classes(spec, weights, find_classes(spec, keep))
    start_tensorflow()
    from rcnn_deploy.network.model import MaskRCNN

    return MaskRCNN.from_arrays(spec, weights, photos)


def read_foreign(name: Name, checkpoint: Foreign) -> ImportedCheckpoint:
    imported = checkpoint.read()
    rows = [
        (each.name, each.value, f"{each.origin}: {each.place}" if each.place else each.origin)
        for each in imported.settings
    ]
    note(Table(f"Settings of {Path(name).name}", ("Setting", "Value", "From"), rows))
    warn(*imported.notes)
    # No framework has a rule for deep pictures, so they get the one that `train` records.
    return replace(imported, spec=imported.spec.replace(brightness="percentiles"))


def require_export_packages(job: str) -> None:
    require_extra("train", job, "tensorflow", "tf2onnx", "onnx_ir")
    require_extra("cpu", job, "onnxruntime")


def _overridden(spec: ModelSpec, overrides: Pairs) -> ModelSpec:
    if isinstance(overrides, Mapping):
        overrides = [
            f"{key}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"
            for key, value in overrides.items()
        ]
    spec = spec.with_overrides(as_list(overrides))
    if overrides:
        note("Changed by --set: " + ", ".join(as_list(overrides)))
    return spec
