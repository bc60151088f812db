import numpy as np

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.passes.precision import int8
from rcnn_deploy.exporting.passes.precision.calibration import calibrate
from rcnn_deploy.inference.runtime.session import Session
from tests.networks import SMALL, scene


def test_the_packed_stem_changes_no_bit(small_graph, monkeypatch):
    info, images = ModelInfo(spec=SMALL, precision="int8"), scene(70, 125)[None]
    seen = calibrate(labelled(small_graph.clone(), info), [images], 1, 0.05)

    def made():
        model = rewritten(small_graph, info, seen)
        first = next(node for node in model.graph if node.op_type == "Conv")
        return first.inputs[1].producer().inputs[0].shape[1], Session(
            checked_bytes(model), "cpu"
        ).run(images)

    channels, packed = made()
    monkeypatch.setattr(int8, "is_stem", lambda _: False)
    plain_channels, plain = made()
    assert (channels, plain_channels) == (12, 3) and plain["num_detections"][0] > 0
    for name, values in plain.items():
        np.testing.assert_array_equal(packed[name], values)
