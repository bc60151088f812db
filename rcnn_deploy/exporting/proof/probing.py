"""An ONNX file with each stage's results as extra outputs."""

from __future__ import annotations

import numpy as np

from rcnn_deploy.core.graph.editing import expose, is_named, parse, rewire, serialise
from rcnn_deploy.core.spec import ModelSpec

PROBABILITIES = "box_head/probabilities"


def background_muted(spec: ModelSpec) -> np.ndarray:
    """A factor for the class probabilities under which every proposal is some object."""
    return np.array([0] + [1] * spec.num_classes, np.float32)


def with_stage_outputs(content: bytes, spec: ModelSpec, mute_background: bool = False) -> bytes:
    model = parse(content)
    named = {v.name: v for node in model.graph for v in node.outputs if is_named(v)}
    expose(model.graph, named.values())
    if mute_background and PROBABILITIES in named:
        shares = named[PROBABILITIES]
        rewire(shares, lambda build: build("Mul", shares, background_muted(spec)))
        model.graph.sort()
    return serialise(model)
