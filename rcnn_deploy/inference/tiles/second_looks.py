"""Further tiles, centred on objects that the grid cut and could not join up."""

from __future__ import annotations

import numpy as np

from rcnn_deploy.inference.tiles.merging import Merged
from rcnn_deploy.inference.tiles.views import OUTWARD, Views
from rcnn_deploy.inference.tiles.windows import Window

LEAST_SCORE = 0.3
MOST = 0.25
GROW = 0.2
ALL = False


def second_looks(objects: list[Merged], views: Views) -> list[Window]:
    tile = np.tile(views.layout.tile[::-1], 2)
    windows: list[Window] = []
    for one in sorted(objects, key=lambda one: -one.score):
        if one.score < LEAST_SCORE or len(windows) >= MOST * len(views.all):
            break
        if not (one.loose.any() or (ALL and len(one.pieces) > 1)):
            continue
        box = one.box + OUTWARD * tile * np.where(one.loose, GROW, 0.05)
        box = box.reshape(2, 2).clip(0, views.layout.picture[::-1]).ravel()
        if (box[2:] - box[:2] > 2 * tile[:2]).any():
            continue
        if not (windows and ((np.array(windows) - box) * OUTWARD >= 0).all(axis=1).any()):
            windows.append(views.layout.around(box))
    return windows
