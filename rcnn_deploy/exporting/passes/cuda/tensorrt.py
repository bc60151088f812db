"""What TensorRT needs of a file, besides having only short shape tensors."""

from __future__ import annotations

import onnx
import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder, input_of


def cast_pixels_first(model: ir.Model) -> None:
    """TensorRT takes uint8 as an input to cast, and for nothing else."""
    images = model.graph.inputs[0]
    uses = list(images.uses())
    pixels = Builder(model.graph[0])("Cast", images, to=ir.DataType.FLOAT)
    for node, index in uses:
        node.replace_input_with(index, pixels)
    moved = [pixels]
    while moved:
        value = moved.pop()
        value.dtype = ir.DataType.FLOAT
        for node in value.consumers():
            if node.op_type in ("Reshape", "Gather", "Transpose"):
                moved += node.outputs
            elif node.op_type == "Cast":
                node.outputs[0].replace_all_uses_with(input_of(node))
                model.graph.remove(node, safe=True)


def declare_shapes(model: ir.Model) -> None:
    """onnxruntime starts an engine only at a tensor whose every side has a size or a name."""
    proto = onnx.shape_inference.infer_shapes(ir.to_proto(model), strict_mode=True)
    values = ir.convenience.create_value_mapping(model.graph)
    for inferred in proto.graph.value_info:
        ir.serde.deserialize_value_info_proto(inferred, values[inferred.name])
