"""3×3 convolutions as Winograd's F(4×4, 3×3), in standard operators, for CPUs.

Each 6×6 patch of the input gives a 4×4 tile of the output with 36 multiplications for each pair of
channels, where the direct way takes 144. Channels-last, that is a Gather and three MatMuls.
"""

from __future__ import annotations

import math
import os

import numpy as np
import onnx_ir as ir

from rcnn_deploy.export.editing import (
    CHANNELS_FIRST,
    CHANNELS_LAST,
    Builder,
    constant_of,
    input_of,
    only_consumer,
    replace,
    stage_of,
)
from rcnn_deploy.export.tidy import Tidy

TILE, PATCH = 4, 6
# Where the polynomials are evaluated, besides infinity. Near-reciprocal pairs round several times
# less than the usual 0, ±1, ±2, and a MatMul gains nothing from simple numbers.
POINTS = (0.0, 0.625, -0.625, 1.5, -1.5)
# Below these, the transforms or reading a kernel four times the size cost more than is saved.
LEAST_CHANNELS = int(os.environ.get("WC", 64))
LEAST_TILES = int(os.environ.get("WT", 32))
# A large map is done in parts of about this many tiles, which stay in the processor's cache.
TILES_PER_PART = int(os.environ.get("WP", 256))
MOST_PARTS = 32


def transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook's matrices, on flat squares: input [36, 36], kernel [36, 9], output [16, 36]."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    one_axis = (np.linalg.inv(evaluation(PATCH)).T, evaluation(3), evaluation(TILE).T)
    inputs, kernels, outputs = (np.kron(matrix, matrix).astype(np.float32) for matrix in one_axis)
    return inputs, kernels, outputs


