"""torchvision's ResNet-50 Mask R-CNN in eager PyTorch. Given a file name, it exports to ONNX.

Its heads are untrained, so its detections mean nothing. It is made to do a trained model's work.
"""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np
import torch

from benchmarks.workers import Detect, read_photos, serve
from benchmarks.workers.torch_models import (
    PROPOSALS,
    VERSIONS,
    as_tensor,
    doing_a_trained_models_work,
)

WEIGHTS = "timm/resnet50.a1_in1k backbone, untrained pyramid and heads"


def load(settings: dict[str, Any]) -> tuple[Detect, dict[str, Any]]:
    model = doing_a_trained_models_work(settings)

    @torch.inference_mode()
    def detect(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        [found] = model([as_tensor(photo)])
        return found["boxes"].numpy(), (found["masks"][:, 0] >= 0.5).numpy()

    return detect, {**VERSIONS, "weights": WEIGHTS, "proposals": PROPOSALS}


def export(settings: dict[str, Any], path: str) -> None:
    photo = as_tensor(read_photos(settings["photos"])[0])
    # The tracing exporter is the one that torchvision's detection models are written for.
    torch.onnx.export(
        doing_a_trained_models_work(settings),
        ([photo],),
        path,
        dynamo=False,
        opset_version=17,
        input_names=["image"],
        output_names=["boxes", "labels", "scores", "masks"],
        dynamic_axes=None if settings["photo_size"] else {"image": {1: "height", 2: "width"}},
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        export(json.loads(sys.argv[1]), sys.argv[2])
    else:
        serve(load)
