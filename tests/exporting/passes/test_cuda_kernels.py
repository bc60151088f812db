"""What can be known of a file's fate on CUDA without a GPU."""

import numpy as np
import onnx
import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import expose, serialise, stage_of
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.passes.precision.calibration import calibrate
from rcnn_deploy.exporting.proof.operators import ALLOWED_OPERATORS
from rcnn_deploy.inference.runtime.session import Session
from tests.exporting.passes.cuda_kernels import KERNELS, OPSET, without_kernel
from tests.networks import SMALL, scene


def exported(plain, spec, target, precision):
    seen = calibrate(labelled(plain.clone(), ModelInfo(spec=spec)), [scene(90, 120)[None]], 1, 0.05)
    info = ModelInfo(spec=spec, target=target, precision=precision)
    return onnx.load_model_from_string(checked_bytes(rewritten(plain, info, seen)))


def parsed(inputs, body):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {OPSET}]> g ({inputs}) => () {{ {body} }}'
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "kind", ["small", "imported", "varying", "cascade", "dinov2", "swin", "outlines"]
)
def test_every_node_has_a_cuda_kernel(cuda_file, kind, precision):
    model = onnx.load_model_from_string(cuda_file(kind, precision))
    halves = any(t.data_type == onnx.TensorProto.FLOAT16 for t in model.graph.initializer)
    assert halves == (precision == "fp16")
    assert without_kernel(model) == []


def test_the_table_covers_the_allowed_operators_by_their_own_constraints():
    assert KERNELS.keys() == ALLOWED_OPERATORS | {"HardSigmoid"}  # Replay adds it.
    for operator, types in KERNELS.items():
        constraints = onnx.defs.get_schema(operator, OPSET).type_constraints
        assert types.keys() <= {each.type_param_str for each in constraints}, operator


@pytest.mark.parametrize(
    ("call", "taken", "declined"),
    [
        ("Pad(x, sizes)", "float", "int32"),
        ("Tile(x, sizes)", "int32", "bool"),
        ("GatherND(x, sizes)", "int64", "int32"),
        ("Relu(x)", "float16", "int32"),
        ("Max(x, x, x)", "int64", "uint8"),
    ],
)
def test_a_type_without_a_kernel_is_named(call, taken, declined):
    operator = call.partition("(")[0]
    shape = "[2]" if operator == "Pad" else "[2, 2]"
    for dtype, expected in ((taken, []), (declined, [f"last ({operator})"])):
        model = parsed(f"{dtype}{shape} x, int64[2] sizes", f"[last] y = {call}")
        assert without_kernel(model) == expected


def test_an_int8_file_would_leave_work_on_the_cpu(small_graph):
    declined = without_kernel(exported(small_graph, SMALL, "cpu", "int8"))
    assert any(node.endswith("(MatMulInteger)") for node in declined)


def test_masks_find_their_slots_without_a_tie(small_graph):
    """CUDA's TopK reorders equal values, which would give objects each other's masks."""
    model = rewritten(small_graph, ModelInfo(spec=SMALL, target="cuda"))
    (top,) = (n for n in model.graph if n.op_type == "TopK" and stage_of(n) == "mask_align")
    expose(model.graph, [top.inputs[0]])
    session = Session(serialise(model), "cpu")
    images = np.stack([scene(80, 110, seed) for seed in range(3)])
    outputs = session.run(images, float(np.median(session.run(images)["scores"])))
    real = (np.arange(SMALL.max_detections) < outputs["num_detections"][:, None]).ravel()
    ranks = outputs[top.inputs[0].name]
    assert 1 < real.sum() < len(real) - 1
    assert len(np.unique(ranks)) == len(ranks)
    np.testing.assert_array_equal(np.argsort(-ranks)[: real.sum()], np.flatnonzero(real))
