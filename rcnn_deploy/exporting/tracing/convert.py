"""From the Keras network to a plain ONNX graph, through tf2onnx."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np
import onnx_ir as ir
import tensorflow as tf
from onnx import TensorProto
from tf2onnx import optimizer, tfonnx, utils

from rcnn_deploy.core import contract
from rcnn_deploy.core.canvas import GRAPH_VERSION
from rcnn_deploy.core.graph.folding import fold_constants
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.passes.layer_norms import join_layer_norms
from rcnn_deploy.exporting.passes.tidy import tidy
from rcnn_deploy.exporting.tracing.naming import name_by_stage
from rcnn_deploy.network.model import MaskRCNN


class _TransposeOptimizer(optimizer.TransposeOptimizer):
    def post_optimize_action(self) -> None:
        """Keep every Transpose. Made a Reshape, where a side is 1, it would hide a map's layout."""


# The rest of tf2onnx's optimizers look for things that this network doesn't have.
_OPTIMIZERS = {
    "identities": optimizer.IdentityOptimizer,
    "transposes": _TransposeOptimizer,
    "duplicates": optimizer.MergeDuplicatedNodesOptimizer,
}
# What a tagged operation becomes, where that isn't a Conv or a MatMul.
_OPERATORS = {
    Tag.MERGE: "Add",
    Tag.LAYER_NORM: "Add",
    Tag.UPSAMPLE: "Resize",
    Tag.POOL: "MaxPool",
    **dict.fromkeys((Tag.RANKING, Tag.CANDIDATES, Tag.TAPS, Tag.LONG_TAPS, Tag.MASK_SLOTS), "TopK"),
}


def convert(network: MaskRCNN, fixed_shape: contract.BatchShape | None = None) -> ir.Model:
    """A graph with the contract's inputs and outputs. Each stage's results keep their names.

    The weights go through tf2onnx as inputs and are attached afterwards. As constants they are
    copied at each of its steps, which takes most of a minute and several gigabytes.
    """
    traced, outputs = _trace(network, fixed_shape)
    names = [contract.IMAGES, contract.SCORE_THRESHOLD, *network.named_weights()]
    inputs = {tensor.name: name for tensor, name in zip(traced.inputs, names, strict=True)}
    with tf.Graph().as_default() as graph, tf.device("/cpu:0"):
        tf.import_graph_def(traced.graph.as_graph_def(add_shapes=True), name="")
        converted = tfonnx.process_tf_graph(
            graph,
            opset=contract.OPSET,
            input_names=list(inputs),
            output_names=list(outputs),
            tensors_to_rename=inputs | outputs,
            custom_op_handlers={"CombinedNonMaxSuppression": (_convert_suppression, [])},
        )
    tags = dict(_find_tags(traced.graph, converted))
    converted.delete_unused_nodes = partial(_delete_unused_nodes, converted)
    # By default a step that fails is skipped with a warning, after copying the graph to undo it.
    converted = optimizer.optimize_graph(converted, False, _OPTIMIZERS)
    model = ir.from_proto(converted.make_model("", graph_name="mask_rcnn"))
    for node in model.graph:
        node.meta["tag"] = tags.get(node.name)

    _attach_constants(model.graph, network)
    _describe(model, network, fixed_shape)
    fold_constants(model)
    name_by_stage(model)
    del model.graph.outputs[len(contract.output_names(network.spec)) :]
    join_layer_norms(model)
    tidy(model)
    return model


def _trace(
    network: MaskRCNN, fixed_shape: contract.BatchShape | None
) -> tuple[Any, dict[str, str]]:
    """The traced function, and the name to give each of its output tensors."""
    variables = list(network.named_weights().values())
    names: list[str] = []

    def detect(images: tf.Tensor, threshold: tf.Tensor, weights: list[tf.Tensor]) -> list[Any]:
        by_stage: dict[str, tf.Tensor] = {}
        with keras.StatelessScope(list(zip(variables, weights, strict=True))):
            found = network.detect(images, threshold, by_stage.setdefault)
        results = {name: found[name] for name in contract.output_names(network.spec)} | by_stage
        names[:] = results
        return list(results.values())

    traced = tf.function(detect, autograph=False).get_concrete_function(
        tf.TensorSpec([*(fixed_shape or [None] * 3), 3], tf.uint8),
        tf.TensorSpec([], tf.float32),
        [tf.TensorSpec(variable.shape, tf.float32) for variable in variables],
    )
    return traced, {tensor.name: name for tensor, name in zip(traced.outputs, names, strict=True)}


