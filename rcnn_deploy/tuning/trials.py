"""Trials: building each candidate, judging it beside the original, and timing it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import onnx_ir as ir

from rcnn_deploy.benchmark.timing import interleave, speedup
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.core.progress import step
from rcnn_deploy.data.dataset import Dataset, Sample, open_sample
from rcnn_deploy.evaluation.agreement import agreement
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD
from rcnn_deploy.exporting.exporter import lowered
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.photos import spread
from rcnn_deploy.exporting.proof.gate import LEAST_PHOTOS
from rcnn_deploy.exporting.proof.limits import LEAST_OBJECTS, shortfalls
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.predictor import Predictor
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.tuning.judging import Judge, Verdict
from rcnn_deploy.tuning.photos import MOST_JUDGED, Photos, thinned
from rcnn_deploy.tuning.proxy import measure_unsteadiness, self_labelled

CALIBRATION_PHOTOS = 12
USUAL_THRESHOLD = 0.5
LEAST_ROUNDS, MOST_ROUNDS, TIMING_SECONDS = 5, 12, 3.0
# One pass of the original over the search's photos may take this share of the time.
PASS_SHARE = 1 / 20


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


@dataclass
class Candidate:
    """A trial, with all that it takes to go on from there."""

    trial: Trial
    network: MaskRCNN
    model: ir.Model
    found: Sequence[Detections] = field(repr=False)  # on the search's photos


class Trials:
    """Measures the original as it is made. `seconds` is the time that the whole search has."""

    def __init__(
        self,
        network: MaskRCNN,
        info: ModelInfo,
        photos: Photos,
        budget: float,
        seconds: float,
        device: str,
    ) -> None:
        self.photos, self.device, self.threshold = photos, device, info.spec.score_threshold
        if self.threshold <= LOW_SCORE_THRESHOLD:  # It is meant for AP, and lets mere guesses in.
            self.threshold = USUAL_THRESHOLD
        searched = [sample.path for sample in photos.searching.samples]
        self._calibration = spread(searched, CALIBRATION_PHOTOS)
        self._open = partial(open_sample, rendering=Rendering.of(info.spec))
        timed = thinned(photos.searching, MOST_ROUNDS).samples
        self._timing_images = [self._open(sample).loaded() for sample in timed]

        step("Measuring the original")
        model = self.build(network, info)
        self._original = self._load(model)
        self._loaded = {id(model): self._original}  # The last two, which may be timed again.
        self.seconds_a_photo = interleave({"": self._timed(self._original)}, 1, 1)[""][0]
        count = int(PASS_SHARE * seconds / self.seconds_a_photo)
        count = min(max(count, 2 * LEAST_PHOTOS), MOST_JUDGED)
        parts = [thinned(part, count) for part in (photos.searching, photos.confirming)]
        self.searching, self.confirming = self._judges(parts, budget)
        found = self.searching.original
        first = Trial("original", info, self.searching.verdict(found))
        self.original = Candidate(first, network, model, found)

    def original_objects(self, sample: Sample) -> Detections:
        return self._original.batch([self._open(sample)], LOW_SCORE_THRESHOLD)[0]

    def run(self, name: str, network: MaskRCNN, info: ModelInfo, best: Candidate) -> Candidate:
        """Judge and time `network` as `info` describes it. `best` is the fastest kept so far."""
        model = self.build(network, info)
        predictor = self._load(model)
        found = self._detect(predictor, self.searching.data)
        verdict = self.searching.verdict(found)
        # `export`'s gate would refuse it in the end.
        is_lowered = info.precision != best.trial.info.precision
        own_threshold = info.spec.score_threshold
        if is_lowered and (lacking := shortfalls(agreement(best.found, found, own_threshold))):
            verdict = replace(verdict, objection=verdict.objection or lacking[0])
        rival = self._loaded.get(id(best.model)) or self._load(best.model)
        self._loaded = {id(best.model): rival, id(model): predictor}
        gain = self._speedup(rival, predictor)
        return Candidate(
            Trial(name, info, verdict, best.trial.speedup * gain), network, model, found
        )

    def confirm(self, candidate: Candidate) -> float:
        """Judge it on the photos that the search didn't see. Returns its loss's uncertainty."""
        trial, found = candidate.trial, self.confirming.original
        step(f"Confirming '{trial.name}' on {len(self.confirming.data)} images")
        if candidate is not self.original:
            predictor = self._load(candidate.model)
            found = self._detect(predictor, self.confirming.data)
        trial.confirmation = self.confirming.verdict(found)
        if candidate is not self.original and not trial.confirmation.objection:
            trial.speedup = self._speedup(self._original, predictor)
        return self.confirming.uncertainty(found)

    def build(self, network: MaskRCNN, info: ModelInfo) -> ir.Model:
        plain = convert(network.with_spec(info.spec))
        if info.precision == "fp32":
            return rewritten(plain, info)
        return lowered(plain, info, self._calibration)

    def _judges(self, parts: Sequence[Dataset], budget: float) -> list[Judge]:
        found = [self._detect(self._original, part) for part in parts]
        for part, objects in zip(parts, found, strict=True):
            count = sum(int((each.confidence >= self.threshold).sum()) for each in objects)
            if count < LEAST_OBJECTS:
                raise InputError(
                    f"The model finds {count} objects in {len(part)} of these photos, too few to "
                    "judge by. Give more photos that show its classes."
                )
            if self.photos.is_labelled and not part.has_objects:
                raise InputError(
                    f"{len(part)} of these photos have no labelled object to judge by. Label more "
                    "of them, or give a folder of photos without any labels."
                )
        unsteadiness = None
        if not self.photos.is_labelled:
            parts = list(map(partial(self_labelled, threshold=self.threshold), parts, found))
            unsteadiness = measure_unsteadiness(parts[0], self.original_objects)
        return [
            Judge(part, objects, self.threshold, budget, unsteadiness)
            for part, objects in zip(parts, found, strict=True)
        ]

    def _load(self, model: ir.Model) -> Predictor:
        predictor = Predictor(checked_bytes(model), self.device, capture_any_time=True)
        if predictor.session.replaying:  # Or a capture would be made in a timed round.
            predictor.warm_up([image.shape[:2] for image in self._timing_images])
        return predictor

    def _timed(self, predictor: Predictor) -> Callable[[int], object]:
        images = self._timing_images
        return lambda index: list(predictor.batch([images[index % len(images)]])[0].patches())

    def _speedup(self, slower: Predictor, faster: Predictor) -> float:
        calls = {"slower": self._timed(slower), "faster": self._timed(faster)}
        first = interleave(calls, 1, warmup=0)["slower"][0]
        rounds = min(max(int(TIMING_SECONDS / first), LEAST_ROUNDS), MOST_ROUNDS)
        return speedup(*interleave(calls, rounds, warmup=0).values())

    def _detect(self, predictor: Predictor, data: Dataset) -> list[Detections]:
        views = map(self._open, data.samples)
        return [predictor.batch([view], LOW_SCORE_THRESHOLD)[0].encoded() for view in views]
