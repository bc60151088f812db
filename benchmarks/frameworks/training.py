"""A brief training on a frozen backbone: enough for a stock model to find its objects."""

from __future__ import annotations

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from pycocotools.coco import COCO
from safetensors.torch import load_file
from torchvision.ops import masks_to_boxes

# A step sees a window around one object, since the pyramid costs by the pixel.
WINDOW_HEIGHT, WINDOW_WIDTH = 224, 128
SHORT_SIDES = (240, 320)
ROIS = 16
PROPOSALS = 100
LEARNING_RATE = 3e-4
_DETR_PREFIX = "model.backbone.conv_encoder.model."
_HAS_FUSED_ADAM = torch.__version__ >= "2.4"  # on a CPU. MMDetection needs an older PyTorch.


class Example(NamedTuple):
    pixels: np.ndarray  # RGB uint8 [H, W, 3]
    boxes: torch.Tensor  # float32 [N, (x1, y1, x2, y2)]
    masks: torch.Tensor  # uint8 [N, H, W]
    class_ids: torch.Tensor  # int64 [N], from 0


def backbone_weights() -> dict[str, torch.Tensor]:
    """DETR's ResNet-50, under torchvision's names. It has seen COCO, so heads learn quickly."""
    weights = load_file(hf_hub_download("facebook/detr-resnet-50", "model.safetensors"))
    keys = (key for key in weights if _DETR_PREFIX in key and "num_batches" not in key)
    return {key.removeprefix(_DETR_PREFIX): weights[key] for key in keys}


def class_names(data: Path) -> tuple[str, ...]:
    categories = json.loads((data / "annotations.json").read_bytes())["categories"]
    return tuple(each["name"] for each in sorted(categories, key=lambda each: each["id"]))


def fit(
    model: torch.nn.Module,
    losses: Callable[[Example], dict[str, torch.Tensor]],
    data: Path,
    steps: int,
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    """data: a folder of photos with a COCO annotations.json."""
    coco, rng = COCO(data / "annotations.json"), random.Random(0)
    ids = sorted(coco.imgToAnns)
    order = [i for _ in range(0, steps, len(ids)) for i in rng.sample(ids, len(ids))]
    parameters = [p for p in model.parameters() if p.requires_grad]
    optimiser = torch.optim.AdamW(parameters, LEARNING_RATE, fused=_HAS_FUSED_ADAM)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.1)
    for step, image_id in enumerate(order[:steps]):
        parts = losses(_example(coco, data, image_id, rng))
        loss = sum(parts.values())
        if not loss.isfinite():
            raise SystemExit(f"The loss is {loss.item()} at step {step}.")
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 10 == 0:
            print(step, {name: round(part.item(), 3) for name, part in parts.items()}, flush=True)
    return optimiser, schedule


def _example(coco: COCO, data: Path, image_id: int, rng: random.Random) -> Example:
    photo = Image.open(data / coco.imgs[image_id]["file_name"]).convert("RGB")
    objects = coco.imgToAnns[image_id]
    x, y, width, height = rng.choice(objects)["bbox"]
    size = np.array([WINDOW_WIDTH, WINDOW_HEIGHT]) * min(photo.size) / rng.uniform(*SHORT_SIDES)
    shift = size * [rng.uniform(0.25, 0.75), rng.uniform(0.45, 0.55)]
    near = np.clip([x + width / 2, y + height / 2] - shift, 0, np.maximum(photo.size - size, 0))
    window, step = (*near, *np.minimum(near + size, photo.size)), rng.choice((1, -1))

    def cut(image: Image.Image) -> np.ndarray:
        return np.array(image.resize((WINDOW_WIDTH, WINDOW_HEIGHT), box=window))[:, ::step].copy()

    masks = torch.from_numpy(np.stack([cut(Image.fromarray(coco.annToMask(o))) for o in objects]))
    class_ids = torch.tensor([sorted(coco.cats).index(each["category_id"]) for each in objects])
    areas = masks.sum((1, 2))
    visible = 5 * areas > areas.max()
    boxes = masks_to_boxes(masks[visible]) + torch.tensor([0, 0, 1, 1])
    return Example(cut(photo), boxes, masks[visible], class_ids[visible])
