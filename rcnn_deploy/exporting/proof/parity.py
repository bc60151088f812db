"""The proof that a float32 ONNX file computes what the Keras network does.

Each Keras stage is fed the file's own results from the stage before, so an error shows at the stage
that makes it and nowhere else. Then both run from the image, and their detections are matched.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from itertools import islice
from pathlib import Path

import numpy as np
import tensorflow as tf

from rcnn_deploy.core import contract
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.files.atomic import atomic_path, write_bytes
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.stages import CanvasSpec
from rcnn_deploy.evaluation.matching import match_detections
from rcnn_deploy.exporting.memory import release_memory, releasing_at_once
from rcnn_deploy.exporting.proof.parity_report import ParityReport
from rcnn_deploy.exporting.proof.probing import (
    PROBABILITIES,
    background_muted,
    with_stage_outputs,
)
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.model import MaskRCNN

Outputs = Mapping[str, np.ndarray]
_BATCHES_A_LOAD = 6
# From this many canvas pixels in a batch, saving memory is worth a slower run.
_LARGE_PIXELS = 500_000


def check_parity(
    network: MaskRCNN, content: bytes, batches: Callable[[], Iterable[np.ndarray]], device: str
) -> ParityReport:
    """Compare the ONNX file `content` with `network` on the images that `batches` yields."""
    report = ParityReport()
    waiting = iter(batches())
    while group := list(islice(waiting, _BATCHES_A_LOAD)):
        # The probe's extra outputs stop some fusions, so detections come from the file as it is.
        session = _open(content, device, network.spec, group)
        report.provider, outputs = session.provider, [_run(session, batch) for batch in group]
        del session
        with _probed(content, device, network.spec, group) as stages:
            for batch, tensors, found in zip(group, stages, outputs, strict=True):
                report.images += len(batch)
                _Comparison(network, batch, forced=False).run(report, tensors, found)

    if not report.objects and report.first_departure is None:
        report.forced = True
        batch = next(iter(batches()))
        with _probed(content, device, network.spec, [batch], forced=True) as (tensors,):
            _Comparison(network, batch, forced=True).run(report, tensors, tensors)
    return report


@contextmanager
def _probed(
    content: bytes, device: str, spec: ModelSpec, group: list[np.ndarray], forced: bool = False
) -> Iterator[list[Outputs]]:
    """Each batch's stage tensors, on disk: they, the probe and Keras may each take a gigabyte."""
    with tempfile.TemporaryDirectory(prefix="rcnn-deploy-") as folder, ExitStack() as files:
        model = Path(folder, "probe.onnx")
        write_bytes(model, with_stage_outputs(content, spec, mute_background=forced))
        release_memory()
        session, stages = _open(model, device, spec, group), []
        for index, batch in enumerate(group):
            path = Path(folder, f"{index}.npz")
            with atomic_path(path) as partial:
                np.savez(
                    partial, allow_pickle=False, **_run(session, batch, 0.0 if forced else None)
                )
            stages.append(files.enter_context(np.load(path)))
        del session
        release_memory()
        yield stages


def _is_large(spec: CanvasSpec, batch: np.ndarray) -> bool:
    return len(batch) * math.prod(place(spec, *batch.shape[1:3]).canvas) > _LARGE_PIXELS


def _memory_for(spec: CanvasSpec, batch: np.ndarray) -> AbstractContextManager[None]:
    return releasing_at_once() if _is_large(spec, batch) else nullcontext()


def _open(model: Path | bytes, device: str, spec: ModelSpec, group: list[np.ndarray]) -> Session:
    frugal = any(_is_large(spec, batch) for batch in group)
    return Session(model, device, frugal=frugal)


def _run(session: Session, batch: np.ndarray, threshold: float | None = None) -> Outputs:
    with _memory_for(session.info.spec, batch):
        return session.run(batch, threshold)


class _Comparison:
    def __init__(self, network: MaskRCNN, images: np.ndarray, forced: bool) -> None:
        self.network, self.spec, self.images, self.forced = network, network.spec, images, forced

    def run(self, report: ParityReport, stages: Outputs, outputs: Outputs) -> None:
        self._compare_stages(report, stages)
        ends = self._compare_ends(self._keras(lambda _, value: value), outputs)
        if ends.first_departure and not report.first_departure:
            # Of two scores a rounding apart, either may win. The file's choices have passed their
            # own checks, so let Keras follow those, and compute every number itself.
            report.near_ties += 1
            followed = self._keras(
                lambda name, own: tf.constant(stages[name]) if name.endswith("/choices") else own
            )
            ends = self._compare_ends(followed, outputs)
        report.objects += ends.objects
        for name, error in ends.errors.items():
            report.record(name, error)

    def _keras(self, hook: Callable[[str, tf.Tensor], tf.Tensor]) -> Outputs:
        def muting(name: str, value: tf.Tensor) -> tf.Tensor:
            value = hook(name, value)
            muted = self.forced and name == PROBABILITIES
            return value * background_muted(self.spec) if muted else value

        threshold = tf.constant(0.0 if self.forced else self.spec.score_threshold)
        # A GPU would multiply in TF32.
        with tf.device("/cpu:0"), _memory_for(self.spec, self.images):
            found = self.network.detect(tf.constant(self.images), threshold, muting)
        return {name: value.numpy() for name, value in found.items()}

    def _compare_stages(self, report: ParityReport, stages: Outputs) -> None:
        misfits: list[str] = []

        def hook(name: str, own: tf.Tensor) -> tf.Tensor:
            stage, _, tensor = name.partition("/")
            if stage == "pyramid" and int(tensor[1:]) < self.spec.roi_first_level:
                return own  # Only the RPN reads this level, so the file has no such copy.
            theirs = stages.get(name, np.zeros(0))
            if stage in ("mask_align", "mask_head"):
                theirs = theirs[: len(own)]  # A GPU's file rounds the count up.
            report.compare(stage if stage == "pyramid" else name, own.numpy(), theirs)
            if own.shape != theirs.shape:
                misfits.append(name)
            return own if misfits else tf.constant(theirs)

        self._keras(hook)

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