class Winograd(ir.passes.InPlacePass):
    """`canvas` is the usual (height, width). It decides what pays; any size gives right results."""

    def __init__(self, canvas: tuple[int, int]) -> None:
        super().__init__()
        self.canvas = canvas

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        kernels: dict[ir.Value, ir.Value] = {}
        for conv, stride in _convolution_strides(model.graph).items():
            tiles = math.prod(math.ceil(side / stride / TILE) for side in self.canvas)
            if stage_of(conv) == "mask_head":
                tiles = LEAST_TILES
            if _is_plain_3x3(conv) and tiles >= LEAST_TILES:
                _rewrite(conv, min(max(tiles // TILES_PER_PART, 1), MOST_PARTS), kernels)
        return Tidy()(model)


def _convolution_strides(graph: ir.Graph) -> dict[ir.Node, float]:
    """How many canvas pixels lie between neighbouring pixels of each convolution's input."""
    strides: dict[ir.Value | None, float] = {}
    for node in graph:
        stride = strides.get(node.inputs[0], 1.0)
        if "strides" in node.attributes:
            stride *= node.attributes["strides"].as_ints()[0]
        elif node.op_type == "Resize":
            stride /= 2
        elif node.op_type == "Slice" and len(node.inputs) == 5:
            stride *= constant_of(node.inputs[4]).max()
        strides[node.outputs[0]] = stride
    return {node: strides.get(node.inputs[0], 1.0) for node in graph if node.op_type == "Conv"}


def _is_plain_3x3(conv: ir.Node) -> bool:
    outputs, inputs, *size = constant_of(conv.inputs[1]).shape
    return (
        size == [3, 3]
        and min(inputs, outputs) >= LEAST_CHANNELS
        and list(conv.attributes.get_ints("strides", [1, 1])) == [1, 1]
        and list(conv.attributes.get_ints("pads", [])) == [1, 1, 1, 1]
    )


def _rewrite(conv: ir.Node, parts: int, kernels: dict[ir.Value, ir.Value]) -> None:
    build = Builder(conv)
    outputs, inputs = constant_of(conv.inputs[1]).shape[:2]
    to_patches, to_kernels, to_tiles = transforms()
    if input_of(conv, 1) not in kernels:
        # Left for the runtime to fold as it loads, so the file holds 9 numbers and not 36.
        flat = constant_of(conv.inputs[1]).transpose(2, 3, 1, 0).reshape(9, -1)
        wide = build("MatMul", to_kernels, flat)
        kernels[input_of(conv, 1)] = build("Reshape", wide, [PATCH**2, inputs, outputs])
    relu = only_consumer(conv.outputs[0], "Relu")
    narrowing = _narrowing_after(relu)
    last = narrowing or relu or conv

    x = build("Transpose", input_of(conv), perm=CHANNELS_LAST)
    pixels, patch_rows, output_rows = _tiling(build, x, inputs, parts)
    to_patches, to_tiles = build.constant(to_patches), build.constant(to_tiles)
    if narrowing:
        matrix = build.constant(constant_of(narrowing.inputs[1])[:, :, 0, 0].T.copy())
    results = []
    for part in range(parts):
        y = build("Gather", pixels, build("Gather", patch_rows, part))
        y = build("MatMul", to_patches, build("Reshape", y, [PATCH**2, -1]))
        y = build("Reshape", y, [PATCH**2, -1, inputs])
        y = build("MatMul", y, kernels[input_of(conv, 1)])
        y = build("MatMul", to_tiles, build("Reshape", y, [PATCH**2, -1]))
        y = build("Add", build("Reshape", y, [-1, outputs]), input_of(conv, 2))
        if relu:
            y = build("Relu", y)
        if narrowing:
            y = build("Gemm", y, matrix, input_of(narrowing, 2))
        results.append(y)
    y = build("Gather", build("Concat", *results, axis=0) if parts > 1 else y, output_rows)
    replace(last.outputs[0], build("Transpose", y, perm=CHANNELS_FIRST))


def _narrowing_after(relu: ir.Node | None) -> ir.Node | None:
    """A 1×1 convolution to fewer channels, as in the RPN. Done by parts, no wide map is stored."""
    conv = relu and only_consumer(relu.outputs[0], "Conv")
    if conv is None:
        return None
    outputs, inputs, *size = constant_of(conv.inputs[1]).shape
    unit_stride = list(conv.attributes.get_ints("strides", [1, 1])) == [1, 1]
    return conv if size == [1, 1] and unit_stride and outputs < inputs else None


def _tiling(
    build: Builder, x: ir.Value, channels: int, parts: int
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Index arithmetic for x [batch, height, width, channels], cut into equal runs of T tiles.

    Returns x's pixels as rows, followed by a row of zeros for the border; the row of each patch's
    pixels [parts, 36, T]; and where each output pixel [batch, height, width] is found in the joined
    results [parts × 16 × T].
    """
    shape = build("Shape", x)
    batch, height, width = (build("Gather", shape, axis) for axis in range(3))
    down, across = (build("Div", build("Add", side, TILE - 1), TILE) for side in (height, width))
    per_image = build("Mul", down, across)
    run = build("Div", build("Add", build("Mul", batch, per_image), parts - 1), parts)

    def count(end: ir.Value, *shape: int) -> ir.Value:
        return build("Reshape", build("Range", 0, end, 1), shape)

    def divide(value: ir.Value, by: ir.Value | int) -> tuple[ir.Value, ir.Value]:
        quotient = build("Div", value, by)
        return quotient, build("Sub", value, build("Mul", quotient, by))

    def multiply_add(value: ir.Value, by: ir.Value | int, extra: object) -> ir.Value:
        return build("Add", build("Mul", value, by), extra)

    image, tile = divide(count(build("Mul", run, parts), parts, 1, 1, -1), per_image)
    border = build("Mul", batch, build("Mul", height, width))
    reach = np.arange(PATCH) - 1
    row, column = divide(tile, across)
    # A position off the map is sent past the last pixel, and so lands on the row of zeros.
    row, column = (
        build("Where", build("And", build("Less", -1, at), build("Less", at, side)), at, border)
        for at, side in (
            (multiply_add(row, TILE, reach[:, None, None]), height),
            (multiply_add(column, TILE, reach[:, None]), width),
        )
    )
    patch_rows = multiply_add(multiply_add(image, height, row), width, column)
    patch_rows = build("Reshape", build("Min", patch_rows, border), [parts, PATCH**2, -1])

    row, y = divide(count(height, 1, -1, 1), TILE)
    column, x_in_tile = divide(count(width, 1, 1, -1), TILE)
    tile = multiply_add(multiply_add(count(batch, -1, 1, 1), down, row), across, column)
    part, place = divide(tile, run)
    slot = multiply_add(part, TILE**2, multiply_add(y, TILE, x_in_tile))

    zeros = np.zeros((1, channels), np.float32)
    pixels = build("Concat", build("Reshape", x, [-1, channels]), zeros, axis=0)
    return pixels, patch_rows, multiply_add(slot, run, place)
