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


def converse(start: Callable[[dict[str, Any]], tuple[Callable[[str, Any], Any], Any]]) -> None:
    """Answer each `[action, argument]` line on stdin with one line of JSON.

    `start` takes the first line's settings, and gives what answers the rest, and its own answer.
    """
    # Libraries print to stdout, so the replies get a private copy of it.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    answer, details = start(json.loads(sys.stdin.readline())[1])
    print(json.dumps(details), file=replies)
    for line in sys.stdin:
        print(json.dumps(answer(*json.loads(line))), file=replies)


def serve(load: Load) -> None:
    """Predict a photo for each request; "describe" also says what was found."""

    def start(settings: dict[str, Any]) -> tuple[Callable[[str, Any], Any], Any]:
        photos = read_photos(settings["photos"])
        detect, details = load(settings)

        def answer(action: str, index: int) -> dict[str, Any] | None:
            boxes, masks = detect(photos[index % len(photos)])
            if action != "describe":
                return None
            return {"boxes": boxes.tolist(), "mask_areas": masks.sum(axis=(1, 2)).tolist()}

        return answer, details

    converse(start)
