"""Deformable convolutions in parts that stay in the processor's cache, for CPUs.

Such a layer gathers 36 numbers for each one that it writes, which is 250 MB for one layer of a
ResNet-50 at 800×1088. Every step from the Gather to the ReLU treats each pixel by itself, so a run
of pixels can go through all of them before the next begins.
"""

from __future__ import annotations

import math

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import (
    Builder,
    drop_unused,
    input_of,
    producer_of,
    stage_of,
    tagged,
)
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.layers import Layer, LayerTable

PART_BYTES = 4_000_000
# Each part reads the whole kernel, so it gathers at least this many times as much.
KERNELS_A_PART = 3
MOST_PARTS = 128
_PRODUCTS = ("MatMul", "MatMulInteger", "Conv")


def deform_in_parts(model: ir.Model, table: LayerTable, canvas: tuple[int, int]) -> None:
    """`canvas` is the usual (height, width). It sets the number of parts; any size works.

    This comes after a change of precision, which finds its statistics by the tensors' names.
    """
    blends = [node for node in tagged(model.graph, Tag.BLEND) if stage_of(node) == "backbone"]
    for blend, layer in zip(blends, (x for x in table.layers() if x.offsets), strict=True):
        taps, channels = layer.shape[0] ** 2, layer.shape[2] * layer.groups
        gathered = math.prod(canvas) * layer.cells * taps * 4 * channels * 4
        part = max(PART_BYTES, KERNELS_A_PART * 4 * math.prod(layer.shape))
        if (parts := min(int(gathered // part), MOST_PARTS)) > 1:
            _split(blend, layer, parts)
    drop_unused(model)


def _split(blend: ir.Node, layer: Layer, parts: int) -> None:
    gather = producer_of(input_of(blend, 1))
    if gather.op_type == "Cast":  # Of int8's integers.
        gather = producer_of(input_of(gather))
    indices, weights, to_map = input_of(gather, 1), input_of(blend), _reshape_to_map(blend)
    steps = _steps_between([indices, weights], input_of(to_map))

    build, per_pixel = Builder(to_map), 4 * layer.shape[0] ** 2 * layer.offset_groups
    pixels = build("Div", build("Gather", build("Shape", indices), 0), per_pixel // 4)
    # The last pixel is repeated to make the parts equal, so none is empty on the smallest canvas.
    padded = build("Mul", build("Div", build("Add", pixels, parts - 1), parts), parts)
    order = build("Min", build("Range", 0, padded, 1), build("Sub", pixels, 1))

    def in_parts(value: ir.Value, shape: list[int]) -> list[ir.Value]:
        rows = build("Gather", build("Reshape", value, [-1, per_pixel]), order)
        return build.several(parts, "Split", build("Reshape", rows, shape))

    results = []
    for own in zip(in_parts(indices, [-1, 4]), in_parts(weights, [-1, 1, 4]), strict=True):
        copies = dict(zip((indices, weights), own, strict=True))
        for node in steps:
            inputs = (input_of(node, index) for index in range(len(node.inputs)))
            copies[node.outputs[0]] = build.again(node, *(copies.get(x, x) for x in inputs))
        results.append(copies[input_of(to_map)])
    # A grouped layer's result is a map, [1, pixels, 1, channels].
    axis = int(layer.groups > 1)
    joined, end = build("Concat", *results, axis=axis), build("Unsqueeze", pixels, [0])
    to_map.replace_input_with(0, build("Slice", joined, [0], end, [axis]))


def _reshape_to_map(blend: ir.Node) -> ir.Node:
    """The first Reshape after the product with the kernel."""
    node = blend.successors()[0]
    for operators in (_PRODUCTS, ("Reshape",)):
        while node.op_type not in operators:
            node = node.successors()[0]
    return node


def _steps_between(starts: list[ir.Value], end: ir.Value) -> list[ir.Node]:
    """The nodes that lead from `starts` to `end`, in order. Nothing else reads their results."""
    found: set[ir.Node] = set()
    waiting = list(starts)
    while waiting:
        if (value := waiting.pop()) is not end:
            found.update(value.consumers())
            waiting += [node.outputs[0] for node in value.consumers()]
    assert end.graph is not None
    return [node for node in end.graph if node in found]
