"""The objects that a model finds in the gate's photos, in the precision that it is judged in."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.graph.editing import parse, serialise
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD
from rcnn_deploy.exporting.passes.precision.rounding import LARGEST_FLOAT16, round_to_float16
from rcnn_deploy.exporting.photos import photo_batches
from rcnn_deploy.inference.runtime.engine import Engine
from rcnn_deploy.inference.runtime.session import Session

Run = Callable[[np.ndarray], Mapping[str, np.ndarray]]


def least_score(spec: ModelSpec) -> float:
    """Far enough under the model's threshold to see a score that has slipped across it."""
    return min(LOW_SCORE_THRESHOLD, spec.score_threshold / 2)


def detect_all(run: Run, spec: ModelSpec, batches: Iterable[np.ndarray]) -> list[Detections]:
    """The objects in the first image of each batch."""
    found = []
    for batch in batches:
        outputs = run(batch)
        for name in contract.output_names(spec):
            if not np.isfinite(outputs[name]).all():
                raise CheckFailedError(
                    f"The model gives infinity or NaN in its {name}. Export it in fp32, which "
                    "checks each stage."
                )
        found.append(Detections.from_outputs(outputs, 0, spec, (batch.shape[1], batch.shape[2])))
    return found


def detect_with_file(session: Session, spec: ModelSpec, photos: Sequence[Path]) -> list[Detections]:
    """On a CPU, an fp16 file is rounded as a GPU would round it."""
    if session.info.precision == "fp16" and not session.on_gpu:
        run = rounding_runner(session.content(), least_score(spec))
    else:
        run = partial(session.run, score_threshold=least_score(spec))
    return detect_all(run, spec, photo_batches(spec, photos, session.fixed_shape))


def rounding_runner(content: bytes, score_threshold: float) -> Run:
    """Runs an fp16 file on the CPU with every float16 tensor rounded. An overflow raises."""
    model = parse(content)
    sums = round_to_float16(model)
    # In the file's order, each tensor is summed and freed as soon as it is made.
    engine = Engine(optimise=False, frugal=True)
    rounded = engine.open(serialise(model))
    threshold = {contract.SCORE_THRESHOLD: np.array(score_threshold, np.float32)}

    def run(images: np.ndarray) -> Mapping[str, np.ndarray]:
        outputs = engine.run(rounded, {contract.IMAGES: images, **threshold})
        for total, node in sums.items():
            if not np.isfinite(outputs[total]):
                raise CheckFailedError(
                    f"The fp16 model overflows on one of the photos: {node} passes "
                    f"{LARGEST_FLOAT16:,.0f}. Export with more photos like these in --images, "
                    "so that this layer is kept in float32, or export in fp32."
                )
        return outputs

    return run
