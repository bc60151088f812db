"""Cutting a file's graph into three, so that the heavy part has static shapes.

- sizes: from the images' shape and the threshold to small tables, on the CPU.
- resize: from the images and those tables to the canvas, on the GPU, node by node.
- network: from the canvas and those tables to the results, as one CUDA graph.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core import contract
from rcnn_deploy.core.graph.editing import (
    Builder,
    add_constant,
    constant_of,
    downstream,
    drop_unused,
    input_of,
    is_constant,
    parse,
    replace,
    serialise,
    stage_of,
)
from rcnn_deploy.core.graph.folding import FoldShapes
from rcnn_deploy.core.graph.tags import CANDIDATES_SCOPE, LONG_TAPS_SCOPE, TAPS_SCOPE
from rcnn_deploy.inference.replay.suppression import suppress

IMAGE_SHAPE = "image_shape"  # int64 [(batch, height, width, 3)]
CANVAS = "preprocess/canvas"
SLOT_MASKS = "mask_head/masks"  # float32 [slots, S, S]: the batch's objects in order, then padding
UNSETTLED = "unsettled"  # float32 [batch, N]; any value but 0 means that `Room.passes` is too few
# Read only while a capture is being proven.
WITNESSES = ("rpn/deltas", "proposals/boxes", "box_head/probabilities")


class Room(NamedTuple):
    """What a static graph has room for. A run that needs more is done by the plain graph."""

    passes: int  # of NMS, for each block of proposals; detections get two thirds as many
    masks: int  # for each image, on average over a batch

    @property
    def counts(self) -> dict[str, int]:
        """For each TopK whose count depends on the image. They grow with the passes."""
        taps, candidates = 4 * self.passes // 3, 1000 * self.passes // 12
        return {LONG_TAPS_SCOPE: 4 * taps, TAPS_SCOPE: taps, CANDIDATES_SCOPE: candidates}


class Parts:
    def __init__(self, content: bytes, has_masks: bool) -> None:
        self._model = parse(content)
        graph = self._model.graph
        images, threshold = graph.inputs
        del graph.initializers[contract.SCORE_THRESHOLD]
        threshold.const_value = None
        values = ir.convenience.create_value_mapping(graph)
        self.results = [contract.BOXES, contract.SCORES, contract.CLASS_IDS]
        self.results += [contract.NUM_DETECTIONS, *[SLOT_MASKS] * has_masks]
        self._plain = self._cut([images, threshold], [*self.results, *WITNESSES])

        network = downstream(values[CANVAS])
        resize = downstream(images, through_shapes=False) - network
        graph.inputs.append(ir.val(IMAGE_SHAPE, ir.DataType.INT64, [4]))
        for node in list(graph):
            if node.op_type == "Shape" and node not in network:  # Of the images, cast or not.
                start, end = node.attributes.get_int("start", 0), node.attributes.get_int("end", 4)
                replace(node.outputs[0], Builder(node)("Slice", graph.inputs[-1], [start], [end]))
        self.resize_tables = _read_by(resize, resize | network)
        self.network_tables = _read_by(network, resize | network)
        self.resize_tables.remove(contract.IMAGES)

    def sizes(self) -> bytes:
        tables = sorted({*self.resize_tables, *self.network_tables})
        return serialise(self._cut([IMAGE_SHAPE, contract.SCORE_THRESHOLD], tables))

    def resize(self, tables: Mapping[str, np.ndarray]) -> bytes:
        """`tables` are some results of `sizes`. The graph takes those of any image."""
        model = self._cut([contract.IMAGES, *self.resize_tables], [CANVAS])
        for value in model.graph.inputs[1:]:
            example = tables[str(value.name)]
            value.dtype = ir.DataType.from_numpy(example.dtype)
            value.shape = ir.Shape([None] * example.ndim)
        return serialise(model)

    def network(self, inputs: Mapping[str, np.ndarray], room: Room) -> ir.Model:
        """A graph for exactly the shapes of `inputs`: the canvas, and `network_tables`."""
        model = self._cut(inputs, [*self.results, *WITNESSES])
        graph = model.graph
        for value in graph.inputs:
            example = inputs[str(value.name)]
            value.dtype = ir.DataType.from_numpy(example.dtype)
            value.shape = ir.Shape(example.shape)
        batch = len(inputs[CANVAS])
        lacking: dict[ir.Node, ir.Value] = {}
        for node in [node for node in graph if node.op_type == "TopK"]:
            if counts := [count for name, count in room.counts.items() if name in str(node.name)]:
                lacking[node] = _fix_count(node, counts[0], batch)
            elif stage_of(node) == "mask_align":
                slots = np.array([room.masks * batch])
                node.replace_input_with(1, add_constant(graph, "mask_align/slots", slots))
        graph.outputs.extend(lacking.values())  # So that they aren't dropped as unused.
        drop_unused(model)
        FoldShapes()(model)
        del graph.outputs[len(graph.outputs) - len(lacking) :]
        proposals, detections = (node for node in graph if node.op_type == "NonMaxSuppression")
        changes = [
            _replace_suppression(proposals, room.passes),
            _replace_suppression(detections, 2 * room.passes // 3),
        ]
        build = Builder(graph[-1])
        for node, lack in lacking.items():
            if CANDIDATES_SCOPE in str(node.name):
                lack = build("Mul", lack, _has_free_slot(build, graph))
            changes.append(lack)
        graph.outputs.append(build("Concat", *changes, axis=1))
        graph.outputs[-1].name = UNSETTLED
        graph.sort()
        drop_unused(model)
        return FoldShapes()(model).model

    def plain(self) -> bytes:
        """The file's own graph, giving what `network` does."""
        return serialise(self._plain)

    def _cut(self, inputs: Iterable[str | ir.Value], outputs: Iterable[str]) -> ir.Model:
        graph = ir.convenience.extract(self._model.graph, list(inputs), list(outputs))
        return ir.Model(graph, ir_version=self._model.ir_version)


