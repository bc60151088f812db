"""The search: keep each move that is faster and within the budget, then confirm on other images."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from rcnn_deploy.benchmark.timing import interleave, speedup
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import load_image
from rcnn_deploy.core.progress import note, step
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD
from rcnn_deploy.evaluation.selection import ON_TRAINING_PHOTOS, Selection
from rcnn_deploy.exporting.exporter import lowered
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.photos import spread
from rcnn_deploy.exporting.proof.gate import LEAST_PHOTOS
from rcnn_deploy.exporting.proof.limits import LEAST_OBJECTS, shortfalls
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.tuning.judging import Judge, Verdict
from rcnn_deploy.tuning.moves import Move, ladders

CONFIRMING_SHARE = 0.4
MOST_IMAGES = 300  # On each side of the split.
CALIBRATION_PHOTOS = 16
TIMING_ROUNDS = 12
# A move must be this much faster to be worth any risk.
LEAST_GAIN = 1.02


@dataclass
class Trial:
    name: str
    info: ModelInfo
    verdict: Verdict
    speedup: float = 1.0  # Over the original.
    outcome: str = "kept"
    confirmation: Verdict | None = None

    def describe(self) -> str:
        return f"        {self.speedup:.2f}× as fast, AP {self.verdict.ap:.1f}: {self.outcome}"


class Search:
    """`seconds` bounds the search; confirming and writing the result come on top."""

    def __init__(
        self,
        network: MaskRCNN,
        original: ModelInfo,
        selection: Selection,
        budget: float,
        seconds: float,
        device: str,
    ) -> None:
        self._more_photos = "Give more labelled photos of its classes" + (
            f" that it didn't train on, {ON_TRAINING_PHOTOS}" if selection.left_out else "."
        )
        if len(selection.judged) < LEAST_PHOTOS:
            raise InputError(
                f"Tuning a model takes at least {LEAST_PHOTOS} images to judge it on, and there "
                f"are {len(selection.judged)}. {self._more_photos}"
            )
        self._deadline = time.monotonic() + seconds
        self.network, self.device = network, device
        # Training photos can't judge a model, but do show how crowded and small its objects get.
        self.data = selection.whole
        self.timed_out = False
        searched, confirming = selection.judged.with_likeness().split(CONFIRMING_SHARE, seed=0)
        self._calibration = spread(paths(searched), CALIBRATION_PHOTOS)
        self._timing_images = [load_image(p) for p in spread(paths(searched), TIMING_ROUNDS)]
        self._plain: tuple[MaskRCNN, ir.Model] | None = None

        step("Measuring the original")
        self._original = self._load(self.build(original))
        # Leave time for a dozen trials or so, however slow the model or large the data.
        (each,) = interleave({"": self._timed(self._original)}, 1, 1).values()
        count = min(max(int(seconds / 12 / each[0]), 2 * LEAST_PHOTOS), MOST_IMAGES)
        self.searching, self.confirming = (
            self._judge(_thinned(part, count), budget) for part in (searched, confirming)
        )
        self.trials = [Trial("original", original, self.searching.verdict(self.searching.original))]
        self._kept: list[tuple[Trial, ir.Model | None]] = [(self.trials[0], None)]
        self._fastest = self._original

    def run(self) -> None:
        note(self.trials[0].describe())
        longest_trial = 0.0
        for ladder in ladders(self.trials[0].info, self.data):
            for move in ladder:
                if move.applied_to(best := self._kept[-1][0].info) == best:
                    continue
                started = time.monotonic()
                if started + longest_trial > self._deadline:
                    self.timed_out = True
                    return
                trial = self._try(move)
                longest_trial = max(longest_trial, time.monotonic() - started)
                self.trials.append(trial)
                note(trial.describe())
                if trial.verdict.objection:
                    break

    def confirm(self) -> tuple[Trial, ir.Model | None, float]:
        """The fastest kept model that holds on unseen images, and the uncertainty of its loss.

        Each call gives a slower one. The last is the original, which has no graph here.
        """
        while True:
            trial, model = self._kept.pop()
            step(f"Confirming '{trial.name}' on {len(self.confirming.data)} images")
            if model is None:
                found = self.confirming.original
            else:
                predictor = self._load(model)
                found = _detect(predictor, self.confirming.data)
            trial.confirmation = self.confirming.verdict(found)
            if model is None or not trial.confirmation.objection:
                break
            trial.outcome = f"unconfirmed: {trial.confirmation.objection}"
        trial.outcome = "chosen"
        if model is not None:
            trial.speedup = self._speedup(self._original, predictor)
        return trial, model, self.confirming.uncertainty(found)

    def plain(self, info: ModelInfo) -> tuple[MaskRCNN, ir.Model]:
        if self._plain is None or self._plain[0].spec != info.spec:
            network = self.network.with_spec(info.spec)
            self._plain = network, convert(network)
        return self._plain

    def build(self, info: ModelInfo) -> ir.Model:
        plain = self.plain(info)[1]
        if info.precision == "fp32":
            return rewritten(plain, info)
        return lowered(plain, info, self._calibration)

    def _try(self, move: Move) -> Trial:
        step(f"Trying {move.name}")
        best = self._kept[-1][0]
        info = move.applied_to(best.info)
        model = self.build(info)
        predictor = self._load(model)
        verdict = self.searching.verdict(_detect(predictor, self.searching.data))
        if "precision" in move.changes and (lacking := shortfalls(verdict.agreement)):
            verdict = replace(verdict, objection=verdict.objection or lacking[0])
        gain = self._speedup(self._fastest, predictor)
        trial = Trial(move.name, info, verdict, best.speedup * gain)
        if verdict.objection or gain < LEAST_GAIN:
            trial.outcome = verdict.objection or "no faster"
        else:
            self._kept.append((trial, model))
            self._fastest = predictor
        return trial

    def _judge(self, data: Dataset, budget: float) -> Judge:
        threshold = self._original.spec.score_threshold
        found = _detect(self._original, data)
        objects = sum(int((each.confidence >= threshold).sum()) for each in found)
        if objects < LEAST_OBJECTS or not data.has_objects:
            raise InputError(
                f"The model finds {objects} objects in {len(data)} of these images, too few to "
                f"judge by. {self._more_photos}"
            )
        return Judge(data, found, threshold, budget)

    def _load(self, model: ir.Model) -> Predictor:
        predictor = Predictor(checked_bytes(model), self.device, capture_any_time=True)
        if predictor.session.replaying:  # Or a capture would be made in a timed round.
            predictor.warm_up([image.shape[:2] for image in self._timing_images])
        return predictor

    def _timed(self, predictor: Predictor) -> Callable[[int], object]:
        images = self._timing_images
        return lambda index: list(predictor(images[index % len(images)]).patches())

    def _speedup(self, slower: Predictor, faster: Predictor) -> float:
        calls = {"slower": self._timed(slower), "faster": self._timed(faster)}
        return speedup(*interleave(calls, TIMING_ROUNDS, warmup=1).values())


def paths(data: Dataset) -> list[Path]:
    return [sample.path for sample in data.samples]


def _thinned(data: Dataset, count: int) -> Dataset:
    return data if len(data) <= count else data.split(count / len(data), seed=0)[1]


def _detect(predictor: Predictor, data: Dataset) -> Sequence[Detections]:
    return [predictor(path, score_threshold=LOW_SCORE_THRESHOLD) for path in paths(data)]
