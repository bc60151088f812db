"""One module for each system under test. Each runs in that system's own environment."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

# From an RGB uint8 photo to boxes [N, (x1, y1, x2, y2)] and pasted masks, bool [N, H, W].
Detect = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
# From the settings to a detector and what the results should record about it.
Load = Callable[[dict[str, Any]], tuple[Detect, dict[str, Any]]]


def read_photos(path: str) -> list[np.ndarray]:
    with np.load(path) as photos:
        return list(photos.values())


def serve(load: Load) -> None:
    """Answer each `[action, argument]` line on stdin with one line of JSON."""
    # Libraries print to stdout, so the replies get a private copy of it.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    _, settings = json.loads(sys.stdin.readline())
    photos = read_photos(settings["photos"])
    detect, details = load(settings)
    print(json.dumps(details), file=replies)
    for line in sys.stdin:
        action, index = json.loads(line)
        boxes, masks = detect(photos[index % len(photos)])
        found = None
        if action == "describe":
            found = {"boxes": boxes.tolist(), "mask_areas": masks.sum(axis=(1, 2)).tolist()}
        del boxes, masks
        print(json.dumps(found), file=replies)
