"""An exported file in OpenVINO, with our mask pasting after it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from benchmarks.workers import Detect, serve
from rcnn_deploy.core import contract
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.spec import ModelSpec


def load(settings: dict[str, Any]) -> tuple[Detect, dict[str, Any]]:
    # OpenVINO reports its own import to Intel, unless this module can't be imported.
    sys.modules["openvino_telemetry"] = None
    import openvino

    spec = ModelSpec.model_validate(settings["spec"])
    core = openvino.Core()
    model = core.read_model(settings["onnx"])
    if settings["photo_size"]:  # Static shapes are OpenVINO's fast path.
        model.reshape({contract.IMAGES: [1, *settings["photo_size"], 3]})
    hints = {"PERFORMANCE_HINT": "LATENCY"}
    if settings["fp32"]:
        hints["INFERENCE_PRECISION_HINT"] = "f32"
    compiled = core.compile_model(model, "CPU", hints)
    request = compiled.create_infer_request()

    def detect(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        results = request.infer({contract.IMAGES: photo[None]}, share_inputs=True)
        outputs = {name: results[name] for name in contract.output_names(spec)}
        found = Detections.from_outputs(outputs, 0, spec, photo.shape[:2])
        return found.xyxy, found.mask

    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return detect, {"openvino": openvino.__version__, "precision": precision}


if __name__ == "__main__":
    serve(load)
