"""The network in 8-bit integers, from the stem to the heads, in standard operators.

A float tensor that has an integer twin is the output of a DequantizeLinear. Each node in turn is
redone on the twins of its inputs, which leaves most of those DequantizeLinear nodes unused.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Builder,
    constant_of,
    input_of,
    only_consumer,
    replace,
    stage_of,
)
from rcnn_deploy.exporting.passes.layers import (
    MOVERS,
    gives_answers,
    has_relu,
    is_layer,
    is_merge,
    moved,
    result_of,
)
from rcnn_deploy.exporting.passes.precision.calibration import Statistics
from rcnn_deploy.exporting.passes.tidy import Tidy

# Without VNNI, x86 adds two u8 × s8 products in 16 bits, and saturates. 2 × 255 × 64 fits.
LARGEST_WEIGHT = 64
# A grid covers at least this much of the values seen.
LEAST_RANGE_SHARE = 0.3


class Grid(NamedTuple):
    """real = scale × (integer − zero), for integers from 0 to 255."""

    scale: np.float32
    zero: np.uint8


def fit_grid(tensors: Sequence[Statistics]) -> Grid:
    """The grid with the least squared error, which trades rare large values for finer steps."""
    low, high = min(seen.low for seen in tensors), max(seen.high for seen in tensors)
    samples = np.concatenate([part for seen in tensors for part in seen.samples])
    samples = samples[samples != 0]

    def grid(share: float) -> Grid:
        scale = max(share * (high - low) / 255, 1e-12)
        return Grid(np.float32(scale), np.uint8(round(-share * low / scale)))

    def error(candidate: Grid) -> float:
        zero = float(candidate.zero)
        steps = np.clip(np.rint(samples / candidate.scale), -zero, 255 - zero)
        return float(np.square(steps * candidate.scale - samples).sum())

    return min(map(grid, np.linspace(1, LEAST_RANGE_SHARE, 15)), key=error)


class Int8(ir.passes.InPlacePass):
    def __init__(self, statistics: Mapping[str, Statistics]) -> None:
        super().__init__()
        self.statistics = statistics

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        self._twins: dict[ir.Value, tuple[ir.Value, Grid]] = {}
        # Read the float graph first, since rewriting a node changes its neighbours' inputs.
        seen = {
            node: (self.statistics[str(input_of(node).name)], self.statistics[str(result.name)])
            for node in model.graph
            if (is_layer(node) or is_merge(node)) and (result := result_of(node))
        }
        # The levels share one grid, so that ROIAlign's table can join them as they are.
        levels = [node for node in seen if str(node.name).startswith("pyramid/output")]
        shared = fit_grid([seen[node][1] for node in levels])

        for node in list(model.graph):
            if node.op_type == "MatMul" and stage_of(node).endswith("_align"):
                self._blend(node)
            elif node not in seen:
                self._move(node)
            elif node.op_type == "Add":
                self._merge(node, fit_grid([seen[node][1]]))
            elif node.op_type == "Conv" and not gives_answers(node):
                grid = shared if node in levels else fit_grid([seen[node][1]])
                self._convolve(node, seen[node][0], grid)
            elif stage_of(node) == "rpn" or not gives_answers(node):
                self._multiply(node, seen[node][0])
        return Tidy()(model)

    def _adopt(self, build: Builder, old: ir.Value, integers: ir.Value, grid: Grid) -> None:
        restored = build("DequantizeLinear", integers, *grid)
        self._twins[restored] = (integers, grid)
        replace(old, restored)

    def _integers(self, build: Builder, value: ir.Value, seen: Statistics) -> tuple[ir.Value, Grid]:
        if value not in self._twins:
            grid = fit_grid([seen])
            self._twins[value] = (build("QuantizeLinear", value, *grid), grid)
        return self._twins[value]

    def _move(self, node: ir.Node) -> None:
        twins = [self._twins[value] for value in moved(node) if value in self._twins]
        if len(twins) < len(moved(node)) or len({grid for _, grid in twins}) > 1:
            return
        if node.op_type == "Shape":
            node.replace_input_with(0, twins[0][0])
        elif node.op_type in MOVERS:
            build = Builder(node)
            if node.op_type == "Resize":
                result = _doubled(build, twins[0][0])
            else:
                result = build.again(node, *(integers for integers, _ in twins))
            self._adopt(build, node.outputs[0], result, twins[0][1])

    def _blend(self, node: ir.Node) -> None:
        """ROIAlign's weights sum to 1, so it can blend the integers and stay on their grid."""
        build = Builder(node)
        neighbours, grid = self._twins[input_of(node, 1)]
        blend = build.again(node, input_of(node), build("Cast", neighbours, to=ir.DataType.FLOAT))
        rounded = build("QuantizeLinear", blend, np.float32(1), np.uint8(0))
        self._adopt(build, node.outputs[0], rounded, grid)

    def _merge(self, node: ir.Node, grid: Grid) -> None:
        """Runtimes fuse this pattern into one integer operator. The grid does any ReLU."""
        build = Builder(node)
        terms = (self._twins[input_of(node, index)] for index in (0, 1))
        total = build("Add", *(build("DequantizeLinear", x, *own) for x, own in terms))
        self._adopt(build, result_of(node), build("QuantizeLinear", total, *grid), grid)

    def _convolve(self, node: ir.Node, seen: Statistics, grid: Grid) -> None:
        build = Builder(node)
        x, x_grid = self._integers(build, input_of(node), seen)
        kernel = constant_of(node.inputs[1])
        integers, scales, bias = _round_weights(kernel, constant_of(node.inputs[2]), seen, x_grid)
        whole_bias = np.rint(bias / (scales * x_grid.scale)).astype(np.int32)
        weights = (integers, scales, np.zeros(len(scales), np.int8))
        y = build("QLinearConv", x, *x_grid, *weights, *grid, whole_bias, **node.attributes)
        self._adopt(build, result_of(node), y, grid)

    def _multiply(self, node: ir.Node, seen: Statistics) -> None:
        """A dense layer or a 1×1 convolution: integer products, but a float result."""
        build = Builder(node)
        x, grid = self._integers(build, input_of(node), seen)
        if node.op_type == "Conv":
            x = build("Transpose", x, perm=CHANNELS_LAST)
            kernel, bias = constant_of(node.inputs[1])[:, :, 0, 0], constant_of(node.inputs[2])
        else:
            add = only_consumer(node.outputs[0], "Add")
            assert add is not None
            kernel, bias = constant_of(node.inputs[1]).T, constant_of(add.inputs[1])
        integers, scales, bias = _round_weights(kernel, bias, seen, grid)
        y = build("MatMulInteger", x, np.ascontiguousarray(integers.T), grid.zero)
        y = build("Mul", build("Cast", y, to=ir.DataType.FLOAT), scales * grid.scale)
        y = build("Add", y, bias)
        if has_relu(node):
            y = build("Relu", y)
        if node.op_type == "Conv":
            y = build("Transpose", y, perm=CHANNELS_FIRST)
        replace(result_of(node), y)


