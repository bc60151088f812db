"""3×3 convolutions by Winograd's method, in standard operators, for CPUs.

A 7×7 patch of the input gives a 5×5 tile of the output with 49 multiplications for each pair of
channels, where the direct way takes 225; smaller maps use 4×4 tiles. Channels-last, that is a
Gather, a MatMul, and a small MatMul for each axis before and after it.
"""

from __future__ import annotations

import math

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
from rcnn_deploy.core.spec.layers import LayerTable
from rcnn_deploy.exporting.passes.layers import input_strides
from rcnn_deploy.exporting.passes.tidy import tidy

# A tile size, and the least channels and tiles from which it pays, as measured. Below them, the
# transforms and reading the larger kernel cost more than is saved.
PAYS_FROM = ((5, 128, 64), (5, 64, 1500), (4, 128, 32))
# A large map is done in parts of about this many tiles, which bounds the memory that it takes.
TILES_PER_PART = 500
MOST_PARTS = 32
USUAL_MASK_TILES = 64  # Four objects.
# For each tile size, where the polynomials are evaluated, besides infinity. These round least,
# and a matrix product gains nothing from simple numbers. A 6×6 tile would err by over 1e-5 of
# the range.
POINTS = {4: (0, 0.625, -0.625, 1.5, -1.5), 5: (0.316, -0.316, 0.871, -0.871, 1.634, -1.634)}


def use_winograd(
    model: ir.Model,
    canvas: tuple[int, int],
    proposals: int = 0,
    pool: int = 7,
    table: LayerTable | None = None,
) -> None:
    """`canvas` is the usual (height, width), and the box head sees `proposals` maps of `pool`².

    They decide what pays; any size gives right results.
    """
    # The box head's maps are so small that the tile size which overhangs them least is fastest.
    box_tile = min((5, 4), key=lambda tile: math.ceil(pool / tile) * (tile + 2))
    kernels: dict[tuple[ir.Value, int], ir.Value] = {}
    for conv, stride in input_strides(model.graph, table).items():
        channels = min(constant_of(conv.inputs[1]).shape[:2]) if _is_plain_3x3(conv) else 0
        for tile, least_channels, least_tiles in PAYS_FROM:
            tiles = math.prod(math.ceil(side / stride / tile) for side in canvas)
            if stage_of(conv) == "mask_head":
                tiles = USUAL_MASK_TILES
            elif stage_of(conv) == "box_head":
                tiles = proposals * math.ceil(pool / tile) ** 2
                tiles *= tile == box_tile
            if channels >= least_channels and tiles >= least_tiles:
                parts = min(max(round(tiles / TILES_PER_PART), 1), MOST_PARTS)
                _rewrite(conv, tile, parts, kernels)
                break
    tidy(model)


