"""torchvision's Mask and Faster R-CNNs, trained, loaded and run by torchvision itself."""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import torch
import torchvision
from torchvision.ops import FrozenBatchNorm2d

from benchmarks.frameworks import training
from benchmarks.frameworks.recording import Arrays, channels_last, pyramid_tap, recording, rpn_tap

VERSIONS = {"torch": torch.__version__, "torchvision": torchvision.__version__}


def stock(name: str, classes: int, **options: object) -> torch.nn.Module:
    return torchvision.models.get_model(
        name, weights=None, weights_backbone=None, num_classes=1 + classes, **options
    )


def as_tensor(photo: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(photo).permute(2, 0, 1).contiguous().float().div_(255)


def train(name: str, data: Path, folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    model = stock(
        name,
        len(training.class_names(data)),
        min_size=training.WINDOW_WIDTH,
        max_size=training.WINDOW_HEIGHT,
        box_batch_size_per_image=training.ROIS,
        rpn_pre_nms_top_n_train=3 * training.PROPOSALS,
        rpn_post_nms_top_n_train=training.PROPOSALS,
    ).train()
    body = model.backbone.body
    if not name.endswith("_v2"):
        _freeze_norms(body)
    body.load_state_dict(training.backbone_weights())
    body.requires_grad_(False).eval()

    def losses(example: training.Example) -> dict[str, torch.Tensor]:
        target = {"boxes": example.boxes, "masks": example.masks, "labels": example.class_ids + 1}
        return model([as_tensor(example.pixels)], [target])

    optimiser, schedule = training.fit(model, losses, data, steps)
    torch.save(model.state_dict(), folder / "model.pth")
    # The layout that torchvision's reference training script saves after each epoch.
    state = {
        "model": model.state_dict(),
        "optimizer": optimiser.state_dict(),
        "lr_scheduler": schedule.state_dict(),
        "args": argparse.Namespace(model=name, data_path=data, steps=steps),
        "epoch": 0,
    }
    torch.save(state, folder / "checkpoint.pth")


def _freeze_norms(module: torch.nn.Module) -> None:
    """The first versions have frozen norms whenever they start from any trained weights."""
    for name, child in module.named_children():
        if isinstance(child, torch.nn.BatchNorm2d):
            setattr(module, name, FrozenBatchNorm2d(child.num_features))
        _freeze_norms(child)


def published_state(name: str) -> dict[str, torch.Tensor]:
    model = stock(name, 90)
    if not name.endswith("_v2"):
        _freeze_norms(model)
    return model.state_dict()


class Judge:
    def __init__(self, model: torch.nn.Module) -> None:
        self.model = model.eval()

    @classmethod
    def load(cls, checkpoint: Path, sides: tuple[int, int], threshold: float) -> Judge:
        """checkpoint: the bare state dict of one of the four stock ResNet-50 models."""
        state = torch.load(checkpoint, weights_only=True)
        kind = "mask" if any("mask_head" in key for key in state) else "faster"
        version = "_v2" if "rpn.head.conv.1.0.weight" in state else ""
        classes = len(state["roi_heads.box_predictor.cls_score.bias"]) - 1
        options = {"min_size": sides[0], "max_size": sides[1], "box_score_thresh": threshold}
        model = stock(f"{kind}rcnn_resnet50_fpn{version}", classes, **options)
        if not version:
            _freeze_norms(model)
        model.load_state_dict(state)
        return cls(model)

    @torch.no_grad()
    def detect(self, photo: np.ndarray) -> Arrays:
        [found] = self.model([as_tensor(photo)])
        result = {"boxes": found["boxes"], "scores": found["scores"]}
        result["class_ids"] = found["labels"] - 1
        if "masks" in found:
            result["masks"] = found["masks"][:, 0] >= 0.5
        return {name: tensor.numpy() for name, tensor in result.items()}

    def stages(self, photo: np.ndarray) -> Arrays:
        """`detect`'s results, and what led to them."""
        model, heads = self.model, self.model.roi_heads
        taps = {
            model.backbone: pyramid_tap,
            model.rpn.head: rpn_tap,
            model.rpn: lambda _, out: {"proposals": out[0][0]},
            heads.box_roi_pool: lambda _, out: {"pooled": channels_last(out)},
            heads.box_predictor: lambda _, out: {
                "probabilities": out[0].softmax(1),
                "deltas": out[1].unflatten(1, (-1, 4))[:, 1:],
            },
            heads: lambda _, out: _on_canvas(out[0][0]),
        }
        with recording(taps) as seen:
            return self.detect(photo) | seen

    def export(self, photo: np.ndarray, path: Path) -> None:
        """The tracing exporter is the one that torchvision's detection models are written for."""
        outputs = ["boxes", "labels", "scores"] + ["masks"] * self.model.roi_heads.has_mask()
        torch.onnx.export(
            self.model,
            ([as_tensor(photo)],),
            path,
            dynamo=False,
            opset_version=17,
            input_names=["image"],
            output_names=outputs,
            dynamic_axes={"image": {1: "height", 2: "width"}},
        )


def _on_canvas(found: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    grids = {"mask_probabilities": found["masks"][:, 0]} if "masks" in found else {}
    return {"canvas_boxes": found["boxes"], **grids}
