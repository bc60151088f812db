"""The network in 8-bit integers, from the stem to the heads, in standard operators.

Each node in turn is redone on the quantised form of its inputs, and a DequantizeLinear gives its
result to the float nodes after it. Once those are redone too, it is unused and is dropped.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Builder,
    constant_of,
    drop_unused,
    input_of,
    only_consumer,
    replace,
    tag_of,
    tagged,
)
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.passes.cpu.stem import convolve_packed, is_stem
from rcnn_deploy.exporting.passes.layers import (
    MOVERS,
    has_relu,
    is_layer,
    is_merge,
    moved,
    reads_uneven_channels,
    result_of,
    transformer_nodes,
)
from rcnn_deploy.exporting.passes.precision.calibration import Statistics
from rcnn_deploy.exporting.passes.precision.int8_tokens import even_channels, multiply_tokens
from rcnn_deploy.exporting.passes.precision.measuring import measure_before_convolving
from rcnn_deploy.exporting.passes.tidy import tidy

# Without VNNI, x86 adds two u8 × s8 products in 16 bits, and saturates. 2 × 255 × 64 fits.
LARGEST_WEIGHT = 64
# A quantiser covers at least this much of the values seen.
LEAST_RANGE_SHARE = 0.3


class Quantiser(NamedTuple):
    """real = scale × (integer − zero), for integers from 0 to 255."""

    scale: np.float32
    zero: np.uint8


def fit_quantiser(tensors: Sequence[Statistics]) -> Quantiser:
    """The one with the least squared error, which trades rare large values for finer steps."""
    low, high = min(seen.low for seen in tensors), max(seen.high for seen in tensors)
    samples = np.concatenate([part for seen in tensors for part in seen.samples])
    samples = samples[samples != 0]

    def quantiser(share: float) -> Quantiser:
        scale = max(share * (high - low) / 255, 1e-12)
        return Quantiser(np.float32(scale), np.uint8(round(-share * low / scale)))

    def error(candidate: Quantiser) -> float:
        zero = float(candidate.zero)
        steps = np.clip(np.rint(samples / candidate.scale), -zero, 255 - zero)
        return float(np.square(steps * candidate.scale - samples).sum())

    return min(map(quantiser, np.linspace(1, LEAST_RANGE_SHARE, 15)), key=error)


def to_int8(model: ir.Model, statistics: Mapping[str, Statistics], whole_blends: bool) -> None:
    """whole_blends: whether ROIAlign's weights always sum to 1, as no sample falls off its map."""
    rewrite = _Rewriter()
    # Read the float graph first, since rewriting a node changes its neighbours' inputs.
    seen = {
        node: (statistics[str(input_of(node).name)], statistics[str(result.name)])
        for node in model.graph
        if (is_layer(node) or is_merge(node)) and (result := result_of(node))
    }
    transformer = transformer_nodes(model.graph)
    uneven = {node for node in seen if is_layer(node) and reads_uneven_channels(node)}
    # The levels share one quantiser, so that ROIAlign's table can join them as they are.
    levels = tagged(model.graph, Tag.LEVEL)
    shared = dict.fromkeys(levels, fit_quantiser([seen[n][1] for n in levels])) if levels else {}

    for node in list(model.graph):
        if node in uneven:
            seen[node] = even_channels(node, seen[node][0]), seen[node][1]
        if node in transformer:
            if node in seen:
                multiply_tokens(node, seen[node][0])
        elif tag_of(node) is Tag.BLEND:
            rewrite.blend(node, whole_blends)
        elif node not in seen:
            rewrite.move(node)
        elif is_merge(node):
            rewrite.merge(node, fit_quantiser([seen[node][1]]))
        elif node.op_type == "Conv" and tag_of(node) is not Tag.PREDICTOR:
            quantiser = shared.get(node) or fit_quantiser([seen[node][1]])
            rewrite.convolve(node, seen[node][0], quantiser)
        elif node.op_type == "Conv" or tag_of(node) is not Tag.PREDICTOR:
            rewrite.multiply(node, seen[node][0])
    tidy(model)
    measure_before_convolving(model)
    drop_unused(model)


