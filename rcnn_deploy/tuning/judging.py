"""Whether a faster model is still within the budget: by AP, and by agreement with the original."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.agreement import Agreement, agreement
from rcnn_deploy.evaluation.average_precision import Figures, Scores, average_precision
from rcnn_deploy.evaluation.bootstrap import ap_margin
from rcnn_deploy.evaluation.marking import mark
from rcnn_deploy.exporting.proof.limits import LEAST_OBJECTS, judged_classes, shifts
from rcnn_deploy.tuning.proxy import estimated_loss

# A model has learnt its training photos by heart, so their AP hides damage that agreement shows.
# For each point of AP allowed, recall and precision against the original may fall this far from 1.
# Even a budget of 0 allows the second figure, since any change at all disagrees a little.
DISAGREEMENT_PER_POINT = 0.05
LEAST_DISAGREEMENT = 0.02
# Beside masks, boxes may lose this many budgets. They move more, and say less of an object.
BUDGETS_FOR_BOXES = 2
# One class may lose this many budgets. Before that, its fall in AP is lessened by what chance
# could do, which is so many points divided by the root of its number of objects.
BUDGETS_A_CLASS, CLASS_CHANCE = 3, 40
# A class's count is judged in every trial, so it may be off by this many standard deviations.
CLASS_DEVIATIONS = 2


@dataclass(frozen=True)
class Verdict:
    """AP is in points, out of 100. Without labels, it is against the original's own objects."""

    box_ap: float
    mask_ap: float | None
    # The real losses, which are estimates if there are no labels. The first is of `ap`.
    ap_loss: float
    box_ap_loss: float
    agreement: Agreement
    objection: str | None

    @property
    def ap(self) -> float:
        """Mask AP, or box AP where there are no masks."""
        return self.box_ap if self.mask_ap is None else self.mask_ap

    @property
    def charged_loss(self) -> float:
        """What must stay within the budget."""
        return max(self.ap_loss, self.box_ap_loss / BUDGETS_FOR_BOXES)


class Judge:
    """Holds the original model's detections on one set of images.

    unsteadiness: given if the labels are only the original's own objects; see `proxy`.
    """

    def __init__(
        self,
        data: Dataset,
        original: Sequence[Detections],
        threshold: float,
        budget: float,
        unsteadiness: Mapping[str, float] | None = None,
    ) -> None:
        self.data, self.original, self.threshold, self.budget = data, original, threshold, budget
        self.unsteadiness = unsteadiness
        self.scores = average_precision(data, original)
        with_masks = {"mask": budget, "box": BUDGETS_FOR_BOXES * budget}
        self._allowed = {"box": budget} if self.scores.mask_ap is None else with_masks
        self._kinds = list(self._allowed)

    def verdict(self, found: Sequence[Detections]) -> Verdict:
        scores = average_precision(self.data, found)
        losses = {kind: self._loss(kind, _fall(self.scores, scores, kind)) for kind in self._kinds}
        agreed = agreement(self.original, found, self.threshold)
        return Verdict(
            100 * scores.box_ap,
            None if scores.mask_ap is None else 100 * scores.mask_ap,
            losses[self._kinds[0]],
            losses["box"],
            agreed,
            next(self._objections(losses, scores, agreed), None),
        )

    def uncertainty(self, found: Sequence[Detections]) -> float:
        """Half the width of the AP loss's 95% confidence interval, in points."""
        kind = self._kinds[0]
        fall = _fall(self.scores, average_precision(self.data, found), kind)
        margin = 100 * ap_margin(mark(self.data, self.original), mark(self.data, found))
        return self._loss(kind, fall + margin) - self._loss(kind, fall)

    def _loss(self, kind: str, fall: float) -> float:
        return estimated_loss(fall, self.unsteadiness[kind]) if self.unsteadiness else fall

    def _objections(
        self, losses: Mapping[str, float], scores: Scores, agreed: Agreement
    ) -> Iterator[str]:
        loses = "loses about" if self.unsteadiness else "loses"
        for kind, loss in losses.items():
            if loss > self._allowed[kind]:
                yield f"{loses} {loss:.1f} {kind} AP"
        least = 1 - max(DISAGREEMENT_PER_POINT * self.budget, LEAST_DISAGREEMENT)
        if agreed.recall < least:
            yield f"misses {1 - agreed.recall:.0%} of the original's objects"
        if agreed.precision < least:
            yield f"{1 - agreed.precision:.0%} of its objects are new"
        # AP reads only the order of the scores.
        yield from shifts(replace(agreed, by_class={}), 1 - least)
        for name, own in judged_classes(agreed).items():
            chance = CLASS_DEVIATIONS * math.sqrt(own.objects)
            most = max(BUDGETS_A_CLASS * (1 - least) * own.objects, chance)
            if abs(own.reported - own.objects) > most:
                yield f"it reports {own.reported} of {name} in place of {own.objects}"
        for name, before in self.scores.by_class.items():
            for kind in self._kinds if before.objects >= LEAST_OBJECTS else ():
                fall = _fall(before, scores.by_class[name], kind)
                beyond_chance = self._loss(kind, fall - CLASS_CHANCE / math.sqrt(before.objects))
                if beyond_chance > BUDGETS_A_CLASS * self._allowed[kind]:
                    yield f"{loses} {self._loss(kind, fall):.1f} {kind} AP for {name}"


def _fall(before: Figures, after: Figures, kind: str) -> float:
    return 100 * (before.ap(kind) - after.ap(kind))
