"""Cutting a file's graph into three, so that the heavy part has static shapes.

- sizes: from the images' shape and the threshold to small tables, on the CPU.
- resize: from the images and those tables to the canvas, on the GPU, node by node.
- network: from the canvas and those tables to the results, as one CUDA graph or in TensorRT.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core import contract
from rcnn_deploy.core.graph.editing import (
    Builder,
    constant_of,
    downstream,
    drop_unused,
    input_of,
    is_constant,
    parse,
    producer_of,
    replace,
    rewire,
    serialise,
)
from rcnn_deploy.core.graph.folding import fold_shapes
from rcnn_deploy.core.replay_map import CountKind, ReplayMap, Suppression
from rcnn_deploy.inference.replay.suppression import suppress

IMAGE_SHAPE = "image_shape"  # int64 [(batch, height, width, 3)]
# float32 [background + classes], which multiply the probabilities. A trial sets the background's
# to 0, so that any picture has objects.
CLASS_WEIGHTS = "class_weights"
UNSETTLED = "unsettled"  # float32 [batch, N]; any value but 0 means that the passes were too few
IOU_NUDGE = "iou_nudge"  # float32 scalar, added to the reference's NMS thresholds
GIVEN = "given/"  # The reference reads each stage's result from an input with this prefix.


class Capacity(NamedTuple):
    """What a static graph has space for. A run that needs more is done by the plain graph."""

    passes: int  # of NMS, for each block of proposals; detections get two thirds as many
    masks: int  # for each image, on average over a batch

    def counts(self, batch: int) -> dict[CountKind, int]:
        """What stands in for each number that depends on the image. Most grow with the passes."""
        taps = 4 * self.passes // 3
        return {
            "candidates": 1000 * self.passes // 12,
            "taps": taps,
            "long_taps": 4 * taps,
            "masks": self.masks * batch,
        }


class Parts:
    def __init__(self, content: bytes, replay_map: ReplayMap) -> None:
        self.map, self._model = replay_map, parse(content)
        graph = self._model.graph
        images, threshold = graph.inputs
        # TensorRT would build an input that has a default into its engine, as a constant.
        del graph.initializers[contract.SCORE_THRESHOLD]
        threshold.const_value = None
        values = ir.convenience.create_value_mapping(graph)
        weights = ir.val(CLASS_WEIGHTS, ir.DataType.FLOAT, [None])
        graph.inputs.append(weights)
        probabilities = values[replay_map.probabilities]
        rewire(probabilities, lambda build: build("Mul", probabilities, weights))
        graph.sort()

        self.outputs = [contract.BOXES, contract.SCORES, contract.CLASS_IDS]
        self.outputs += [contract.NUM_DETECTIONS, *filter(None, [replay_map.masks])]
        self.stage_results = [result.name for result in replay_map.results]
        self._whole = self._cut(graph.inputs, [*self.outputs, *self.stage_results])

        network = downstream(values[replay_map.canvas])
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
        return serialise(self._cut([IMAGE_SHAPE, contract.SCORE_THRESHOLD, CLASS_WEIGHTS], tables))

    def resize(self, tables: Mapping[str, np.ndarray]) -> bytes:
        """`tables` are some results of `sizes`. The graph takes those of any image."""
        model = self._cut([contract.IMAGES, *self.resize_tables], [self.map.canvas])
        for value in model.graph.inputs[1:]:
            example = tables[str(value.name)]
            value.dtype = ir.DataType.from_numpy(example.dtype)
            value.shape = ir.Shape([None] * example.ndim)
        return serialise(model)

    def network(self, inputs: Mapping[str, np.ndarray], capacity: Capacity) -> ir.Model:
        """A graph for exactly the shapes of `inputs`: the canvas, and `network_tables`."""
        model = self._cut(inputs, [*self.outputs, *self.stage_results])
        graph, values = model.graph, ir.convenience.create_value_mapping(model.graph)
        for value in graph.inputs:
            example = inputs[str(value.name)]
            value.dtype = ir.DataType.from_numpy(example.dtype)
            value.shape = ir.Shape(example.shape)
        batch = len(inputs[self.map.canvas])
        shortfalls = []
        for count in self.map.counts:
            most = capacity.counts(batch)[count.kind]
            shortfall = _fix_count(values[count.number], values[count.values], most, batch)
            if count.kind != "masks":  # The count of objects shows whether those were enough.
                shortfalls.append((count.kind, shortfall))
        graph.outputs.extend(value for _, value in shortfalls)  # Or they would go as unused.
        graph.sort()
        drop_unused(model)
        fold_shapes(model)
        for _ in shortfalls:
            graph.outputs.pop()
        changes = [
            _replace_suppression(values, self.map.proposal_nms, capacity.passes),
            _replace_suppression(values, self.map.detection_nms, 2 * capacity.passes // 3),
        ]
        build = Builder(graph[-1])
        for kind, shortfall in shortfalls:
            if kind == "candidates":
                shortfall = build("Mul", shortfall, _has_free_slot(build, values[contract.SCORES]))
            changes.append(shortfall)
        graph.outputs.append(build("Concat", *changes, axis=1))
        graph.outputs[-1].name = UNSETTLED
        graph.sort()
        drop_unused(model)
        fold_shapes(model)
        _number_in_order(graph)
        return model

    def reference(self) -> bytes:
        """The file's own graph, but each stage reads the earlier stages' results from inputs."""
        model = self._whole.clone()
        graph, values = model.graph, ir.convenience.create_value_mapping(model.graph)
        for name in self.stage_results:
            graph.inputs.append(ir.val(GIVEN + name, values[name].dtype, values[name].shape))
            rewire(values[name], lambda _: graph.inputs[-1])
        graph.inputs.append(ir.val(IOU_NUDGE, ir.DataType.FLOAT, []))
        for suppression in (self.map.proposal_nms, self.map.detection_nms):
            node = producer_of(values[suppression.kept])
            build = Builder(node)
            nudged = build("Add", input_of(node, 3), graph.inputs[-1])
            node.replace_input_with(3, build("Min", build("Relu", nudged), np.float32(1)))
        return serialise(model)

    def _cut(self, inputs: Iterable[str | ir.Value], outputs: Iterable[str]) -> ir.Model:
        graph = ir.convenience.extract(self._model.graph, list(inputs), list(outputs))
        return ir.Model(graph, ir_version=self._model.ir_version)


def _read_by(nodes: set[ir.Node], on_device: set[ir.Node]) -> list[str]:
    """What `nodes` take from outside the device, but for constants."""
    inputs = {value for node in nodes for value in node.inputs if value and not is_constant(value)}
    return sorted(str(value.name) for value in inputs if value.producer() not in on_device)


def _fix_count(number: ir.Value, values: ir.Value, most: int, batch: int) -> ir.Value:
    """Make `number` static. Returns float32 [batch, 1]: how many more the images need."""
    build = Builder(number.consumers()[0])
    fixed = build("Min", build("Shape", values, start=-1), [most])
    rewire(number, lambda _: fixed)
    needed, held = (build("Cast", x, to=ir.DataType.FLOAT) for x in (number, fixed))
    return build("Mul", build("Relu", build("Sub", needed, held)), np.ones((batch, 1), np.float32))


def _has_free_slot(build: Builder, scores: ir.Value) -> ir.Value:
    """float32 [batch, 1]. Once an image's objects are full, its lesser candidates don't matter."""
    filled = build("Greater", build("Slice", scores, [-1], [2**31], [1]), np.float32(0))
    return build("Sub", np.float32(1), build("Cast", filled, to=ir.DataType.FLOAT))


def _replace_suppression(values: Mapping[str, ir.Value], nms: Suppression, passes: int) -> ir.Value:
    """Put matrix passes in place of an NMS node. Returns what their last pass changed."""
    node, ranks = producer_of(values[nms.kept]), values[nms.ranks]
    limit, threshold = (constant_of(value).item() for value in node.inputs[2:4])
    kept, changes = suppress(Builder(producer_of(ranks)), input_of(node), threshold, limit, passes)
    ranks.replace_all_uses_with(kept)
    return changes


def _number_in_order(graph: ir.Graph) -> None:
    """Give the same graph the same bytes each time, which is how TensorRT's cache finds it."""
    constants = {value: None for node in graph for value in node.inputs if is_constant(value)}
    graph.initializers.clear()
    for number, value in enumerate(filter(None, constants)):
        value.name = f"constant~{number}"
        graph.register_initializer(value)
    for number, node in enumerate(graph):
        node.name = f"{str(node.name).partition('~')[0]}~{number}"
        for index, value in enumerate(node.outputs):
            if not value.is_graph_output():
                value.name = f"{node.name}:{index}"
