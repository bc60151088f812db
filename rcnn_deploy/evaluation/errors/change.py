"""Whether a new model is better or worse than the old one, and whether that is allowed."""

import math
from dataclasses import dataclass
from typing import Literal, Self

from rcnn_deploy.evaluation.bootstrap import ap_margin
from rcnn_deploy.evaluation.marking import Marking
from rcnn_deploy.evaluation.thresholds import THRESHOLDS, count_at

# The F1 that a threshold may come to cost before it no longer suits the scores.
MOST_THRESHOLD_COST = 0.1


@dataclass(frozen=True)
class Change:
    """The new model's AP minus the old one's, from -1 to 1, and its 95% confidence interval."""

    ap: float
    low: float
    high: float
    verdict: Literal["better", "worse", "unclear", "same"]

    @classmethod
    def of(cls, ap: float, new: Marking, old: Marking) -> Self:
        margin = ap_margin(new, old)
        low, high = max(ap - margin, -1.0), min(ap + margin, 1.0)
        if math.isclose(low, 0, abs_tol=1e-9) and math.isclose(high, 0, abs_tol=1e-9):
            return cls(ap, low, high, "same")
        return cls(ap, low, high, "better" if low > 0 else "worse" if high < 0 else "unclear")


def threshold_cost(marking: Marking, threshold: float) -> float:
    """The F1 that is lost by keeping the scores from `threshold`, and not from the best one."""
    counts = count_at(marking, [threshold, *THRESHOLDS])
    return max(each.f1 for each in counts) - counts[0].f1
