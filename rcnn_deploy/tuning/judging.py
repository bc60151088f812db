"""Whether a faster model is still within the budget: by AP, and by agreement with the original."""

from collections.abc import Sequence
from dataclasses import dataclass

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.agreement import Agreement, agreement
from rcnn_deploy.evaluation.average_precision import average_precision
from rcnn_deploy.evaluation.bootstrap import ap_margin
from rcnn_deploy.evaluation.marking import mark
from rcnn_deploy.exporting.proof.limits import shifts

# A model has learnt its training photos by heart, so their AP hides damage that agreement shows.
# For each point of AP allowed, recall and precision against the original may fall this far from 1.
# Even a budget of 0 allows the second figure, since any change at all disagrees a little.
DISAGREEMENT_PER_POINT = 0.05
LEAST_DISAGREEMENT = 0.02


@dataclass(frozen=True)
class Verdict:
    """AP is in points, out of 100."""

    box_ap: float
    mask_ap: float | None
    ap_loss: float
    agreement: Agreement
    objection: str | None

    @property
    def ap(self) -> float:
        """What the budget is in: mask AP, or box AP where there are no masks."""
        return self.box_ap if self.mask_ap is None else self.mask_ap


class Judge:
    """Holds the original model's detections on one set of labelled images."""

    def __init__(
        self, data: Dataset, original: Sequence[Detections], threshold: float, budget: float
    ) -> None:
        self.data, self.original, self.threshold, self.budget = data, original, threshold, budget
        self._original_aps = _points(data, original)

    def verdict(self, found: Sequence[Detections]) -> Verdict:
        aps = _points(self.data, found)
        loss = self._original_aps[-1] - aps[-1]
        agreed = agreement(self.original, found, self.threshold)
        least = 1 - max(DISAGREEMENT_PER_POINT * self.budget, LEAST_DISAGREEMENT)
        objection = None
        if loss > self.budget:
            objection = f"loses {loss:.1f} AP"
        elif agreed.recall < least:
            objection = f"misses {1 - agreed.recall:.0%} of the original's objects"
        elif agreed.precision < least:
            objection = f"{1 - agreed.precision:.0%} of its objects are new"
        elif shifted := shifts(agreed, 1 - least):  # AP reads only the order of the scores.
            objection = shifted[0]
        return Verdict(aps[0], aps[1] if len(aps) > 1 else None, loss, agreed, objection)

    def uncertainty(self, found: Sequence[Detections]) -> float:
        """Half the width of the AP loss's 95% confidence interval, in points."""
        return 100 * ap_margin(mark(self.data, self.original), mark(self.data, found))


def _points(data: Dataset, found: Sequence[Detections]) -> list[float]:
    """Box AP, then mask AP if there is one."""
    scores = average_precision(data, found)
    return [100 * ap for ap in (scores.box_ap, scores.mask_ap) if ap is not None]
