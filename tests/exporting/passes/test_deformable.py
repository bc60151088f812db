import numpy as np
import onnx
import onnx_ir as ir
import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import stage_of, tagged
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.passes.cpu import deformable
from rcnn_deploy.exporting.passes.precision.calibration import calibrate
from rcnn_deploy.exporting.tracing.convert import convert
from tests.graphs import probe
from tests.networks import CASCADE, SMALL, random_network, scene

IMAGES = np.stack([scene(100, 77, seed) for seed in range(2)])
# A ResNeXt, without weights for its taps, for one shape.
GROUPED = SMALL.replace(block="bottleneck", bottleneck_groups=2, deformable_stages=(3, 5))


@pytest.fixture(scope="module", params=["dense", "grouped"])
def exported(request):
    """Gives the RPN's deltas at a precision, and the number of blends in the backbone."""
    if request.param == "dense":
        spec, plain = CASCADE, request.getfixturevalue("cascade_graph")
    else:
        spec, plain = GROUPED, convert(random_network(GROUPED), IMAGES.shape[:3])
    seen = calibrate(labelled(plain.clone(), ModelInfo(spec=spec)), [IMAGES], 1, 0.05)

    def run(precision):
        model = rewritten(plain, ModelInfo(spec=spec, precision=precision), seen)
        blends = sum(stage_of(node) == "backbone" for node in tagged(model.graph, Tag.BLEND))
        return probe(checked_bytes(model), spec, "cpu").run(IMAGES)["rpn/deltas"], blends

    return run


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_parts_give_the_same_features(exported, precision, monkeypatch):
    whole, blends = exported(precision)
    # Seven parts of the last stage's 24 pixels are not equal.
    for name, value in (("PART_BYTES", 1), ("KERNELS_A_PART", 0), ("MOST_PARTS", 7)):
        monkeypatch.setattr(deformable, name, value)
    in_parts, more = exported(precision)
    assert (blends, more) == (2, 14)
    np.testing.assert_allclose(in_parts, whole, atol=1e-5 if precision == "fp32" else 0)


def test_int8_stays_close_to_float32(exported):
    exact, rough = exported("fp32")[0], exported("int8")[0]
    assert 0 < np.std(rough - exact) / np.std(exact) < 0.08


def test_fp16_has_the_features_but_not_the_taps_places(cuda_file):
    model = onnx.shape_inference.infer_shapes(onnx.load_from_string(cuda_file("cascade", "fp16")))
    layer = [node for node in ir.from_proto(model).graph if "stage3_block0_conv2/" in node.name]
    half = [node.op_type for node in layer if node.outputs[0].dtype == ir.DataType.FLOAT16]
    assert half.count("MatMul") == 2 and half.count("Add") == 1  # That one is the bias.
    assert not {"Floor", "Sub", "Mul", "Sigmoid"} & set(half)
