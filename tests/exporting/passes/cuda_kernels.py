"""Which nodes onnxruntime's CUDA provider has a kernel for.

The facts are those of onnxruntime's docs/OperatorKernels.md at commit 008eeb96a1e2, for opset 17
and for the element types that an export can hold. That page leaves out NonMaxSuppression, whose
kernel (cuda/object_detection/non_max_suppression.cc) is registered with no type constraint.
"""

import onnx
import onnx_ir as ir

OPSET = 17

_FLOATS = {"float16", "float", "double"}
_INDICES = {"int32", "int64"}
_BYTES = {"int8", "uint8"}
_NUMBERS = _FLOATS | _INDICES
_ANY = _NUMBERS | _BYTES | {"bool"}

_GROUPS = {
    "Add Div Max Min Mul ReduceMax ReduceSum Sub": {"T": _NUMBERS},
    "ArgMax Conv Exp Floor Gemm HardSigmoid MatMul Relu Round Sigmoid Softmax": {"T": _FLOATS},
    "Erf LayerNormalization ReduceMean Sqrt": {"T": _FLOATS},
    "Concat Reshape ScatterND Split Squeeze Transpose Unsqueeze": {"T": _ANY},
    "Equal Greater GreaterOrEqual Less": {"T": _NUMBERS, "T1": {"bool"}},
    "Gather GatherElements Slice": {"T": _ANY, "Tind": _INDICES},
    "And": {"T": {"bool"}, "T1": {"bool"}},
    "Cast": {"T1": _ANY, "T2": _ANY},
    "CumSum": {"T": _NUMBERS, "T2": _INDICES},
    "DequantizeLinear": {"T": _BYTES},
    "GatherND": {"T": _FLOATS | {"int64", "bool"}},
    "Identity": {"V": _ANY},
    "MatMulInteger": {"T1": {"int8"}, "T2": {"int8"}, "T3": {"int32"}},
    "MaxPool": {"T": _FLOATS | _BYTES, "I": {"int64"}},
    "Neg": {"T": _NUMBERS | {"int8"}},
    "NonMaxSuppression": {},
    "Not": {"T": {"bool"}},
    "Pad": {"T": _FLOATS | {"bool"}},
    "QuantizeLinear": {"T1": {"float"}, "T2": _BYTES},
    "Range": {"T": _INDICES | {"float", "double"}},
    "ReduceMin": {"T": _NUMBERS | _BYTES},
    "Resize": {"T1": _FLOATS | {"int32", "uint8"}},
    "Shape": {"T": _ANY, "T1": {"int64"}},
    "Tile": {"T": _NUMBERS, "T1": {"int64"}},
    "TopK": {"T": _NUMBERS, "I": {"int64"}},
    "Where": {"B": {"bool"}, "T": _NUMBERS | {"uint8"}},
}
# For each operator, the types that each constraint takes. One that isn't named takes any.
KERNELS = {operator: types for group, types in _GROUPS.items() for operator in group.split()}


def without_kernel(model):
    """The nodes of an `onnx.ModelProto` that CUDA can't take, each as `name (operator)`."""
    assert [(entry.domain, entry.version) for entry in model.opset_import] == [("", OPSET)]
    graph = ir.from_proto(onnx.shape_inference.infer_shapes(model, strict_mode=True)).graph
    return [f"{node.name} ({node.op_type})" for node in graph if not _has_kernel(node)]


def _has_kernel(node):
    if node.domain or node.op_type not in KERNELS:
        return False
    # The one attribute of these operators for which the provider declines a node.
    if node.attributes.get_int("select_last_index", 0):
        return False
    schema, allowed = onnx.defs.get_schema(node.op_type, OPSET), KERNELS[node.op_type]
    for values, formals in ((node.inputs, schema.inputs), (node.outputs, schema.outputs)):
        for index, value in enumerate(values):
            constraint = formals[min(index, len(formals) - 1)].type_str  # The last may repeat.
            if value is None or not value.name or constraint not in allowed:
                continue
            if value.dtype.name.lower() not in allowed[constraint]:
                return False
    return True
