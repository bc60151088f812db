"""Keeping some classes. The others stay in the softmax, so that no score changes."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from rcnn_deploy.core.errors import InputError, close_match_hint, listing
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.stages import OutputSpec


def find_classes(spec: OutputSpec, wanted: str | Sequence[str]) -> list[int]:
    """The rising ids of the classes that `--keep` names."""
    if isinstance(wanted, str):
        wanted = [wanted] if wanted in spec.class_names else wanted.split(",")
    names, known = {*map(_plain, wanted)} - {""}, [*map(_plain, spec.class_names)]
    if not names:
        raise InputError("--keep names no class. Give some, as in --keep person,car.")
    if unknown := sorted(names.difference(known)):
        raise InputError(
            f"--keep: the model has no class {unknown[0]!r:.60}."
            f"{close_match_hint(unknown[0], known)} It has {listing(known, 10)}."
        )
    return [index for index, name in enumerate(known) if name in names]


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip()


def keep_classes(
    spec: ModelSpec, weights: Mapping[str, np.ndarray], kept: Sequence[int]
) -> tuple[ModelSpec, dict[str, np.ndarray]]:
    """The same network, with boxes, masks and detections for the class ids `kept` alone."""
    hidden = np.setdiff1d(np.arange(spec.num_classes + spec.hidden_classes), kept).tolist()
    narrowed = dict(weights)
    for layer in spec.layer_table().layers():
        if layer.per_class:
            columns = layer.class_columns([*kept, *hidden] if layer.with_hidden else kept)
            for kind in layer.weights:
                narrowed[f"{layer.name}/{kind}"] = weights[f"{layer.name}/{kind}"][..., columns]
    names = [spec.class_names[index] for index in kept]
    return spec.replace(class_names=names, hidden_classes=len(hidden)), narrowed
