"""torchvision's side of the GPU comparison. Its weights are seeded, so it needs no network."""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from PIL import Image

from benchmarks.workers import converse, read_photos
from benchmarks.workers.torch_models import VERSIONS, doing_a_trained_models_work


def start(settings: dict[str, Any]) -> tuple[Callable[[str, Any], Any], Any]:
    device, photos = torch.device(settings["device"]), read_photos(settings["photos"])
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # As in our fp32.
    model = doing_a_trained_models_work(settings, imagenet=False)
    model.to(device, memory_format=torch.channels_last)
    paste = model.transform.postprocess
    variants = {
        f"torchvision {precision}{'' if pasting else ', no pasting'}": (precision, pasting)
        for precision in (("fp32", "fp16") if device.type == "cuda" else ("fp32",))
        for pasting in (True, False)
    }

    @torch.inference_mode()
    def detect(batch: list[np.ndarray], precision: str, pasting: bool) -> None:
        model.transform.postprocess = paste if pasting else lambda found, *_: found
        images = [torch.from_numpy(each).to(device).permute(2, 0, 1) / 255 for each in batch]
        with torch.autocast(device.type, torch.float16, enabled=precision == "fp16"):
            results = model(images)
        for found in results:  # Copying to the host also waits for the card.
            boxes, masks = found["boxes"].cpu(), (found["masks"] >= 0.5).cpu()
            if not len(boxes) == len(masks) == settings["detections"]:
                raise SystemExit(f"It made {len(masks)} masks, not {settings['detections']}.")

    def singly(variant: str) -> list[float]:
        seconds = []
        for pixels in photos:
            began = time.perf_counter()
            detect([pixels], *variants[variant])
            seconds.append(time.perf_counter() - began)
        return seconds

    def stream(variant: str) -> list[float]:
        files, size, began = settings["files"], settings["batch"], time.perf_counter()
        with ThreadPoolExecutor(size) as pool:
            decoded = pool.map(lambda file: np.array(Image.open(file)), files)
            for batch in zip(*[decoded] * size, strict=True):
                detect(list(batch), *variants[variant])
        return [(time.perf_counter() - began) / len(files)]

    modes = {"singly": singly, "stream": stream}
    details = {**VERSIONS, "variants": list(variants), "masks": settings["detections"]}
    return lambda mode, variant: modes[mode](variant), details


if __name__ == "__main__":
    converse(start)
