"""Matterport's own `detect()`, from the copy of its code inside pixellib."""

from __future__ import annotations

import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.workers import Detect, serve


def load(settings: dict[str, Any]) -> tuple[Detect, dict[str, Any]]:
    np.bool = bool  # Matterport's code predates its removal.
    # An empty stand-in for the package, whose __init__ imports tools that detect() never uses.
    package = ModuleType("pixellib.instance")
    package.__path__ = [str(Path(find_spec("pixellib").origin).parent / "instance")]
    sys.modules[package.__name__] = package
    from pixellib.instance.config import Config
    from pixellib.instance.mask_rcnn import MaskRCNN

    config = Config(
        BACKBONE="resnet50",
        NUM_CLASSES=1 + len(settings["classes"]),
        class_names=["BG", *settings["classes"]],
        IMAGES_PER_GPU=1,
        GPU_COUNT=1,
        IMAGE_MIN_DIM=settings["short_side"],
        IMAGE_MAX_DIM=settings["long_side"],
        IMAGE_RESIZE_MODE="square",
        DETECTION_MIN_CONFIDENCE=0.7,
    )
    config.NAME = "benchmark"
    with tempfile.TemporaryDirectory() as logs:
        model = MaskRCNN("inference", config, logs)
    # Under TensorFlow 2.14, the model's own load_weights gives wrong detections and no error.
    model.keras_model.load_weights(settings["checkpoint"], by_name=True)

    def detect(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        [found] = model.detect([photo])
        return found["rois"][:, [1, 0, 3, 2]], np.moveaxis(found["masks"], -1, 0)

    return detect, {"tensorflow": tf.__version__}


if __name__ == "__main__":
    serve(load)
