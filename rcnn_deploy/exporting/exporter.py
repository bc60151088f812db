"""`export` from end to end: convert, rewrite, prove, and only then write."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx_ir as ir

from rcnn_deploy.core.canvas import shared_sides
from rcnn_deploy.core.contract import BatchShape, ModelInfo
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.progress import step, warn
from rcnn_deploy.evaluation.agreement import agreement
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.memory import reusing_memory
from rcnn_deploy.exporting.passes.precision.calibration import calibrate
from rcnn_deploy.exporting.photos import parity_batches, photo_batches, spread
from rcnn_deploy.exporting.proof.detecting import detect_with_file
from rcnn_deploy.exporting.proof.gate import Proof, split_photos
from rcnn_deploy.exporting.proof.parity import check_parity
from rcnn_deploy.exporting.proof.pasting import check_pasting
from rcnn_deploy.exporting.proof.trunks import running_ahead
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.model import MaskRCNN, Trunk

PARITY_PHOTOS = 4


@dataclass(frozen=True)
class Export:
    """`info` says what to make. `device` is where the checks run."""

    network: MaskRCNN
    info: ModelInfo
    photos: Sequence[Path] = ()
    fixed_shape: BatchShape | None = None
    device: str = "cpu"
    proof: Proof = field(default_factory=Proof)

    @reusing_memory()
    def write(self, path: Path) -> None:
        step("Converting")
        with running_ahead(self.network, self._parity_batches()) as trunks:
            plain = convert(self.network, self.fixed_shape)
            content = self.float32(plain)
        if self.info.precision == "fp32":
            del plain  # A copy of every weight, which the proof has no use for.
            gc.collect()
            self.prove(content, trunks)
        else:
            self.prove(content, trunks)
            content = self._on_shared_canvases(content) or self._lower(plain, self.info, content)
        if self.info.paste:
            step("Checking the instance map")
            pasting = check_pasting(content, self.info.spec, self._parity_batches, self.device)
            self.proof.require_pasting(pasting, "Nothing was written.")
        write_bytes(path, content)

    def _on_shared_canvases(self, float32: bytes) -> bytes | None:
        """An fp16 file whose photos share a few canvases, and so a GPU's captures, if it passes."""
        spec = self.info.spec.replace(shared_canvases=True)
        is_pointless = self.fixed_shape or spec == self.info.spec or not shared_sides(spec)
        if self.info.precision != "fp16" or is_pointless:
            return None
        step("Converting with shared canvases")
        plain = convert(self.network.with_spec(spec))
        try:
            return self._lower(plain, self.info.model_copy(update={"spec": spec}), float32)
        except CheckFailedError:
            warn(
                "With shared canvases this model agrees too little with float32, so each photo "
                "keeps its own. On a GPU, photos of rare sizes will not be replayed."
            )
            return None

    def _lower(self, plain: ir.Model, info: ModelInfo, float32: bytes) -> bytes:
        calibration, held_out = split_photos(self.photos, info.precision)
        step(f"Calibrating on {len(calibration)} photos")
        return self.gated(lowered(plain, info, calibration, self.fixed_shape), float32, held_out)

    def float32(self, plain: ir.Model) -> bytes:
        return checked_bytes(rewritten(plain, self.info.model_copy(update={"precision": "fp32"})))

    def _parity_batches(self) -> Iterator[np.ndarray]:
        return parity_batches(self.info.spec, spread(self.photos, PARITY_PHOTOS), self.fixed_shape)

    def prove(self, content: bytes, trunks: list[Trunk] | None = None) -> bytes:
        step("Checking against Keras")
        report = check_parity(self.network, content, self._parity_batches, self.device, trunks)
        self.proof.require_parity(report, "Nothing was written.")
        return content

    def gated(self, model: ir.Model, float32: bytes, held_out: Sequence[Path]) -> bytes:
        """The lower-precision `model` with its agreement written in, if that is good enough."""
        step(f"Comparing with float32 on {len(held_out)} other photos")
        # The lowered file describes itself, as its canvas may differ from the float32 one's.
        info = ModelInfo.from_metadata(model.metadata_props, "The model")
        reference, candidate = (
            detect_with_file(Session(content, self.device), self.info.spec, held_out)
            for content in (float32, checked_bytes(model))
        )
        found = agreement(reference, candidate, info.spec.score_threshold)
        advice = "Nothing was written. Give more varied photos with --images, or export in fp32."
        self.proof.require_agreement(found, len(held_out), info, advice)
        figures = found.figures() | {"photos": len(held_out)}
        info = info.model_copy(update={"agreement": figures, "notes": self.info.notes})
        return checked_bytes(labelled(model, info))


def lowered(
    plain: ir.Model, info: ModelInfo, photos: Sequence[Path], fixed_shape: BatchShape | None = None
) -> ir.Model:
    """`plain` in `info`'s precision, calibrated on `photos` and not yet judged."""
    batches = photo_batches(info.spec, photos, fixed_shape)
    gc.collect()  # Earlier graphs are cycles, each with a copy of every weight.
    statistics = calibrate(labelled(plain, info), batches, len(photos), LOW_SCORE_THRESHOLD)
    return rewritten(plain, info, statistics)
