"""Detectron2's R-CNNs with a pyramid, trained, loaded and run by Detectron2 itself."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import detectron2
import numpy as np
import torch
from detectron2 import model_zoo
from detectron2.checkpoint import DetectionCheckpointer
from detectron2.config import CfgNode, get_cfg
from detectron2.engine import DefaultPredictor
from detectron2.modeling import build_model
from detectron2.structures import BitMasks, Boxes, Instances
from detectron2.utils.events import EventStorage

from benchmarks.frameworks import training
from benchmarks.frameworks.recording import (
    Arrays,
    channels_last,
    each_stage,
    pyramid_tap,
    recording,
    rpn_tap,
)

VERSIONS = {"torch": torch.__version__, "detectron2": detectron2.__version__}
_HEADS = "detectron2.modeling.roi_heads"


def zoo_config(name: str, changes: dict[str, Any]) -> CfgNode:
    """name: that of one of the zoo's files, without its folder or suffix."""
    configs = Path(model_zoo.__file__).parent / "configs"
    [path] = (p for p in configs.glob(f"*/{name}.yaml") if p.parent.name.startswith(("CO", "Mi")))
    return _config(path, {"MODEL.WEIGHTS": "", **changes})


def _config(path: Path, changes: dict[str, Any]) -> CfgNode:
    config = get_cfg()
    config.merge_from_file(str(path))
    config.merge_from_list(["MODEL.DEVICE", "cpu", *(x for pair in changes.items() for x in pair)])
    return config


def train(name: str, data: Path, folder: Path, steps: int) -> None:
    torch.manual_seed(0)
    changes = {
        "MODEL.BACKBONE.FREEZE_AT": 5,
        "MODEL.ROI_HEADS.NUM_CLASSES": len(training.class_names(data)),
        "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": training.ROIS,
        "MODEL.RPN.PRE_NMS_TOPK_TRAIN": 3 * training.PROPOSALS,
        "MODEL.RPN.POST_NMS_TOPK_TRAIN": training.PROPOSALS,
        "INPUT.MASK_FORMAT": "bitmask",
    }
    config = zoo_config(name, changes)
    model = build_model(config).train()
    model.backbone.bottom_up.load_state_dict(_backbone_weights())

    def losses(example: training.Example) -> dict[str, torch.Tensor]:
        image = example.pixels[:, :, ::-1].transpose(2, 0, 1)
        instances = Instances(
            image.shape[1:],
            gt_boxes=Boxes(example.boxes),
            gt_masks=BitMasks(example.masks),
            gt_classes=example.class_ids,
        )
        return model([{"image": torch.from_numpy(image.copy()), "instances": instances}])

    with EventStorage():
        optimiser, schedule = training.fit(model, losses, data, steps)
    saver = DetectionCheckpointer(model, str(folder), optimizer=optimiser, scheduler=schedule)
    saver.save("model_final", iteration=steps - 1)
    (folder / "config.yaml").write_text(config.dump())


def _backbone_weights() -> dict[str, torch.Tensor]:
    weights = {}
    for key, value in training.backbone_weights().items():
        key = re.sub(r"bn(\d)", r"conv\1.norm", key)
        key = key.replace("downsample.0", "shortcut").replace("downsample.1", "shortcut.norm")
        key = re.sub(r"layer(\d)", lambda stage: f"res{int(stage[1]) + 1}", key)
        weights[key if key.startswith("res") else f"stem.{key}"] = value
    # The stock config feeds BGR with only the mean taken off.
    deviation = 255 * torch.tensor([0.229, 0.224, 0.225])[:, None, None]
    weights["stem.conv1.weight"] = (weights["stem.conv1.weight"] / deviation).flip(1)
    return weights


def published_state(name: str) -> dict[str, torch.Tensor]:
    return build_model(zoo_config(name, {})).state_dict()


class Judge:
    def __init__(self, config: CfgNode) -> None:
        self.predictor = DefaultPredictor(config)
        self.model = self.predictor.model

    @classmethod
    def load(cls, checkpoint: Path, sides: tuple[int, int], threshold: float) -> Judge:
        """checkpoint: a .pth or .pkl file, with its config.yaml beside it."""
        changes = {
            "MODEL.WEIGHTS": str(checkpoint),
            "MODEL.ROI_HEADS.SCORE_THRESH_TEST": threshold,
            "INPUT.MIN_SIZE_TEST": sides[0],
            "INPUT.MAX_SIZE_TEST": sides[1],
        }
        return cls(_config(checkpoint.with_name("config.yaml"), changes))

    def detect(self, photo: np.ndarray) -> Arrays:
        found = self.predictor(photo[:, :, ::-1])["instances"]
        result = {"boxes": found.pred_boxes.tensor, "scores": found.scores}
        result["class_ids"] = found.pred_classes
        if found.has("pred_masks"):
            result["masks"] = found.pred_masks
        return {name: tensor.numpy() for name, tensor in result.items()}

    def stages(self, photo: np.ndarray) -> Arrays:
        """`detect`'s results, and what led to them."""
        model, heads = self.model, self.model.roi_heads
        last_predictor = each_stage(heads.box_predictor)[-1]
        taps = {
            model.backbone: pyramid_tap,
            model.proposal_generator.rpn_head: rpn_tap,
            model.proposal_generator: lambda _, out: {"proposals": out[0][0].proposal_boxes.tensor},
            heads.box_pooler: lambda _, out: {"pooled": channels_last(out)},
            last_predictor: lambda _, out: {"deltas": out[1].unflatten(1, (-1, 4))},
            f"{_HEADS}.fast_rcnn.fast_rcnn_inference_single_image": lambda inputs, _: {
                "probabilities": inputs[1].roll(1, 1)
            },
            heads: lambda _, out: _on_canvas(out[0][0]),
        }
        with recording(taps) as seen:
            return self.detect(photo) | seen


def _on_canvas(found: Instances) -> dict[str, torch.Tensor]:
    found = found[found.pred_boxes.nonempty()]  # as the last step of all will
    grids = {"mask_probabilities": found.pred_masks[:, 0]} if found.has("pred_masks") else {}
    return {"canvas_boxes": found.pred_boxes.tensor, **grids}
