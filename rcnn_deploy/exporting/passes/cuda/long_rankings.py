"""Ranking many scores with the whole GPU."""

from __future__ import annotations

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import Builder, input_of, rewire, tagged
from rcnn_deploy.core.graph.tags import Tag

# onnxruntime's CUDA TopK gives each image one block of 256 threads, unless it is asked for at least
# this many values. It then sorts all the values, on every core of the card.
SORTED_COUNT = 4097
# Up to this many scores, one block is kept: a sort takes a dozen launches for each image.
MOST_FOR_ONE_BLOCK = 16_384


def sort_long_rankings(model: ir.Model) -> None:
    """Ask a long ranking for `SORTED_COUNT` values, and drop those to spare.

    It follows `break_ties`, after which only a ranking's indices are read.
    """
    for top in tagged(model.graph, Tag.RANKING, Tag.CANDIDATES):
        _sort_if_long(top)
    model.graph.sort()


def _sort_if_long(top: ir.Node) -> None:
    build, count, indices = Builder(top), input_of(top, 1), top.outputs[1]
    is_long = build("Greater", build("Shape", input_of(top), start=-1), MOST_FOR_ONE_BLOCK)
    least = build("Mul", build("Cast", is_long, to=ir.DataType.INT64), SORTED_COUNT)
    top.replace_input_with(1, build("Max", count, least))
    rewire(indices, lambda after: after("Slice", indices, [0], count, [1]))
    for output in top.outputs:
        output.shape = None
