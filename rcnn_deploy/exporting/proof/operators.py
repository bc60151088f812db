"""The checks that a graph is valid, standard ONNX."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from rcnn_deploy.core.errors import CheckFailedError

# No control flow, no sequences, and nothing but NMS and TopK whose output size depends on the data.
ALLOWED_OPERATORS = frozenset(
    """
    Add And ArgMax Cast Concat Conv CumSum DequantizeLinear Div Equal Erf Exp Floor Gather
    GatherElements GatherND Gemm Greater GreaterOrEqual Identity LayerNormalization Less MatMul
    MatMulInteger Max MaxPool Min Mul Neg NonMaxSuppression Not Pad QuantizeLinear Range ReduceMax
    ReduceMean ReduceMin ReduceSum Relu Reshape Resize Round ScatterND Shape Sigmoid Slice Softmax
    Split Sqrt Squeeze Sub Tile TopK Transpose Unsqueeze Where
    """.split()  # noqa: SIM905
)


def _float64_node(graph: ir.Graph) -> ir.Node | None:
    """Among the allowed operators, float64 can only start at a Cast, a constant or an input."""
    for node in graph:
        types = [value.dtype for value in node.inputs if value is not None]
        if ir.DataType.DOUBLE in (*types, node.attributes.get_int("to")):
            return node
    return None


def check_graph(graph: ir.Graph, content: bytes) -> None:
    """`content` is the file that holds `graph`."""
    strangers = {
        f"{node.domain}.{node.op_type}".lstrip(".")
        for node in graph
        if node.domain or node.op_type not in ALLOWED_OPERATORS
    }
    advice = "Nothing was written. Install the versions in constraints.txt and export again."
    if strangers:
        raise CheckFailedError(
            f"The graph holds unknown operators: {', '.join(sorted(strangers))}. {advice}"
        )
    if wide := _float64_node(graph):
        raise CheckFailedError(
            f"The graph holds float64, at {wide.name}, which WebGPU, OpenVINO and TensorRT lack. "
            f"{advice}"
        )
    try:
        onnx.checker.check_model(content)
    except onnx.checker.ValidationError as error:
        raise CheckFailedError(f"The graph is not valid ONNX: {error}. {advice}") from None
