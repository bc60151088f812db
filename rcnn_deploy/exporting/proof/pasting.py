"""The proof that a `--paste` file's instance map is the one that `Predictor` gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.exporting.proof.parity_report import PastingReport
from rcnn_deploy.exporting.proof.probing import with_stage_outputs
from rcnn_deploy.inference.runtime.session import Session


def check_pasting(
    content: bytes, spec: ModelSpec, batches: Callable[[], Iterable[np.ndarray]], device: str
) -> PastingReport:
    """With no score threshold, which gives the most overlaps. If need be, objects are forced."""
    report = _compare(Session(content, device), batches())
    if report.objects or report.wrong_pixels:
        return report
    forced = with_stage_outputs(content, spec, mute_background=True)
    return _compare(Session(forced, device), batches())


def _compare(session: Session, batches: Iterable[np.ndarray]) -> PastingReport:
    report, spec = PastingReport(), session.info.spec
    for batch in batches:
        outputs, size = session.run(batch, 0.0, paste=True), (batch.shape[1], batch.shape[2])
        for index, instances in enumerate(outputs[contract.INSTANCES]):
            found = Detections.from_outputs(outputs, index, spec, size)
            wrong = instances != found.instance_map()
            # A number is a row of the other outputs, so it means nothing if those rows are wrong.
            wrong |= outputs[contract.NUM_DETECTIONS][index] != len(found)
            report.images += 1
            report.objects += len(found)
            report.wrong_pixels += int(wrong.sum())
    return report