def _delete_unused_nodes(graph: Any, outputs: list[str]) -> None:
    """In one walk. tf2onnx's own walks once for each output, and each stage's result is one."""
    used, waiting = set(), [*outputs, *(node.output[0] for node in graph.inputs)]
    while waiting:
        node = graph.get_node_by_output(waiting.pop())
        if node is not None and node not in used:
            used.add(node)
            waiting += node.input
    if len(used) < len(graph.get_nodes()):
        graph.reset_nodes([node for node in graph.get_nodes() if node in used])


def _find_tags(traced: tf.Graph, converted: Any) -> Iterator[tuple[Any, Tag]]:
    """The tagged nodes, by name. A bias, Cast or Transpose may lie before the tagged tensor."""
    for tag in Tag:
        operators = [_OPERATORS[tag]] if tag in _OPERATORS else ["Conv", "MatMul"]
        for tensor in traced.get_collection(tag.name):
            node = converted.get_node_by_output(tensor.name)
            if node is not None and not node.is_const():  # Neither unused nor folded.
                while node.type not in operators:
                    node = node.inputs[0]
                yield node.name, tag


def _convert_suppression(graph: Any, node: Any, name: str, _arguments: Any) -> None:
    """`network.suppression`'s use of the operator: one class, and only the kept scores read."""

    def add(op_type: str, *inputs: Any, **options: Any) -> str:
        names = [
            x if isinstance(x, str) else graph.make_const(utils.make_name(name), x).output[0]
            for x in inputs
        ]
        return graph.make_node(op_type, names, op_name_scope=name, **options).output[0]

    limit = node.inputs[3].get_tensor_value()
    boxes = add("Squeeze", node.input[0], np.array([2]))
    ranks = add("Transpose", node.input[1], attr={"perm": [0, 2, 1]})
    kept = add("NonMaxSuppression", boxes, ranks, np.array([limit]), node.input[4])
    # Write the kept ranks over zeros, with room to spare, and read each image's highest.
    zeros = add("Pad", add("Sub", ranks, ranks), np.array([0, 0, 0, 0, 0, limit]))
    spread = add("ScatterND", zeros, kept, add("GatherND", ranks, kept))
    top = add(
        "TopK",
        add("Squeeze", spread, np.array([1])),
        np.array([limit]),
        output_count=2,
        shapes=[[-1, limit]] * 2,
        dtypes=[TensorProto.FLOAT, TensorProto.INT64],
    )
    graph.replace_all_inputs(node.output[1], top)
    graph.remove_node(node.name)


def _attach_constants(graph: ir.Graph, network: MaskRCNN) -> None:
    arrays = network.arrays()
    arrays[contract.SCORE_THRESHOLD] = np.array(network.spec.score_threshold, np.float32)
    for value in list(graph.inputs):
        if value.name in arrays:
            value.const_value = ir.tensor(arrays[value.name], name=value.name)
            graph.register_initializer(value)
            # An initializer that stays an input is a default, which the caller may override.
            if value.name != contract.SCORE_THRESHOLD:
                graph.inputs.remove(value)


def _describe(model: ir.Model, network: MaskRCNN, fixed_shape: contract.BatchShape | None) -> None:
    spec = network.spec
    batch, height, width = fixed_shape or ("batch", "height", "width")
    shapes: dict[str | None, list[int | str]] = {
        contract.IMAGES: [batch, height, width, 3],
        contract.SCORE_THRESHOLD: [],
        contract.BOXES: [batch, spec.max_detections, 4],
        contract.SCORES: [batch, spec.max_detections],
        contract.CLASS_IDS: [batch, spec.max_detections],
        contract.MASKS: [batch, spec.max_detections, spec.mask_size, spec.mask_size],
        contract.NUM_DETECTIONS: [batch],
    }
    for value in (*model.graph.inputs, *model.graph.outputs):
        if value.name in shapes:
            value.shape = ir.Shape(shapes[value.name])
    model.opset_imports.clear()
    model.opset_imports[""] = contract.OPSET
    model.producer_name, model.producer_version = "rcnn-deploy", None
    model.model_version = GRAPH_VERSION
