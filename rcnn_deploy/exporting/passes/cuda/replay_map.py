"""Writing down where replay finds what it needs, while the graph still has its tags."""

from __future__ import annotations

from collections.abc import Iterator

import onnx_ir as ir

from rcnn_deploy.core.graph.editing import input_of, stage_of, tagged
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.replay_map import REPLAY_KEY, Count, CountKind, ReplayMap, Result, Suppression
from rcnn_deploy.core.spec import ModelSpec

_COUNTED: dict[Tag, CountKind] = {
    Tag.CANDIDATES: "candidates",
    Tag.TAPS: "taps",
    Tag.LONG_TAPS: "long_taps",
    Tag.MASK_SLOTS: "masks",
}
_OUTLINE_RESULTS = (
    Result(name="outlines/boxes", kind="features", title="the masks' boxes", from_masks=True),
    Result(
        name="outlines/scores", kind="probabilities", title="the masks' scores", from_masks=True
    ),
    Result(name="outlines/choices", kind="choices", title="the objects' order", from_masks=True),
)


def write_replay_map(model: ir.Model, spec: ModelSpec) -> None:
    """Later passes must keep the tensors that it names."""
    graph = model.graph
    nms = {stage_of(node): node for node in graph if node.op_type == "NonMaxSuppression"}
    masks = "outlines/masks" if spec.follows_masks else "mask_head/masks"
    model.metadata_props[REPLAY_KEY] = ReplayMap(
        canvas="preprocess/canvas",
        probabilities="box_head/probabilities",
        masks=masks if spec.masks else None,
        counts=[
            Count(kind=kind, number=str(input_of(top, 1).name), values=str(input_of(top).name))
            for tag, kind in _COUNTED.items()
            for top in tagged(graph, tag)
        ],
        proposal_nms=_suppression(nms["proposals"]),
        detection_nms=_suppression(nms["selection"]),
        results=_results(spec),
    ).model_dump_json()


def _suppression(node: ir.Node) -> Suppression:
    """Conversion scatters the kept boxes' ranks, and sorts them with a TopK."""
    top = node
    while top.op_type != "TopK":
        top = top.successors()[0]
    return Suppression(kept=str(node.outputs[0].name), ranks=str(top.outputs[0].name))


def _results(spec: ModelSpec) -> list[Result]:
    """Each stage's named results. The feature maps are left out, being too large to compare."""
    scores = "rpn/logits" if spec.ranks_logits else "rpn/objectness"
    return [
        Result(name=scores, kind="features", title="the RPN's scores"),
        Result(name="rpn/deltas", kind="features", title="the RPN's deltas"),
        Result(name="proposals/choices", kind="choices", title="the choice of proposals"),
        Result(name="proposals/boxes", kind="boxes", title="the proposals"),
        *_cascade_results(spec.box_heads),
        Result(name="box_head/probabilities", kind="probabilities", title="the probabilities"),
        Result(name="box_head/deltas", kind="features", title="the box head's deltas"),
        Result(name="selection/choices", kind="choices", title="the choice of objects"),
        Result(name="selection/boxes", kind="boxes", title="the boxes on the canvas"),
        *(_OUTLINE_RESULTS if spec.masks and spec.follows_masks else ()),
    ]


def _cascade_results(heads: int) -> Iterator[Result]:
    """Each head's logits, and what all but the last hand on to the next."""
    for n in range(1, heads + 1) if heads > 1 else ():
        yield Result(name=f"box_head/logits{n}", kind="features", title=f"box head {n}'s logits")
        if n < heads:
            yield Result(
                name=f"box_head/deltas{n}", kind="features", title=f"box head {n}'s deltas"
            )
            yield Result(name=f"box_head/boxes{n}", kind="boxes", title=f"box head {n}'s boxes")
