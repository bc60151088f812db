"""Reading onnxruntime's profiler: the kernels that ran, and the arithmetic that each did."""

from __future__ import annotations

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path

from rcnn_deploy.core.contract import STAGES

# For nodes that onnxruntime adds and names itself, which are nearly all changes of layout.
RUNTIME_STAGE = "runtime"
# Not always at the start: some fusions put a word first, as in "fused box_head/fc1".
_STAGE = re.compile(f"({'|'.join(STAGES)})/")

Shape = tuple[int, ...]

# Where each convolution has its weights among its inputs.
_CONVOLUTIONS = {
    "Conv": 1,
    "FusedConv": 1,
    "NhwcFusedConv": 1,
    "ConvInteger": 1,
    "ConvTranspose": 1,
    "QLinearConv": 3,
}
_MATMULS = {
    "MatMul",
    "FusedMatMul",
    "MatMulInteger",
    "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul",
    "QLinearMatMul",
}
_GEMMS = {"Gemm", "FusedGemm", "QGemm"}


@dataclass(frozen=True)
class Kernel:
    """One execution of one node. `inputs` lacks any weights that onnxruntime has repacked."""

    name: str
    operator: str
    seconds: float
    input_type: str = ""
    inputs: tuple[Shape, ...] = ()
    output: Shape = (0,)

    @property
    def stage(self) -> str:
        found = _STAGE.search(self.name)
        return found[1] if found else RUNTIME_STAGE

    @property
    def is_int8(self) -> bool:
        return self.input_type in ("uint8", "int8") or self.operator == "DynamicQuantizeMatMul"

    def multiply_adds(self, unpacked: Kernel) -> int:
        """In convolutions and matrix products. `unpacked` is this node with its weights listed."""
        results = math.prod(self.output)
        if not results:
            return 0
        if self.operator in _CONVOLUTIONS:
            weights = unpacked.inputs[_CONVOLUTIONS[self.operator]]
            # A transposed convolution spreads each input; the others gather each output.
            values = math.prod(self.inputs[0]) if self.operator == "ConvTranspose" else results
            return values * math.prod(weights[1:])
        if self.operator in _GEMMS:
            return math.prod(self.inputs[0]) * self.output[1]
        if self.operator in _MATMULS:
            left = self.inputs[0]
            # A fused transposition shows only in the shapes: the rows are then the last axis.
            transposed = self.operator == "FusedMatMul" and left[-2:-1] != self.output[-2:-1]
            return results * left[-2 if transposed else -1]
        return 0


def read_trace(path: Path) -> list[list[Kernel]]:
    """The kernels of each run, in order."""
    runs: list[list[Kernel]] = [[]]
    for event in json.loads(path.read_bytes()):
        if event["name"] == "model_run":
            runs.append([])
        elif event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            details = event["args"]
            inputs, outputs = (
                [(kind, tuple(shape)) for tensor in details[key] for kind, shape in tensor.items()]
                for key in ("input_type_shape", "output_type_shape")
            )
            kernel = Kernel(
                name=event["name"].removesuffix("_kernel_time"),
                operator=details["op_name"],
                seconds=event["dur"] / 1e6,
                input_type=inputs[0][0] if inputs else "",
                inputs=tuple(shape for _, shape in inputs),
                output=outputs[0][1] if outputs else (0,),
            )
            runs[-1].append(kernel)
    return runs[:-1]