def _doubled(build: Builder, x: ir.Value) -> ir.Value:
    """Nearest-neighbour doubling by Gather. Resize is slow on channels-last integers."""
    x = build("Transpose", x, perm=CHANNELS_LAST)
    for axis in (2, 1):
        size = build("Mul", build("Gather", build("Shape", x), axis), 2)
        x = build("Gather", x, build("Div", build("Range", 0, size, 1), 2), axis=axis)
    return build("Transpose", x, perm=CHANNELS_FIRST)


def _round_weights(
    kernel: np.ndarray, bias: np.ndarray, seen: Statistics, grid: Grid
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """kernel: [outputs, inputs, ...]. Returns its integers, a scale an output, and a new bias.

    The bias takes up the mean effect of the rounding, which would otherwise shift every pixel.
    """
    rows = kernel.reshape(len(kernel), kernel.shape[1], -1)
    # A dead channel's scale is held up, so that its bias still fits 32 bits.
    scales = np.maximum(
        np.abs(rows).max((1, 2)) / LARGEST_WEIGHT, np.abs(bias) / grid.scale / 2**30
    )
    scales = np.maximum(scales, 1e-20).astype(np.float32)
    integers = np.rint(rows / scales[:, None, None])
    lost = (rows - integers * scales[:, None, None]).sum(2)
    corrected = bias + lost @ np.mean(seen.means, 0)
    return integers.astype(np.int8).reshape(kernel.shape), scales, corrected.astype(np.float32)
