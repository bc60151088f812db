"""A hand-built ONNX file that keeps the contract, and whose answers can be worked out by eye.

Each colour channel is a class. Its object is the bounding box of the pixels over 127 in that
channel, its score the channel's peak over 255, and its mask a disc.
"""

import numpy as np
import onnx
from onnx import numpy_helper, parser

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.spec import ModelSpec

CLASS_NAMES = ("red", "green", "blue")
_CELLS = np.arange(28) - 13.5
DISC = np.clip(0.5 + (12 - np.hypot(_CELLS, _CELLS[:, None])) / 4, 0, 1).astype(np.float32)


def _extent(name, other_axis):
    return f"""
    {name}_peak = ReduceMax<axes=[{other_axis}], keepdims=0>(pixels)
    {name}_lit = Greater({name}_peak, half)
    {name}_on = Cast<to=1>({name}_lit)
    {name}_first = ArgMax<axis=1>({name}_on)
    {name}_last = ArgMax<axis=1, select_last_index=1>({name}_on)
    {name}_stop = Add({name}_last, one)
    """


def build(shape=("batch", "height", "width"), precision="fp32", **spec_fields):
    spec = ModelSpec(**{"class_names": CLASS_NAMES, "max_detections": 3} | spec_fields)
    batch, height, width = shape
    masks = f"float[{batch},3,28,28] masks," if spec.masks else ""
    model = parser.parse_model(f"""
    <ir_version: 8, opset_import: ["": 17]>
    toy (uint8[{batch},{height},{width},3] images, float score_threshold) => (
        float[{batch},3,4] boxes, float[{batch},3] scores, int32[{batch},3] class_ids,
        {masks} int32[{batch}] num_detections
    ) <float half = {{127.5}}, float full = {{255}}, int64[1] one = {{1}}, int64[1] two = {{2}},
       int64[1] three = {{3}}, int64[2] grid_axes = {{2, 3}}, int64[3] wide = {{1, 1, 4}},
       float score_threshold = {{{spec.score_threshold}}}> {{
        pixels = Cast<to=1>(images)
        {_extent("x", 1)}
        {_extent("y", 2)}
        corners = Concat<axis=1>(x_first, y_first, x_stop, y_stop)
        by_class = Transpose<perm=[0, 2, 1]>(corners)
        peak = ReduceMax<axes=[1], keepdims=0>(x_peak)
        class_scores = Div(peak, full)
        ranked, order = TopK(class_scores, three)
        passed = GreaterOrEqual(ranked, score_threshold)
        kept = Cast<to=1>(passed)
        scores = Mul(ranked, kept)
        kept_int = Cast<to=6>(passed)
        order_int = Cast<to=6>(order)
        class_ids = Mul(order_int, kept_int)
        num_detections = ReduceSum<keepdims=0>(kept_int, one)
        order_column = Unsqueeze(order, two)
        order_wide = Tile(order_column, wide)
        ranked_corners = GatherElements<axis=1>(by_class, order_wide)
        ranked_boxes = Cast<to=1>(ranked_corners)
        kept_column = Unsqueeze(kept, two)
        boxes = Mul(ranked_boxes, kept_column)
        kept_grid = Unsqueeze(kept, grid_axes)
        masks = Mul(kept_grid, disc)
    }}""")
    model.graph.initializer.append(numpy_helper.from_array(DISC, "disc"))
    onnx.helper.set_model_props(model, ModelInfo(spec=spec, precision=precision).to_metadata())
    return model


def write(path, *shape, **spec_fields):
    onnx.save(build(*shape, **spec_fields), path)
    return path


def scene(height=48, width=64, red=(4, 6, 24, 30), blue=None):
    """A black picture with a bright red and a dimmer blue rectangle, each (x1, y1, x2, y2)."""
    image = np.zeros((height, width, 3), np.uint8)
    for channel, value, box in ((0, 255, red), (2, 204, blue)):
        if box:
            image[box[1] : box[3], box[0] : box[2], channel] = value
    return image