class _Rewriter:
    def __init__(self) -> None:
        # By each float value, its integers and their quantiser.
        self._quantised: dict[ir.Value, tuple[ir.Value, Quantiser]] = {}

    def _adopt(
        self, build: Builder, old: ir.Value, integers: ir.Value, quantiser: Quantiser
    ) -> None:
        restored = build("DequantizeLinear", integers, *quantiser)
        self._quantised[restored] = (integers, quantiser)
        replace(old, restored)

    def _integers(
        self, build: Builder, value: ir.Value, seen: Statistics
    ) -> tuple[ir.Value, Quantiser]:
        if value not in self._quantised:
            quantiser = fit_quantiser([seen])
            self._quantised[value] = (build("QuantizeLinear", value, *quantiser), quantiser)
        return self._quantised[value]

    def move(self, node: ir.Node) -> None:
        inputs = [self._quantised[value] for value in moved(node) if value in self._quantised]
        if len(inputs) < len(moved(node)) or len({quantiser for _, quantiser in inputs}) > 1:
            return
        if node.op_type == "Shape":
            node.replace_input_with(0, inputs[0][0])
        elif node.op_type in MOVERS:
            build = Builder(node)
            if tag_of(node) is Tag.UPSAMPLE:
                result = _doubled(build, inputs[0][0])
            else:
                result = build.again(node, *(integers for integers, _ in inputs))
            self._adopt(build, node.outputs[0], result, inputs[0][1])

    def blend(self, node: ir.Node, whole_blends: bool) -> None:
        """ROIAlign takes means, so it can blend the integers and keep their quantiser."""
        if input_of(node, 1) not in self._quantised:  # A group norm gives floats.
            return
        build = Builder(node)
        neighbours, quantiser = self._quantised[input_of(node, 1)]
        blend = build.again(node, input_of(node), build("Cast", neighbours, to=ir.DataType.FLOAT))
        if quantiser.zero and not whole_blends:  # The weight that is missing goes to a real zero.
            missing = build("Sub", np.float32(1), build("ReduceSum", input_of(node), [2]))
            blend = build("Add", blend, build("Mul", missing, np.float32(quantiser.zero)))
        rounded = build("QuantizeLinear", blend, np.float32(1), np.uint8(0))
        self._adopt(build, node.outputs[0], rounded, quantiser)

    def merge(self, node: ir.Node, quantiser: Quantiser) -> None:
        """Runtimes fuse this pattern into one integer operator. Clipping at 0 does any ReLU."""
        if not all(value in self._quantised for value in node.inputs):
            return
        build = Builder(node)
        terms = (self._quantised[input_of(node, index)] for index in (0, 1))
        total = build("Add", *(build("DequantizeLinear", x, *own) for x, own in terms))
        self._adopt(build, result_of(node), build("QuantizeLinear", total, *quantiser), quantiser)

    def convolve(self, node: ir.Node, seen: Statistics, quantiser: Quantiser) -> None:
        build = Builder(node)
        x, x_quantiser = self._integers(build, input_of(node), seen)
        kernel = constant_of(node.inputs[1])
        integers, scales, bias = _round_weights(
            kernel, constant_of(node.inputs[2]), seen, x_quantiser
        )
        whole_bias = np.rint(bias / (scales * x_quantiser.scale)).astype(np.int32)

        def apply(x: ir.Value, kernel: np.ndarray, **attributes: Any) -> ir.Value:
            # onnxruntime fuses these into a QLinearConv. OpenVINO refuses that operator itself
            # where each channel has its own scale.
            repeats = len(kernel) // len(integers)
            own = np.tile(scales, repeats)
            inputs = (
                build("DequantizeLinear", x, *x_quantiser),
                _restored(build, kernel, own),
                _restored(build, np.tile(whole_bias, repeats), own * x_quantiser.scale),
            )
            return build("QuantizeLinear", build("Conv", *inputs, **attributes), *quantiser)

        if is_stem(node):
            y = convolve_packed(build, x, integers, apply)
        else:
            y = apply(x, integers, **node.attributes)
        self._adopt(build, result_of(node), y, quantiser)

    def multiply(self, node: ir.Node, seen: Statistics) -> None:
        """A dense layer or a 1×1 convolution: integer products, but a float result."""
        build = Builder(node)
        x, quantiser = self._integers(build, input_of(node), seen)
        if node.op_type == "Conv":
            x = build("Transpose", x, perm=CHANNELS_LAST)
            kernel, bias = constant_of(node.inputs[1])[:, :, 0, 0], constant_of(node.inputs[2])
        else:
            add = only_consumer(node.outputs[0], "Add")
            assert add is not None
            kernel, bias = constant_of(node.inputs[1]).T, constant_of(add.inputs[1])
        integers, scales, bias = _round_weights(kernel, bias, seen, quantiser)
        y = build("MatMulInteger", x, np.ascontiguousarray(integers.T), quantiser.zero)
        y = build("Mul", build("Cast", y, to=ir.DataType.FLOAT), scales * quantiser.scale)
        y = build("Add", y, bias)
        if has_relu(node):
            y = build("Relu", y)
        if node.op_type == "Conv":
            y = build("Transpose", y, perm=CHANNELS_FIRST)
        replace(result_of(node), y)


def _restored(build: Builder, integers: np.ndarray, scales: np.ndarray) -> ir.Value:
    """Weights as floats, with a scale for each row."""
    zeros = np.zeros(len(integers), integers.dtype)
    return build("DequantizeLinear", integers, scales, zeros, axis=0)


def _doubled(build: Builder, x: ir.Value) -> ir.Value:
    """Nearest-neighbour doubling by Gather. Resize is slow on channels-last integers."""
    x = build("Transpose", x, perm=CHANNELS_LAST)
    doubled = build("Mul", build("Shape", x), 2)
    for axis in (2, 1):
        positions = build("Range", 0, build("Gather", doubled, axis), 1)
        x = build("Gather", x, build("Div", positions, 2), axis=axis)
    return build("Transpose", x, perm=CHANNELS_FIRST)


def _round_weights(
    kernel: np.ndarray, bias: np.ndarray, seen: Statistics, quantiser: Quantiser
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """kernel: [outputs, inputs, ...]. Returns its integers, a scale an output, and a new bias.

    The bias takes up the mean effect of the rounding, which would otherwise shift every pixel.
    """
    rows = kernel.reshape(len(kernel), kernel.shape[1], -1)
    # A dead channel's scale is held up, so that its bias still fits 32 bits.
    scales = np.maximum(
        np.abs(rows).max((1, 2)) / LARGEST_WEIGHT, np.abs(bias) / quantiser.scale / 2**30
    )
    scales = np.maximum(scales, 1e-20).astype(np.float32)
    integers = np.rint(rows / scales[:, None, None])
    lost = (rows - integers * scales[:, None, None]).sum(2)
    means = np.mean(seen.means, 0).reshape(-1, kernel.shape[1])  # A row for each group.
    shifts = [part @ mean for part, mean in zip(np.split(lost, len(means)), means, strict=True)]
    corrected = bias + np.concatenate(shifts)
    return integers.astype(np.int8).reshape(kernel.shape), scales, corrected.astype(np.float32)
