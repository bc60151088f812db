"""torchvision's own ONNX export, in the same onnxruntime as our files."""

from __future__ import annotations

from typing import Any

import numpy as np

from benchmarks.workers import Detect, serve
from rcnn_deploy.inference.runtime.library import load_runtime


def load(settings: dict[str, Any]) -> tuple[Detect, dict[str, Any]]:
    onnxruntime = load_runtime()
    session = onnxruntime.InferenceSession(settings["onnx"], providers=["CPUExecutionProvider"])

    def detect(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        image = np.divide(photo.transpose(2, 0, 1), 255, dtype=np.float32, order="C")
        boxes, masks = session.run(["boxes", "masks"], {"image": image})
        return boxes, masks[:, 0] >= 0.5

    return detect, {"onnxruntime": onnxruntime.__version__, "weights": "as in PyTorch"}


if __name__ == "__main__":
    serve(load)
