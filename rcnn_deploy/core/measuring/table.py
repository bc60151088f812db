"""A flat row for each object, as `Detections.to_records` and `predict --save csv` give them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rcnn_deploy.core.masks import InstanceMask
from rcnn_deploy.core.measuring.blocks import label_areas, mean_samples
from rcnn_deploy.core.measuring.scale import Scale, significant
from rcnn_deploy.core.measuring.shape import Measurements, measure
from rcnn_deploy.core.pictures.picture import Picture

# Every row has the first two sets of keys.
OBJECT_KEYS = (
    *("source", "frame", "time", "class_id", "class_name", "confidence", "x1", "y1", "x2", "y2"),
)
PIXEL_KEYS = (*Measurements._fields, "object_id", "label_area")
REAL_KEYS = ("unit", "real_area", "real_perimeter", "real_length", "real_width")
# Pixels that are this close to square are measured once, which saves half of the time.
_SQUARE_WITHIN = 1e-4

Row = dict[str, Any]


def mean_key(channel: int) -> str:
    """channel: its index. Users count channels from 1."""
    return f"mean_{channel + 1}"


def measure_masks(
    masks: Sequence[InstanceMask],
    size: tuple[int, int],
    picture: Picture | None,
    scale: Scale | None,
) -> list[Row]:
    """For each mask, `PIXEL_KEYS`, and what the scale and the picture add if they are given."""
    rows: list[Row] = []
    for index, (mask, label_area) in enumerate(zip(masks, label_areas(masks, size), strict=True)):
        shape = measure(mask.patch())
        rows.append(dict(zip(PIXEL_KEYS, (*shape, index + 1, label_area), strict=True)))
        if scale:
            sizes = map(significant, _real_sizes(mask, shape, scale.steps[index]))
            rows[-1].update(zip(REAL_KEYS, (scale.unit, *sizes), strict=True))
    if picture and masks:
        picture = picture.untinted or picture
        # Transparency is no part of the scene.
        channels = [index for index in range(len(picture.channel_names)) if index != picture.alpha]
        for row, means in zip(rows, mean_samples(masks, picture), strict=True):
            row.update({mean_key(channel): significant(means[channel]) for channel in channels})
    return rows


def _real_sizes(mask: InstanceMask, shape: Measurements, step: np.ndarray) -> list[float]:
    if not shape.area:
        return [0, np.nan, np.nan, np.nan]
    area, side = shape.area, np.sqrt(abs(np.linalg.det(step)))
    if np.abs(step.T @ step / side**2 - np.eye(2)).max() > _SQUARE_WITHIN:
        shape = measure(mask.patch(), step / side)
    return [area * side**2, *np.array([shape.perimeter, shape.length, shape.width]) * side]