def _read_by(nodes: set[ir.Node], on_device: set[ir.Node]) -> list[str]:
    """What `nodes` take from outside the device, but for constants."""
    inputs = {value for node in nodes for value in node.inputs if value and not is_constant(value)}
    return sorted(str(value.name) for value in inputs if value.producer() not in on_device)


def _fix_count(top: ir.Node, count: int, batch: int) -> ir.Value:
    """Give a TopK a static count. Returns float32 [batch, 1]: how many more the images need."""
    build = Builder(top)
    fixed = build("Min", build("Shape", input_of(top), start=-1), [count])
    needed, held = (build("Cast", x, to=ir.DataType.FLOAT) for x in (input_of(top, 1), fixed))
    top.replace_input_with(1, fixed)
    return build("Mul", build("Relu", build("Sub", needed, held)), np.ones((batch, 1), np.float32))


def _has_free_slot(build: Builder, graph: ir.Graph) -> ir.Value:
    """float32 [batch, 1]. Once an image's objects are full, its lesser candidates don't matter."""
    (scores,) = (value for value in graph.outputs if value.name == contract.SCORES)
    filled = build("Greater", build("Slice", scores, [-1], [2**31], [1]), np.float32(0))
    return build("Sub", np.float32(1), build("Cast", filled, to=ir.DataType.FLOAT))


def _replace_suppression(node: ir.Node, passes: int) -> ir.Value:
    """The file scatters the kept boxes' ranks, and sorts them with a TopK. Stand in for that."""
    top = node
    while top.op_type != "TopK":
        top = top.successors()[0]
    limit, threshold = (constant_of(value).item() for value in node.inputs[2:4])
    ranks, changes = suppress(Builder(top), input_of(node), threshold, limit, passes)
    replace(top.outputs[0], ranks)
    return changes
