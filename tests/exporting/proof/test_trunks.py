import sys

import numpy as np
import pytest

from rcnn_deploy.core.canvas import place
from rcnn_deploy.exporting.proof import trunks
from rcnn_deploy.exporting.proof.parity import check_parity
from rcnn_deploy.exporting.proof.trunks import running_ahead
from rcnn_deploy.network.layers.backbone import Backbone
from tests.networks import SMALL, scene

BATCHES = [np.stack([scene(70, 100, 0), scene(70, 100, 1)]), scene(90, 60)[None]]


def test_each_image_passes_the_backbone_once_whether_ahead_or_not(
    small_network, small_onnx, monkeypatch
):
    passed, call = [], Backbone.results

    def counting(self, wanted, canvases, known=None):
        passed.append(len(canvases))
        return call(self, wanted, canvases, known)

    monkeypatch.setattr(Backbone, "results", counting)
    monkeypatch.setattr(trunks, "_MOST_PIXELS_AHEAD", 2 * np.prod(place(SMALL, 70, 100).canvas))
    with running_ahead(small_network, BATCHES) as ahead:
        pass
    assert (len(ahead), sum(passed)) == (1, 2)
    report = check_parity(small_network, small_onnx.read_bytes(), lambda: BATCHES, "cpu", ahead)
    assert report.passed and (len(ahead), sum(passed)) == (0, 3)


def test_a_failure_meanwhile_leaves_the_interpreter_as_it_was(small_network):
    interval = sys.getswitchinterval()
    with pytest.raises(KeyboardInterrupt), running_ahead(small_network, BATCHES):
        raise KeyboardInterrupt
    assert sys.getswitchinterval() == interval
