"""`export --paste`: the output `instances`, which is `Detections.instance_map()` in the graph.

It is added to a finished graph of any target and precision, and reads only that graph's outputs.
"""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core import contract
from rcnn_deploy.core.graph.editing import Builder, add_constant
from rcnn_deploy.core.masks import MASK_THRESHOLD
from rcnn_deploy.core.spec.stages import OutputSpec
from rcnn_deploy.exporting.passes.paste.positions import HALF, as_float
from rcnn_deploy.exporting.passes.paste.spans import (
    ONE,
    TILE,
    as_int,
    count_up,
    find_spans,
    ones_first,
    stretch_across,
)
from rcnn_deploy.exporting.passes.paste.tiles import paint


def add_pasting(model: ir.Model, spec: OutputSpec) -> None:
    graph = model.graph
    images = graph.inputs[0]
    anchor = ir.node("Identity", [images], name=f"{contract.PASTE_STAGE}/masks")
    graph.append(anchor)
    build = Builder(anchor)
    # An initializer that is also an input is a default, which the caller may override.
    graph.inputs.append(add_constant(graph, contract.PASTE, np.array(1, np.int32)))
    wanted = as_int(build, graph.inputs[-1])
    if spec.mask_paste == "rounded":
        _drop_empty_boxes(build, graph, wanted)
    outputs = {value.name: value for value in graph.outputs}

    # Where it is not wanted, it is one pixel with room for one object, which costs next to nothing.
    size = build("Max", build("Mul", build("Shape", images, start=1, end=3), wanted), 1)
    counts = build("Mul", as_int(build, outputs[contract.NUM_DETECTIONS]), wanted)
    most = build("Max", build("ReduceMax", counts), 1)
    boxes, grids = (
        build("Slice", outputs[name], [0], most, [1]) for name in (contract.BOXES, contract.MASKS)
    )
    real = build("Less", count_up(build, most), build("Unsqueeze", counts, [1]))
    cells = list(outputs[contract.MASKS].shape or ())[-1]
    assert isinstance(cells, int)
    grids = build("Reshape", grids, [-1, cells, cells])

    solid, border = None, 1
    if spec.mask_paste in ("continuous", "rounded"):
        least = build("ReduceMin", grids, axes=[1, 2], keepdims=0)
        solid = as_float(build, build("GreaterOrEqual", least, np.float32(MASK_THRESHOLD)))
    if spec.mask_paste == "rounded":
        boxes = build("Round", boxes)
    elif spec.mask_paste == "bordered":
        boxes, cells, border = _grown(build, boxes, cells), cells + 2, 2
    boxes = build("Mul", boxes, build("Unsqueeze", as_float(build, real), [2]))

    tiles = build("Div", build("Add", size, TILE - 1), TILE)
    spans = find_spans(build, boxes, solid, build("ReduceMax", tiles), cells)
    wide = stretch_across(build, build("Pad", grids, [0, border, border] * 2), spans, cells + 2)
    instances = build("Slice", paint(build, spans, wide, tiles, cells + 2), [0, 0], size, [1, 2])
    instances.name, instances.dtype = contract.INSTANCES, ir.DataType.INT32
    instances.shape = ir.Shape(list(images.shape or ())[:3])
    graph.outputs.append(instances)
    graph.remove(anchor, safe=True)


def _grown(build: Builder, boxes: ir.Value, cells: int) -> ir.Value:
    """The whole pixels that a grid covers once it has a border."""
    near, far = build.several(2, "Split", boxes, [2, 2], axis=2)
    centre = build("Mul", build("Add", far, near), HALF)
    half = build("Mul", build("Sub", far, near), np.float32((cells + 2) / cells) * HALF)
    corners = build("Concat", build("Sub", centre, half), build("Add", centre, half), axis=2)
    return build("Add", as_float(build, as_int(build, corners)), np.array([0, 0, 1, 1], np.float32))


def _drop_empty_boxes(build: Builder, graph: ir.Graph, wanted: ir.Value) -> None:
    """Leave out the objects that `Detections` does, so that number i + 1 is still row i.

    Each new output has the old one at the end of its chain of first inputs.
    """
    outputs = {str(value.name): value for value in graph.outputs}
    boxes, counts = outputs[contract.BOXES], outputs[contract.NUM_DETECTIONS]
    rows = build("Shape", boxes, start=1, end=2)
    near, far = build.several(2, "Split", build("Round", boxes), [2, 2], axis=2)
    thinnest = build("ReduceMin", build("Sub", far, near), axes=[2], keepdims=0)
    real = build("Less", count_up(build, rows), build("Unsqueeze", as_int(build, counts), [1]))
    empty = as_float(build, build("And", real, build("Less", thinnest, ONE)))
    empty = build("Mul", empty, as_float(build, wanted))
    kept = build("Sub", as_float(build, real), empty)
    order = build("Unsqueeze", ones_first(build, kept, rows), [2])
    kept = build("GatherND", kept, order, batch_dims=1)

    for index, (name, old) in enumerate(outputs.items()):
        if old is counts:
            dropped = build("ReduceSum", empty, [1], keepdims=0)
            new = build("Sub", old, build("Cast", dropped, to=ir.DataType.INT32))
        else:
            factor = build("Reshape", kept, [0, 0, *[1] * (len(old.shape or ()) - 2)])
            moved = build("GatherND", as_float(build, old), order, batch_dims=1)
            new = build("Cast", build("Mul", moved, factor), to=old.dtype)
        old.name, new.name, new.type, new.shape = f"outputs/{name}:0", name, old.type, old.shape
        graph.outputs[index] = new
