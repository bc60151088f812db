"""The checkpoint in our Keras network, traced once."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from benchmarks.workers import Detect, serve
from rcnn_deploy.jobs.networks import load_network
from rcnn_deploy.network.detector import KerasDetector


def load(settings: dict[str, Any]) -> tuple[Detect, dict[str, Any]]:
    tf.config.set_visible_devices([], "GPU")
    sides = [f"{key}={settings[key]}" for key in ("short_side", "long_side")]
    classes = ",".join(settings["classes"])
    network = load_network(Path(settings["checkpoint"]), settings["config"], classes, sides)
    detector = KerasDetector(network)

    def detect(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = detector(photo)
        return found.xyxy, found.mask

    return detect, {"keras": keras.__version__, "tensorflow": tf.__version__}


if __name__ == "__main__":
    serve(load)
