"""The proof that a float32 ONNX file computes what the Keras network does.

Each Keras stage is fed the file's own results from the stage before, so an error shows at the stage
that makes it and nowhere else. Then both run from the image, and their detections are matched.

The trunk is most of Keras's work, so both comparisons share one run of it from the image. Its
stages' errors then add up. Only if that fails is each of them fed the file's results too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from itertools import islice

import numpy as np
import tensorflow as tf

from rcnn_deploy.core import contract
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.evaluation.matching import match_detections
from rcnn_deploy.exporting.memory import release_memory
from rcnn_deploy.exporting.proof.parity_report import ParityReport
from rcnn_deploy.exporting.proof.probing import (
    PROBABILITIES,
    background_muted,
    with_stage_outputs,
)
from rcnn_deploy.exporting.proof.trunks import CPU, run_trunk
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.model import MaskRCNN, Trunk

Outputs = Mapping[str, np.ndarray]
# The file and its probe may each need a gigabyte to run, so one is closed before the other runs.
_BATCHES_A_LOAD = 16


def check_parity(
    network: MaskRCNN,
    content: bytes,
    batches: Callable[[], Iterable[np.ndarray]],
    device: str,
    trunks: list[Trunk] | None = None,
) -> ParityReport:
    """Compare the ONNX file `content` with `network` on the images that `batches` yields.

    trunks: of the first batches, where they have been run. Each is removed as it is used.
    """
    report, spec = ParityReport(), network.spec
    waiting = iter(batches())
    while group := list(islice(waiting, _BATCHES_A_LOAD)):
        # The probe's extra outputs stop some fusions, so detections come from the file as it is.
        session = Session(content, device)
        probe = Session(with_stage_outputs(content, spec), device)
        release_memory()  # Loading takes twice what a session keeps.
        report.provider = session.provider
        # Copies, as an output keeps all of the session's memory from being freed.
        outputs = [deepcopy(session.run(batch)) for batch in group]
        del session
        for batch, found in zip(group, outputs, strict=True):
            report.images += len(batch)
            trunk = trunks.pop(0) if trunks else run_trunk(network, batch)
            _Comparison(network, batch, trunk, forced=False).run(report, probe.run(batch), found)
            del trunk
        del probe

    if not report.objects and report.first_departure is None:
        report.forced = True
        batch = next(iter(batches()))
        probe = Session(with_stage_outputs(content, spec, mute_background=True), device)
        tensors, trunk = probe.run(batch, 0.0), run_trunk(network, batch)
        _Comparison(network, batch, trunk, forced=True).run(report, tensors, tensors)
    return report


class _Comparison:
    def __init__(self, network: MaskRCNN, images: np.ndarray, trunk: Trunk, forced: bool) -> None:
        self.network, self.spec, self.images = network, network.spec, images
        self.trunk, self.forced = trunk, forced

    def run(self, report: ParityReport, stages: Outputs, outputs: Outputs) -> None:
        by_stage = self._compare_stages(stages, self.trunk)
        if by_stage.first_departure:
            by_stage = self._compare_stages(stages, None)
        report.include(by_stage)
        ends = self._compare_ends(self._keras(lambda _, value: value, self.trunk), outputs)
        if ends.first_departure and not report.first_departure:
            # Of two scores a rounding apart, either may win. The file's choices have passed their
            # own checks, so let Keras follow those, and compute every number itself.
            report.near_ties += 1
            followed = self._keras(
                lambda name, own: tf.constant(stages[name]) if name.endswith("/choices") else own,
                self.trunk,
            )
            ends = self._compare_ends(followed, outputs)
        report.include(ends)

    def _keras(self, hook: Callable[[str, tf.Tensor], tf.Tensor], trunk: Trunk | None) -> Outputs:
        def muting(name: str, value: tf.Tensor) -> tf.Tensor:
            value = hook(name, value)
            muted = self.forced and name == PROBABILITIES
            return value * background_muted(self.spec) if muted else value

        threshold = tf.constant(0.0 if self.forced else self.spec.score_threshold)
        with tf.device(CPU):
            found = self.network.detect(tf.constant(self.images), threshold, muting, trunk)
        return {name: value.numpy() for name, value in found.items()}

    def _compare_stages(self, stages: Outputs, trunk: Trunk | None) -> ParityReport:
        report = ParityReport()
        misfits: list[str] = []

        def hook(name: str, own: tf.Tensor) -> tf.Tensor:
            stage, _, tensor = name.partition("/")
            if stage == "pyramid" and int(tensor[1:]) < self.spec.roi_first_level:
                return own  # Only the RPN reads this level, so the file has no such copy.
            theirs = stages.get(name, np.zeros(0))
            if stage == "mask_align" or tensor == "masks":
                theirs = theirs[: len(own)]  # A GPU's file rounds the count up.
            # The pyramid's levels share a check, and so do a cascade's numbered heads.
            check_name = stage if stage == "pyramid" else name.rstrip("0123456789")
            report.compare(check_name, np.asarray(memoryview(own)), theirs)  # With no copy.
            if own.shape != theirs.shape:
                misfits.append(name)
            return own if misfits else tf.constant(theirs)

        self._keras(hook, trunk)
        return report

    def _compare_ends(self, keras: Outputs, onnx: Outputs) -> ParityReport:
        report = ParityReport()
        size = (self.images.shape[1], self.images.shape[2])
        # Boxes are held to a hundredth of a canvas pixel, which a large photo magnifies.
        magnified = max(1.0, max(size) / max(place(self.spec, *size).resized))
        for index in range(len(self.images)):
            ours, theirs = (_all_boxes(self.spec, each, index, size) for each in (keras, onnx))
            pairs = np.array(match_detections(ours, theirs, 0.0), int).reshape(-1, 2)
            report.objects += len(pairs)
            report.record("unmatched", len(ours) + len(theirs) - 2 * len(pairs))
            for name in {contract.BOXES, contract.SCORES, contract.MASKS} & keras.keys():
                scale = magnified if name == contract.BOXES else 1.0
                if name not in onnx or onnx[name][index][len(theirs) :].any():
                    report.record(name, math.inf)
                    continue
                matched = keras[name][index][pairs[:, 0]], onnx[name][index][pairs[:, 1]]
                report.compare(name, matched[0] / scale, matched[1] / scale)
        return report


def _all_boxes(spec: ModelSpec, outputs: Outputs, index: int, size: tuple[int, int]) -> Detections:
    """Row for row as the outputs have them, even boxes that pasting would drop as empty."""
    plain = spec.model_copy(update={"masks": False, "mask_paste": "continuous"})
    return Detections.from_outputs(outputs, index, plain, size)