def _transforms(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Toom-Cook's matrices: for a patch's axis, for a flat kernel, and back to a tile's axis."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[tile], terms, increasing=True), np.eye(terms)[-1]])

    patches, tiles = np.linalg.inv(evaluation(tile + 2)).T, evaluation(tile).T
    kernels = np.kron(evaluation(3), evaluation(3))
    return patches.astype(np.float32), kernels.astype(np.float32), tiles.astype(np.float32)


def _is_plain_3x3(conv: ir.Node) -> bool:
    return (
        conv.op_type == "Conv"
        and conv.attributes.get_int("group", 1) == 1
        and constant_of(conv.inputs[1]).shape[2:] == (3, 3)
        and list(conv.attributes.get_ints("strides", [1, 1])) == [1, 1]
        and list(conv.attributes.get_ints("pads", [])) == [1, 1, 1, 1]
    )


def _rewrite(
    conv: ir.Node, tile: int, parts: int, kernels: dict[tuple[ir.Value, int], ir.Value]
) -> None:
    build, patch, key = Builder(conv), (tile + 2) ** 2, (input_of(conv, 1), tile)
    outputs, inputs = constant_of(conv.inputs[1]).shape[:2]
    to_patches, to_kernels, to_tiles = _transforms(tile)
    if key not in kernels:
        # Left for the runtime to fold as it loads, so the file holds 9 numbers and not 49.
        flat = constant_of(conv.inputs[1]).transpose(2, 3, 1, 0).reshape(9, -1)
        wide = build("MatMul", to_kernels, flat)
        kernels[key] = build("Reshape", wide, [patch, inputs, outputs])
    relu = only_consumer(conv.outputs[0], "Relu")
    narrowing = _narrowing_after(relu)
    last = narrowing or relu or conv

    x = build("Transpose", input_of(conv), perm=CHANNELS_LAST)
    pixels, patch_rows, output_rows = _tiling(build, x, inputs, tile, parts)
    spread, collect = build.constant(to_patches), build.constant(to_tiles)
    if narrowing:
        matrix = build.constant(constant_of(narrowing.inputs[1])[:, :, 0, 0].T.copy())

    def along_both_axes(transform: ir.Value, y: ir.Value, side: int) -> ir.Value:
        """One axis at a time is under a third of the arithmetic of both at once."""
        y = build("MatMul", transform, build("Reshape", y, [tile + 2, -1]))
        return build("MatMul", transform, build("Reshape", y, [side, tile + 2, -1]))

    results = []
    for part in range(parts):
        y = build("Gather", pixels, build("Gather", patch_rows, part))
        y = build("Reshape", along_both_axes(spread, y, tile + 2), [patch, -1, inputs])
        y = along_both_axes(collect, build("MatMul", y, kernels[key]), tile)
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
    build: Builder, x: ir.Value, channels: int, size: int, parts: int
) -> tuple[ir.Value, ir.Value, ir.Value]:
    """Index arithmetic for x [batch, height, width, channels], cut into equal runs of T tiles.

    Returns x's pixels as rows, followed by a row of zeros for the border; the row of each patch's
    pixels [parts, (size + 2)², T]; and where each output pixel [batch, height, width] is found in
    the joined results [parts × size² × T].
    """
    shape = build("Shape", x)
    batch, height, width = (build("Gather", shape, axis) for axis in range(3))
    down, across = (build("Div", build("Add", side, size - 1), size) for side in (height, width))
    per_image = build("Mul", down, across)
    run = build("Div", build("Add", build("Mul", batch, per_image), parts - 1), parts)
    # Odd, or the transforms' rows lie a power of two apart and evict each other from the cache.
    run = build("Add", build("Mul", build("Div", run, 2), 2), 1)

    def count(end: ir.Value, *shape: int) -> ir.Value:
        return build("Reshape", build("Range", 0, end, 1), shape)

    def multiply_add(value: ir.Value, by: ir.Value | int, extra: object) -> ir.Value:
        return build("Add", build("Mul", value, by), extra)

    image, tile = build.divide(count(build("Mul", run, parts), parts, 1, 1, -1), per_image)
    border = build("Mul", batch, build("Mul", height, width))
    reach = np.arange(size + 2) - 1
    row, column = build.divide(tile, across)
    # A position off the map is sent past the last pixel, and so lands on the row of zeros.
    row, column = (
        build("Where", build("And", build("Less", -1, at), build("Less", at, side)), at, border)
        for at, side in (
            (multiply_add(row, size, reach[:, None, None]), height),
            (multiply_add(column, size, reach[:, None]), width),
        )
    )
    patch_rows = multiply_add(multiply_add(image, height, row), width, column)
    patch_rows = build("Reshape", build("Min", patch_rows, border), [parts, (size + 2) ** 2, -1])

    row, y = build.divide(count(height, 1, -1, 1), size)
    column, x_in_tile = build.divide(count(width, 1, 1, -1), size)
    tile = multiply_add(multiply_add(count(batch, -1, 1, 1), down, row), across, column)
    part, place = build.divide(tile, run)
    slot = multiply_add(part, size**2, multiply_add(y, size, x_in_tile))

    zeros = np.zeros((1, channels), np.float32)
    pixels = build("Concat", build("Reshape", x, [-1, channels]), zeros, axis=0)
    return pixels, patch_rows, multiply_add(slot, run, place)
