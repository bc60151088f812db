"""What values each layer reads and writes on real images."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import IMAGES, SCORE_THRESHOLD, ModelInfo
from rcnn_deploy.core.graph.editing import Builder, expose, input_of, producer_of, serialise, tag_of
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.passes.cpu.winograd import use_winograd
from rcnn_deploy.exporting.passes.layers import (
    is_layer,
    is_merge,
    reads_uneven_channels,
    result_of,
    transformer_nodes,
)
from rcnn_deploy.inference.runtime.engine import Engine

# For each tensor, over all images: so memory doesn't depend on their size or number.
SAMPLES = 200_000


@dataclass
class Statistics:
    low: float = 0.0
    high: float = 0.0
    samples: list[np.ndarray] = field(default_factory=list)
    # Each image's mean for each channel; kept for a layer's input alone.
    means: list[np.ndarray] = field(default_factory=list)
    # Each image's lowest and highest value for each channel, where their sizes differ widely.
    extremes: list[np.ndarray] = field(default_factory=list)


def calibrate(
    graph: ir.Model, batches: Iterable[np.ndarray], count: int, score_threshold: float
) -> dict[str, Statistics]:
    """Run `count` batches through the float32 `graph`, which reduces each tensor as it goes.

    The graph must be labelled with its spec.
    """
    model, batches = graph.clone(), iter(batches)
    probes = _add_probes(model, SAMPLES // count)
    first = next(batches)
    spec = ModelInfo.from_metadata(model.metadata_props, "The model").spec
    canvas = place(spec, *first.shape[1:3]).canvas
    use_winograd(model, canvas, spec.proposals, spec.box_pool, spec.layer_table())
    # In the graph's order, each probe comes right after its tensor, which can then be freed.
    engine = Engine(frugal=True)
    session = engine.open(serialise(model))
    threshold = {SCORE_THRESHOLD: np.array(score_threshold, np.float32)}

    statistics = {name: Statistics() for name in probes}
    for batch in chain([first], batches):
        outputs = engine.run(session, {IMAGES: batch, **threshold})
        for name, probe in probes.items():
            # Copies, as an output keeps all of the session's memory from being freed.
            got = {key: outputs[str(value.name)].copy() for key, value in probe.items()}
            seen = statistics[name]
            seen.low = min(seen.low, float(got.get("low", 0)))
            seen.high = max(seen.high, float(got["high"]))
            seen.samples.append(got["samples"])
            if "mean" in got:
                seen.means.append(got["mean"])
            if "lowest" in got:
                seen.extremes += got["lowest"], got["highest"]
    return statistics


def _add_probes(model: ir.Model, samples: int) -> dict[str, dict[str, ir.Value]]:
    """New outputs, by the name of the tensor that they describe."""
    probes: dict[str, dict[str, ir.Value]] = {}
    transformer = transformer_nodes(model.graph)
    for node in list(model.graph):
        if is_layer(node) or is_merge(node) or tag_of(node) is Tag.ATTENTION:
            for value in (input_of(node), result_of(node)):
                if value.name not in probes:
                    probes[str(value.name)] = _probe(value, samples)
        if is_layer(node):
            axes = [0, 2, 3] if node.op_type == "Conv" else [0]
            reductions = {"mean": "ReduceMean"}
            if node in transformer or reads_uneven_channels(node):
                reductions |= {"lowest": "ReduceMin", "highest": "ReduceMax"}
            probes[str(input_of(node).name)] |= {
                key: Builder(node)(operator, input_of(node), axes=axes, keepdims=0)
                for key, operator in reductions.items()
            }
    expose(model.graph, (value for probe in probes.values() for value in probe.values()))
    model.graph.sort()
    return probes


def _probe(value: ir.Value, samples: int) -> dict[str, ir.Value]:
    build = Builder(producer_of(value))
    flat = build("Reshape", value, [-1])
    size = build("Gather", build("Shape", flat), 0)
    # An odd step, so that the samples don't keep to a few columns or channels.
    step = build("Add", build("Mul", build("Div", size, 2 * samples), 2), 1)
    probe = {
        "high": build("ReduceMax", flat, keepdims=0),
        "samples": build("Gather", flat, build("Range", 0, size, step)),
    }
    if producer_of(value).op_type != "Relu":
        probe["low"] = build("ReduceMin", flat, keepdims=0)
    return probe
