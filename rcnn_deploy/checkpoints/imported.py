"""What every importer gives back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rcnn_deploy.core.spec import ModelSpec

Origin = Literal["config", "checkpoint", "publisher", "rcnn-deploy", "assumed"]


@dataclass(frozen=True)
class Setting:
    """One inference setting under its framework's name. "assumed" is the framework's default."""

    name: str
    value: Any
    origin: Origin
    place: str = ""  # within the checkpoint, such as "hyper_parameters/min_size"


@dataclass(frozen=True)
class ImportedCheckpoint:
    spec: ModelSpec
    weights: dict[str, np.ndarray]  # float32, under the names that `network` uses
    settings: list[Setting]
    notes: list[str]  # sentences for the user
