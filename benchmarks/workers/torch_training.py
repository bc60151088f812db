"""torchvision's side of `training.compare`: `train` or `predict`, in the folder given."""

from __future__ import annotations

import json
import random
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from benchmarks.workers.torch_models import VERSIONS, as_tensor, mask_rcnn

LEARNING_RATE = 2e-4


def build(job: dict[str, Any]) -> torch.nn.Module:
    return mask_rcnn(
        "resnet18",
        job["classes"],
        min_size=320,
        max_size=448,
        box_batch_size_per_image=128,
        box_score_thresh=job["score_threshold"],
    )


def read_image(sample: dict[str, Any]) -> torch.Tensor:
    return as_tensor(np.array(ImageOps.exif_transpose(Image.open(sample["path"])).convert("RGB")))


def read_example(sample: dict[str, Any], flip: bool) -> tuple[torch.Tensor, dict[str, Any]]:
    image = read_image(sample)
    boxes = torch.tensor(sample["boxes"], dtype=torch.float32)
    masks = torch.from_numpy(coco_mask.decode(sample["masks"])).permute(2, 0, 1).contiguous()
    if flip:
        image, masks = image.flip(-1), masks.flip(-1)
        boxes[:, [0, 2]] = image.shape[-1] - boxes[:, [2, 0]]
    return image, {"boxes": boxes, "masks": masks, "labels": torch.tensor(sample["class_ids"]) + 1}


def train(job: dict[str, Any], folder: Path) -> None:
    model = build(job).train()
    samples = [sample for sample in job["train"] if sample["boxes"]]
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], LEARNING_RATE)
    steps = job["epochs"] * len(samples)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, total_steps=steps)
    rng = random.Random(0)
    for epoch in range(1, job["epochs"] + 1):
        total = 0.0
        for sample in rng.sample(samples, len(samples)):
            image, target = read_example(sample, flip=rng.random() < 0.5)
            loss = sum(model([image], [target]).values())
            if not loss.isfinite():
                raise SystemExit(f"The loss is {loss.item()} in epoch {epoch}.")
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total += loss.item()
        print(f"Epoch {epoch}: loss {total / len(samples):.3f}", flush=True)
    torch.save(model.state_dict(), folder / "weights.pt")


@torch.inference_mode()
def predict(job: dict[str, Any], folder: Path) -> None:
    model = build(job).eval()
    model.load_state_dict(torch.load(folder / "weights.pt", weights_only=True))
    images = []
    for sample in job["val"]:
        [found] = model([read_image(sample)])
        planes = (found["masks"][:, 0] >= 0.5).numpy().astype(np.uint8)
        masks = [coco_mask.encode(np.asfortranarray(plane)) for plane in planes]
        images.append(
            {
                "boxes": found["boxes"].tolist(),
                "class_ids": (found["labels"] - 1).tolist(),
                "scores": found["scores"].tolist(),
                "masks": [mask | {"counts": mask["counts"].decode()} for mask in masks],
            }
        )
    (folder / "found.json").write_text(json.dumps({"versions": VERSIONS, "images": images}))


if __name__ == "__main__":
    action, work = {"train": train, "predict": predict}[sys.argv[1]], Path(sys.argv[2])
    action(json.loads((work / "job.json").read_bytes()), work)
