"""The search: keep each change that is faster and within the budget, then confirm the fastest."""

import shlex
import time
from collections import Counter
from collections.abc import Set
from dataclasses import replace

from rcnn_deploy.core.contract import ModelInfo, Precision
from rcnn_deploy.core.errors import listing
from rcnn_deploy.core.progress import note, step, warn
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.exporting.proof.gate import LEAST_PHOTOS
from rcnn_deploy.exporting.proof.limits import LEAST_OBJECTS
from rcnn_deploy.inference.runtime.devices import choose_device
from rcnn_deploy.inference.runtime.engine import Engine
from rcnn_deploy.narrowing.costs import Rates
from rcnn_deploy.narrowing.narrower import Narrower
from rcnn_deploy.narrowing.recovery import Recovery
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.tuning.moves import ladders
from rcnn_deploy.tuning.photos import thinned
from rcnn_deploy.tuning.proxy import self_labelled
from rcnn_deploy.tuning.trials import Candidate, Trials

# A change must be this much faster to be worth any risk.
LEAST_GAIN, LEAST_GAIN_OVER_NARROWING = 1.02, 1.05
# The original may take this share of the time to find the objects in the photos that it teaches by.
LABELLING_SHARE = 0.08
# The first cut takes only what is nearly free, and makes all later trials quicker.
FIRST_TIME_SHARE, FIRST_LOSS, FIRST_SECONDS = 0.35, 0.02, 60
# A narrowed network's time falls as about this power of its loss rises.
TIME_POWER = 0.55
# A change of settings must beat narrowing by a lower power, since recovery makes up for part of it.
RIVAL_POWER = 0.3
# Each later cut aims at this much of the budget before recovery, and leaves so much of the time.
AIM, DEEPEST_CUT, SHALLOWEST_CUT = 1.1, 0.6, 0.85
# Chance alone moves a loss by about this share of the budget.
NOISE = 0.25
# A recovery gets this share of the time that is left, or all of it if another round won't fit.
RECOVERY_SHARE, LEAST_RECOVERY = 0.35, 20.0
MOST_FAILED_CUTS = 2


