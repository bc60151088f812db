"""MMDetection 2's R-CNNs with a pyramid, built, run and saved by MMDetection itself."""

from __future__ import annotations

from pathlib import Path

import mmdet
import numpy as np
import torch
from mmcv import Config
from mmcv.runner import save_checkpoint
from mmdet.apis import inference_detector, init_detector
from mmdet.datasets.pipelines import Compose

from benchmarks.frameworks.mmdetection import parts
from benchmarks.frameworks.recording import Arrays


def zoo_config(name: str) -> Config:
    return parts.packaged(Config.fromfile, name)


def build(config: Config) -> torch.nn.Module:
    return init_detector(config, device="cpu")


def canvas_of(config: Config, photo: np.ndarray) -> np.ndarray:
    """float32 [channels, height, width]: what the backbone would be given."""
    steps = config.data.test.pipeline
    steps[0].type = "LoadImageFromWebcam"
    return Compose(steps)({"img": photo[:, :, ::-1].copy()})["img"][0].numpy()


class Judge:
    def __init__(self, config: Config) -> None:
        self._text = config.pretty_text  # Building and running both change the config.
        self.model = build(config)

    def save(self, path: Path, names: tuple[str, ...]) -> None:
        """With the metadata that its training script gives."""
        meta = {"config": self._text, "CLASSES": names, "mmdet_version": mmdet.__version__}
        save_checkpoint(self.model, str(path), meta=meta)

    def detect(self, photo: np.ndarray) -> Arrays:
        """It lists the objects by class, and here they are listed by score."""
        found = inference_detector(self.model, photo[:, :, ::-1].copy())
        rows, masks = found if self.model.with_mask else (found, None)
        ids = np.repeat(np.arange(len(rows)), [len(each) for each in rows])
        rows = np.concatenate(rows)
        result = {"boxes": rows[:, :4], "scores": rows[:, 4], "class_ids": ids}
        if masks is not None:
            result["masks"] = np.array([mask for each in masks for mask in each])
        return {name: values[np.argsort(-rows[:, 4])] for name, values in result.items()}

    def stages(self, photo: np.ndarray) -> Arrays:
        return parts.stages_of(self.model, lambda: self.detect(photo))
