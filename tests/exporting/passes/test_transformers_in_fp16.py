import numpy as np
import onnx
import onnx_ir as ir
import pytest

from rcnn_deploy.core.graph.editing import stage_of
from rcnn_deploy.exporting.proof.detecting import rounding_runner
from rcnn_deploy.exporting.proof.probing import with_stage_outputs
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.network.model import MaskRCNN
from tests.graphs import probe
from tests.networks import SWIN, for_cuda, scene

HALF = ir.DataType.FLOAT16


def backbone_of(content):
    graph = ir.from_proto(onnx.load_model_from_string(content)).graph
    return [node for node in graph if stage_of(node) == "backbone"]


def rounding_error(exact, rough, spec):
    images = scene(100, 77, 20)[None]
    expected = probe(exact, spec, "cpu").run(images)["rpn/deltas"]
    found = rounding_runner(with_stage_outputs(rough, spec), 0.05)(images)["rpn/deltas"]
    return np.std(found - expected) / np.std(expected)


@pytest.mark.parametrize("kind", ["dinov2", "swin"])
def test_all_but_the_norms_and_their_sums_are_half(request, cuda_file, kind):
    nodes = backbone_of(cuda_file(kind, "fp16"))
    for operator, is_half in {"Softmax": True, "Erf": True, "LayerNormalization": False}.items():
        assert {n.outputs[0].dtype == HALF for n in nodes if n.op_type == operator} == {is_half}
    sums = {node.inputs[0].producer() for node in nodes if node.op_type == "LayerNormalization"}
    # Only where a dense layer starts a stage is a norm's input made in float16.
    assert sum(node.op_type == "Cast" for node in sums) == (4 if kind == "swin" else 0)
    spec = request.getfixturevalue(f"{kind}_network").spec
    assert 0 < rounding_error(cuda_file(kind), cuda_file(kind, "fp16"), spec) < 0.005


def test_outliers_neither_overflow_nor_drown_the_rest(swin_network):
    arrays = swin_network.arrays()
    # Each block adds a number that float16 can hold, and their sum is one that it can't.
    for block in ("block0", "block1"):
        arrays[f"backbone/stage2/{block}/projection/bias"][0] = 15_000
        arrays[f"backbone/stage2/{block}/fc2/bias"][0] = 15_000
    arrays["backbone/embedding_norm/beta"][0] = 15_000
    # These queries and keys give scores near 256, where its steps are a quarter.
    arrays["backbone/stage5/block1/qkv/bias"][:128] = 8
    plain = convert(MaskRCNN.from_arrays(SWIN, arrays))
    exact, rough = (for_cuda(plain, SWIN, precision) for precision in ("fp32", "fp16"))
    shares = [node.outputs[0].dtype for node in backbone_of(rough) if node.op_type == "Softmax"]
    assert shares == [HALF] * 5 + [ir.DataType.FLOAT]
    assert rounding_error(exact, rough, SWIN) < 0.005
