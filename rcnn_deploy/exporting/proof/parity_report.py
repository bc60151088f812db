"""The rows of the parity table, and how each difference is measured."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.reports import Block, Report, Table

# Values are compared so many at a time, which keeps the differences in the processor's cache.
_RUN = 1 << 16


def _largest(keras: np.ndarray, onnx: np.ndarray) -> float:
    ours, theirs = keras.reshape(-1), onnx.reshape(-1)
    runs = (slice(start, start + _RUN) for start in range(0, len(ours), _RUN))
    return float(np.max([np.abs(ours[run] - theirs[run]).max() for run in runs], initial=0))


def _relative(keras: np.ndarray, onnx: np.ndarray) -> float:
    return _largest(keras, onnx) / max(float(keras.max()), -float(keras.min()), 1e-30)


def _share_different(keras: np.ndarray, onnx: np.ndarray) -> float:
    return float(np.mean(~np.isclose(keras, onnx, rtol=0, atol=1e-3)))


def _share_not_chosen(keras: np.ndarray, onnx: np.ndarray) -> float:
    """Choices are [batch, K] indices, padded with -1."""
    pairs = [(set(a) - {-1}, set(b) - {-1}) for a, b in zip(keras, onnx, strict=True)]
    return max(len(a ^ b) / max(len(a) + len(b), 1) for a, b in pairs)


class Check(NamedTuple):
    stage: str
    quantity: str
    tolerance: float
    measure: Callable[[np.ndarray, np.ndarray], float] = _largest


END_TO_END = "end to end"
# By the tensor's name in the network, in the order of the table.
CHECKS = {
    "preprocess/canvas": Check("preprocess", "share of pixels", 1e-3, _share_different),
    "pyramid": Check("pyramid", "features, relative", 1e-4, _relative),
    "rpn/objectness": Check("RPN", "scores", 1e-4),
    "rpn/logits": Check("RPN", "logits, relative", 1e-4, _relative),
    "rpn/deltas": Check("RPN", "deltas, relative", 1e-4, _relative),
    "proposals/choices": Check("proposals", "share not chosen by both", 0.01, _share_not_chosen),
    "proposals/boxes": Check("proposals", "boxes, px", 0.01),
    "box_align/pooled": Check("ROIAlign", "box features, relative", 1e-4, _relative),
    "box_head/logits": Check("box head", "logits, relative", 1e-4, _relative),
    "box_head/boxes": Check("box head", "boxes for the next head, px", 0.01),
    "box_head/probabilities": Check("box head", "probabilities", 1e-4),
    "box_head/deltas": Check("box head", "deltas, relative", 1e-4, _relative),
    "selection/choices": Check("selection", "share not chosen by both", 0.01, _share_not_chosen),
    "selection/boxes": Check("selection", "boxes, px", 0.01),
    "mask_align/pooled": Check("mask ROIAlign", "features, relative", 1e-4, _relative),
    "mask_head/masks": Check("mask head", "probabilities", 1e-3),
    "outlines/boxes": Check("outlines", "boxes, px", 0.01),
    "outlines/scores": Check("outlines", "scores", 1e-4),
    "outlines/choices": Check("outlines", "share not chosen by both", 0.01, _share_not_chosen),
    "outlines/masks": Check("outlines", "mask probabilities", 1e-3),
    "unmatched": Check(END_TO_END, "objects without a match", 0),
    contract.BOXES: Check(END_TO_END, "boxes, px", 0.01),
    contract.SCORES: Check(END_TO_END, "scores", 1e-4),
    contract.MASKS: Check(END_TO_END, "mask probabilities", 1e-3),
}


@dataclass(repr=False)
class ParityReport(Report):
    """The worst error of each check over all images."""

    provider: str = ""
    errors: dict[str, float] = field(default_factory=dict)
    images: int = 0
    objects: int = 0
    # Whether the objects were forced out by muting the background, as no image had any.
    forced: bool = False
    # Batches on which rounding tipped a choice, and which were compared on the file's choices.
    near_ties: int = 0

    def record(self, name: str, error: float) -> None:
        self.errors[name] = max(self.errors.get(name, 0), math.inf if math.isnan(error) else error)

    def include(self, other: Self) -> None:
        self.objects += other.objects
        for name, error in other.errors.items():
            self.record(name, error)

    def compare(self, name: str, keras: np.ndarray, onnx: np.ndarray) -> None:
        self.record(
            name, CHECKS[name].measure(keras, onnx) if keras.shape == onnx.shape else math.inf
        )

    def rows(self) -> list[tuple[Check, float]]:
        return [(check, self.errors[name]) for name, check in CHECKS.items() if name in self.errors]

    @property
    def first_departure(self) -> str | None:
        return next((check.stage for check, error in self.rows() if error > check.tolerance), None)

    @property
    def passed(self) -> bool:
        return self.first_departure is None and self.objects > 0

    def require_passed(self, consequence: str) -> None:
        if self.first_departure:
            raise CheckFailedError(
                f"The graph departs from Keras, first at: {self.first_departure}. {consequence}"
            )
        if not self.passed:
            raise CheckFailedError(
                "Neither Keras nor the ONNX graph gave any object to compare, even with the "
                f"background muted. {consequence}"
            )

    def blocks(self) -> Iterator[Block]:
        rows = [
            (stage, quantity, f"{error:.2g}", f"{limit:g}", "ok" if error <= limit else "FAILS")
            for (stage, quantity, limit, _), error in self.rows()
        ]
        columns = ("Stage", "Compared", "Error", "Limit", "")
        yield Table(f"ONNX on {self.provider} against Keras", columns, rows)
        yield f"{self.objects} objects were matched in {self.images} images."
        if self.forced:
            yield "No image had an object, so these were forced by muting the background class."
        if self.near_ties:
            yield f"Rounding tipped a near tie in {self.near_ties} batches; Keras followed suit."

    def to_json(self) -> dict[str, Any]:
        checks = [
            {
                "stage": check.stage,
                "quantity": check.quantity,
                "error": error if math.isfinite(error) else None,
                "tolerance": check.tolerance,
            }
            for check, error in self.rows()
        ]
        counts = {key: value for key, value in vars(self).items() if key != "errors"}
        verdict = {"passed": self.passed, "first_departure": self.first_departure}
        return verdict | counts | {"checks": checks}


@dataclass(repr=False)
class PastingReport(Report):
    """How a `--paste` file's instance maps compare with `Predictor`'s."""

    images: int = 0
    objects: int = 0
    wrong_pixels: int = 0

    def blocks(self) -> Iterator[Block]:
        verdict = f"differs in {self.wrong_pixels:,} pixels" if self.wrong_pixels else "is exact"
        yield f"The instance map of {self.objects} objects in {self.images} images {verdict}."
