"""Pictures of augmented batches, as training sees them."""

from __future__ import annotations

from pathlib import Path

import cv2
import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.masks import PredictedMask
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.inference.outputs.drawing import draw
from rcnn_deploy.training.batching.anchor_targets import NEGATIVE, POSITIVE
from rcnn_deploy.training.batching.batches import Batch, Batches, all_anchors
from rcnn_deploy.training.settings import TrainSettings

ANCHOR_COLOURS = {NEGATIVE: (255, 60, 60), POSITIVE: (0, 255, 0)}
NEGATIVES_SHOWN = 24


def draw_batches(
    dataset: Dataset, spec: ModelSpec, settings: TrainSettings, folder: Path, count: int
) -> list[Path]:
    """One picture a batch, one row an image: its objects, then its sampled anchors."""
    batches = Batches(dataset, spec, settings)
    written = []
    for step in range(min(count, batches.steps_per_epoch)):
        batch = batches.batch(step)
        rows = [
            np.hstack([_objects(spec, batch, index), _anchors(spec, batch, index)])
            for index in range(len(batch.canvases))
        ]
        written.append(folder / f"batch_{step + 1:03d}.jpg")
        save_image(written[-1], np.vstack(rows))
    return written


def _objects(spec: ModelSpec, batch: Batch, index: int) -> np.ndarray:
    canvas, real = batch.canvases[index], batch.class_ids[index] >= 0
    size = (canvas.shape[0], canvas.shape[1])
    boxes, class_ids = batch.boxes[index][real], batch.class_ids[index][real]
    pairs = zip(batch.masks[index][real], batch.mask_extents[index][real], strict=True)
    masks = tuple(PredictedMask(mask / np.float32(255), box, size) for mask, box in pairs)
    labels = Detections.ground_truth(boxes, class_ids, spec.class_names, size, masks)
    return draw(canvas, labels, masks=spec.masks)


def _anchors(spec: ModelSpec, batch: Batch, index: int) -> np.ndarray:
    picture = batch.canvases[index].copy()
    anchors = all_anchors(spec, *picture.shape[:2])[batch.anchor_ids[index]]
    for label, colour in ANCHOR_COLOURS.items():
        chosen = anchors[batch.anchor_labels[index] == label].round().astype(int)
        for x1, y1, x2, y2 in chosen[: NEGATIVES_SHOWN if label == NEGATIVE else None]:
            cv2.rectangle(picture, (x1, y1), (x2, y2), colour)
    return picture
