"""What every importer gives back."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rcnn_deploy.checkpoints.settings import Setting
from rcnn_deploy.core.spec import ModelSpec


@dataclass(frozen=True)
class ImportedCheckpoint:
    spec: ModelSpec
    weights: dict[str, np.ndarray]  # float32, under the names that `network` uses
    settings: list[Setting]
    notes: list[str]  # sentences for the user