class Search:
    """It ends by `deadline`, in `time.monotonic`'s terms. Confirming comes on top."""

    def __init__(self, trials: Trials, deadline: float, precision: Precision) -> None:
        self.trials, self.precision, self._deadline = trials, precision, deadline
        self.kept = [trials.original]
        self.tried = [trials.original.trial]
        self.timed_out = False
        self.not_narrowed: str | None = None  # Why, if narrowing was wanted.
        # The photos that show how crowded and how small the objects get.
        self.data = trials.photos.whole if trials.photos.is_labelled else trials.searching.data
        self._trial_seconds = 0.0
        self._measured_rates: dict[Precision, Rates] = {}

    def run(self, held: Set[str], narrowing: bool) -> None:
        """held: the keys of the spec that must stay as they are."""
        note(self.tried[0].describe())
        narrower = self._narrower() if narrowing else None
        if narrower:
            step("Narrowing")
            if network := narrower.narrowed(
                self.kept[-1].network, self._rates(self.precision), FIRST_TIME_SHARE, FIRST_LOSS
            ):
                self._try_network(network, "")
        for ladder in ladders(self.tried[0].info, self.data, self.precision, held):
            for move in ladder:
                best = self.kept[-1]
                info = move.applied_to(best.trial.info)
                if info == best.trial.info:
                    continue
                if not self._has_time_for(self._trial_seconds):
                    self.timed_out = True
                    return
                has_rival = narrower is not None and "precision" not in move.changes
                if not self._try(move.name, best.network, info, has_rival):
                    break
        if narrower:
            self._narrow_further(narrower)

    def confirm(self) -> tuple[Candidate, float]:
        """The fastest kept model that holds on unseen images, and the uncertainty of its loss.

        Each call gives a slower one, and the last is the original.
        """
        while True:
            candidate = self.kept.pop()
            trial, uncertainty = candidate.trial, self.trials.confirm(candidate)
            objection = trial.confirmation and trial.confirmation.objection
            if not (objection and self.kept):
                trial.outcome = "chosen"
                return candidate, uncertainty
            trial.outcome = f"unconfirmed: {objection}"

    def _narrower(self) -> Narrower | None:
        """None, with a warning, if narrowing on these photos could lose a class."""
        trials, photos = self.trials, self.trials.photos.learning
        if photos is None:
            self._without_narrowing(
                f"that takes {2 * LEAST_PHOTOS} different photos. Give more; they need no labels."
            )
            return None
        if not self._has_time_for(FIRST_SECONDS):
            self._without_narrowing("the time limit was too short. Raise --time-limit.")
            return None
        step("Finding the objects to narrow it for")
        count = int(LABELLING_SHARE * self._seconds_left / trials.seconds_a_photo)
        photos, spec = thinned(photos, max(count, 2 * LEAST_PHOTOS)), self.tried[0].info.spec
        found = map(trials.original_objects, photos.samples)
        boxes = [replace(objects, instance_masks=None) for objects in found]
        photos = self_labelled(photos, boxes, trials.threshold)
        if not trials.photos.is_labelled:
            self.data = replace(photos, samples=photos.samples + self.data.samples)
        counts = _class_counts(photos)
        shown = [name for name in spec.class_names if counts[name] >= LEAST_OBJECTS]
        if rare := [name for name in spec.class_names if name not in shown]:
            names = f" {shlex.quote(','.join(shown))}" if len(shown) <= 10 else ""
            keeping = f", or leave them out with --keep{names}" if shown else ""
            self._without_narrowing(
                f"it could lose {listing(rare, 10)}: the model finds under {LEAST_OBJECTS} of each "
                f"in the {len(photos)} photos that it would learn from. "
                f"Add photos of them{keeping}."
            )
            return None
        return Narrower(trials.original.network, photos)

    def _without_narrowing(self, reason: str) -> None:
        self.not_narrowed = f"The network was not narrowed, since {reason}"
        warn(self.not_narrowed)

    def _narrow_further(self, narrower: Narrower) -> None:
        """Cut and recover, in rounds. A failed cut gets more recovery, and then is halved."""
        round_seconds, failures = 3 * self._trial_seconds, 0
        while failures < MOST_FAILED_CUTS and self._has_time_for(round_seconds + LEAST_RECOVERY):
            started, best = time.monotonic(), self.kept[-1]
            share = min(max((self._spent(best) / AIM) ** TIME_POWER, DEEPEST_CUT), SHALLOWEST_CUT)
            step("Narrowing further")
            info = best.trial.info
            network = best.network.with_spec(info.spec)
            narrow = narrower.narrowed(
                network, self._rates(info.precision), share ** (0.5**failures)
            )
            if narrow is None:
                return
            recovery = Recovery(narrow, narrower.views)
            round_seconds = time.monotonic() - started + self._trial_seconds
            for suffix in (", recovered", ", recovered longer"):
                left = self._seconds_left - self._trial_seconds
                seconds = RECOVERY_SHARE * left
                if left - seconds < round_seconds + 2 * LEAST_RECOVERY:
                    seconds = left
                step("Recovering")
                recovery.run(max(seconds, 1))
                if self._try_network(narrow, suffix):
                    break
                is_hopeless = not self.tried[-1].verdict.objection  # It is only too slow.
                if is_hopeless or not self._has_time_for(self._trial_seconds + LEAST_RECOVERY):
                    return
            else:
                failures += 1

    def _try_network(self, network: MaskRCNN, suffix: str) -> bool:
        info = self.kept[-1].trial.info.model_copy(update={"spec": network.spec})
        return self._try(f"{network.table.parameters / 1e6:.1f}M weights{suffix}", network, info)

    def _try(self, name: str, network: MaskRCNN, info: ModelInfo, has_rival: bool = False) -> bool:
        """Keep it if it is worth its loss. Returns whether a bolder change is worth trying.

        has_rival: whether narrowing could use the budget instead.
        """
        step(f"Trying {name}")
        started, best = time.monotonic(), self.kept[-1]
        candidate = self.trials.run(name, network, info, best)
        self._trial_seconds, trial = time.monotonic() - started, candidate.trial
        gain = trial.speedup / best.trial.speedup
        rival_gain = (self._spent(candidate) / (self._spent(best) + NOISE)) ** RIVAL_POWER
        if trial.verdict.objection:
            trial.outcome = trial.verdict.objection
        elif gain < LEAST_GAIN:
            trial.outcome = "no faster"
        elif has_rival and gain < max(rival_gain, LEAST_GAIN_OVER_NARROWING):
            trial.outcome = "gains less than narrowing would"
        else:
            self.kept.append(candidate)
        self.tried.append(trial)
        note(trial.describe())
        return trial.outcome == "kept" or (trial.outcome == "no faster" and network is best.network)

    def _rates(self, precision: Precision) -> Rates:
        if precision not in self._measured_rates:
            engine = Engine(choose_device(self.trials.device))
            self._measured_rates[precision] = Rates.measure(engine, precision)
        return self._measured_rates[precision]

    def _spent(self, candidate: Candidate) -> float:
        """The share of the budget that it has used."""
        budget = self.trials.searching.budget
        return max(candidate.trial.verdict.charged_loss / budget, NOISE) if budget else 1.0

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    def _has_time_for(self, seconds: float) -> bool:
        return self._seconds_left > seconds


def _class_counts(photos: Dataset) -> Counter[str]:
    """Doubtful objects count too, since they also show the network what a class looks like."""
    return Counter(str(name) for sample in photos.samples for name in sample.objects.class_name)
