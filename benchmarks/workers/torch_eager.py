"""torchvision's ResNet-50 Mask R-CNN in eager PyTorch. Given a file name, it exports to ONNX.

Its heads are untrained, so its detections mean nothing. It is made to do a trained model's work:
the same canvas, 1000 proposals through the box head, and the mask head on a set number of boxes.
"""

from __future__ import annotations

import json
import sys
from typing import Any

import numpy as np
import torch

from benchmarks.workers import Detect, read_photos, serve
from benchmarks.workers.torch_models import VERSIONS, as_tensor, mask_rcnn

PROPOSALS = 1000
WEIGHTS = "timm/resnet50.a1_in1k backbone, untrained pyramid and heads"


def build(settings: dict[str, Any]) -> torch.nn.Module:
    model = mask_rcnn(
        "resnet50",
        len(settings["classes"]),
        min_size=settings["short_side"],
        max_size=settings["long_side"],
        size_divisible=settings["long_side"],  # pads to the same square
        rpn_post_nms_top_n_test=PROPOSALS,
        box_score_thresh=0.0,
        box_detections_per_img=settings["detections"],
    ).eval()
    # Random deltas throw boxes off the image, where they are dropped before any work is done.
    for layer in (model.rpn.head.bbox_pred, model.roi_heads.box_predictor.bbox_pred):
        torch.nn.init.zeros_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    model.roi_heads.box_head.register_forward_pre_hook(_require_every_proposal)
    return model


def _require_every_proposal(_: torch.nn.Module, inputs: tuple[torch.Tensor]) -> None:
    if len(inputs[0]) != PROPOSALS:
        raise SystemExit(f"The box head got {len(inputs[0])} proposals, not {PROPOSALS}.")


def load(settings: dict[str, Any]) -> tuple[Detect, dict[str, Any]]:
    model = build(settings)

    @torch.inference_mode()
    def detect(photo: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        [found] = model([as_tensor(photo)])
        return found["boxes"].numpy(), (found["masks"][:, 0] >= 0.5).numpy()

    return detect, {**VERSIONS, "weights": WEIGHTS, "proposals": PROPOSALS}


def export(settings: dict[str, Any], path: str) -> None:
    photo = as_tensor(read_photos(settings["photos"])[0])
    # The tracing exporter is the one that torchvision's detection models are written for.
    torch.onnx.export(
        build(settings),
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
