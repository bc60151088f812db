"""A trained checkpoint in the framework that trained it, in eager PyTorch.

Beyond the sides, its settings are `framework`, `checkpoint` and `score_threshold`. For
torchvision's ONNX file, `python -m benchmarks.frameworks onnx` makes what `torch_onnx` runs.
"""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workers import Detect, serve


def load(settings: dict[str, Any]) -> tuple[Detect, dict[str, Any]]:
    framework = import_module(f"benchmarks.frameworks.in_{settings['framework']}")
    checkpoint = Path(settings["checkpoint"])
    sides = settings["short_side"], settings["long_side"]
    judge = framework.Judge.load(checkpoint, sides, settings["score_threshold"])

    def detect(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = judge.detect(photo)
        return found["boxes"], found["masks"]

    return detect, {**framework.VERSIONS, "weights": checkpoint.name}


if __name__ == "__main__":
    serve(load)
