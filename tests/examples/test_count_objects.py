import runpy

import cv2
import numpy as np
import pytest

from rcnn_deploy.inference.outputs.video import write_video
from tests.conftest import ROOT


def belt(index):
    """Two circles pass, one after the other, above a square that is hidden for three frames."""
    picture = np.full((128, 128, 3), 60, np.uint8)
    if index < 12 or index >= 16:
        x = 20 + 2 * index if index < 12 else 108 - 2 * (index - 16)
        cv2.circle(picture, (x, 32), 16, (230, 200, 40), cv2.FILLED)
    if not 8 <= index < 11:
        picture[76:110, 10 + 2 * index : 46 + 2 * index] = (40, 160, 240)
    return picture


@pytest.mark.parametrize("every", [1, 2])
def test_each_object_counts_once(tmp_path, every):
    pytest.importorskip("trackers")
    with write_video(tmp_path / "belt.mp4", (128, 128), 25) as append:
        for index in range(26):
            append(belt(index))
    count = runpy.run_path(str(ROOT / "examples/count_objects.py"))["count"]
    counts = count(ROOT / "models/shapes.onnx", tmp_path / "belt.mp4", every)
    assert counts == {"circle": 2, "rectangle": 1}
