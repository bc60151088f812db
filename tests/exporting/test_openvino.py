"""Every kind of file in OpenVINO, which has its own integers, fusions and rules for int8."""

import numpy as np
import onnx_ir as ir
import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import expose, serialise
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.passes.precision.calibration import calibrate
from tests.inference.photos import photo
from tests.runtimes import in_onnxruntime, in_openvino

# One is enlarged, one shrunk, and one keeps its size.
PHOTOS = [photo(0, 70, 90), photo(1, 150, 101), photo(2)]


@pytest.mark.parametrize(
    ("kind", "target"),
    [
        ("small", "cpu"),
        ("imported", "cpu"),
        ("varying", "cuda"),
        ("cascade", "cuda"),
        ("outlines", "cpu"),
    ],
)
def test_a_float32_file_gives_the_same_objects(request, kind, target):
    spec = request.getfixturevalue(f"{kind}_network").spec
    plain = request.getfixturevalue(f"{kind}_graph")
    content = checked_bytes(rewritten(plain, ModelInfo(spec=spec, target=target)))
    runs = in_openvino(content), in_onnxruntime(content)
    for image in PHOTOS:
        found, expected = (run(image[None]) for run in runs)
        assert found["num_detections"] == expected["num_detections"] > 0
        for name, tolerance in (("boxes", 0.01), ("scores", 1e-4), ("masks", 1e-3)):
            np.testing.assert_allclose(found[name], expected[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize("shape", [None, [1, 96, 128, 3]], ids=["free", "fixed"])
@pytest.mark.parametrize("kind", ["small", "imported", "dinov2", "swin"])
def test_an_int8_file_is_as_close_to_float32_as_in_onnxruntime(request, kind, shape):
    spec = request.getfixturevalue(f"{kind}_network").spec
    plain, info = request.getfixturevalue(f"{kind}_graph"), ModelInfo(spec=spec, precision="int8")
    seen = calibrate(labelled(plain.clone(), info), [image[None] for image in PHOTOS], 3, 0.05)

    def deltas(model, runtime):
        model = model.clone()
        # Only this one: OpenVINO's fusions, which are under test, stop at each output.
        expose(model.graph, [ir.convenience.create_value_mapping(model.graph)["rpn/deltas"]])
        if shape:
            model.graph.inputs[0].shape = ir.Shape(shape)
        return runtime(serialise(model))(PHOTOS[2][None])["rpn/deltas"]

    exact, lowered = deltas(plain, in_onnxruntime), rewritten(plain, info, seen)
    theirs, ours = (np.std(deltas(lowered, run) - exact) for run in (in_openvino, in_onnxruntime))
    assert theirs < 1.1 * ours
