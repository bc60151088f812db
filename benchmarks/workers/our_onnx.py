"""An exported file, through `Predictor`."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.workers import Detect, serve
from rcnn_deploy import Predictor
from rcnn_deploy.inference.runtime.library import load_runtime


def load(settings: dict[str, Any]) -> tuple[Detect, dict[str, Any]]:
    predictor = Predictor(settings["onnx"], "cpu", score_threshold=settings.get("score_threshold"))

    def detect(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = predictor(photo)
        return found.xyxy, found.mask

    info = predictor.session.info
    return detect, {
        "onnxruntime": load_runtime().__version__,
        "precision": info.precision,
        "target": info.target,
        "sides": [info.spec.short_side, info.spec.long_side],
    }


if __name__ == "__main__":
    serve(load)
