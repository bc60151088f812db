"""`--max-ap-loss` and the verdict, fed results that are known to be wrong."""

from dataclasses import replace

import pytest

from rcnn_deploy.core.reports import Caution
from rcnn_deploy.evaluation.errors.comparison import MarkedModel, compare
from rcnn_deploy.evaluation.errors.verdict import allowance, comparison_table, objections, verdict
from rcnn_deploy.evaluation.marking import mark
from tests.evaluation.boxes import RIGHT, found, labelled

CATS = [(16 * (i % 4), 16 * (i // 4), 16 * (i % 4) + 10, 16 * (i // 4) + 10) for i in range(12)]
DATA = labelled(*([(cat, 0), (RIGHT, 1)] for cat in CATS))
RIGHT_RESULTS = [found((cat, 0, 0.6), (RIGHT, 1, 0.6)) for cat in CATS]
WRONG_RESULTS = {
    "shifted scores": [replace(d, confidence=d.confidence - 0.15) for d in RIGHT_RESULTS],
    "a class never found": [d[:1] for d in RIGHT_RESULTS],
    "a class not known": [found((cat, 0, 0.6), names=("cat",)) for cat in CATS],
    "one moved box": [found(((0, 80, 10, 90), 0, 0.6), (RIGHT, 1, 0.6)), *RIGHT_RESULTS[1:]],
    "swapped masks": [replace(d, instance_masks=d.instance_masks[::-1]) for d in RIGHT_RESULTS],
    "stale outputs": [RIGHT_RESULTS[0], *RIGHT_RESULTS[:-1]],
}


def compared(new, old):
    return compare(
        MarkedModel("new", 0.5, mark(DATA, new)), MarkedModel("old", 0.5, mark(DATA, old))
    )


@pytest.mark.parametrize("fault", WRONG_RESULTS)
def test_a_wrong_new_model_fails_and_its_repair_passes(fault):
    assert objections(compared(WRONG_RESULTS[fault], RIGHT_RESULTS), 1)
    assert not objections(compared(RIGHT_RESULTS, WRONG_RESULTS[fault]), 0)


def test_the_change_is_new_minus_old():
    worse = WRONG_RESULTS["a class never found"]
    gain, loss = compared(RIGHT_RESULTS, worse), compared(worse, RIGHT_RESULTS)
    assert (gain.change.ap, loss.change.ap) == (0.5, -0.5)
    assert ["mask AP", "100.0", "50.0", "+50.0"] in comparison_table(gain).rows
    assert ["AP lost: missed", "0.0", "50.0", "-50.0"] in comparison_table(gain).rows
    assert verdict(gain).startswith("new is better than old: mask AP changes by +50.0 points")
    assert verdict(loss).startswith("new is worse than old: mask AP changes by -50.0 points")
    assert objections(loss, 49.9) and not objections(loss, 50)


def test_a_loss_in_one_photo_may_be_chance():
    comparison = compared(WRONG_RESULTS["one moved box"], RIGHT_RESULTS)
    change = comparison.change
    assert change.low < change.ap < 0 < change.high and "can't tell" in verdict(comparison)
    assert not objections(comparison, 10) and isinstance(allowance(comparison, 10), Caution)
    assert not isinstance(allowance(comparison, 50), Caution)


def test_a_model_scores_the_same_as_itself():
    comparison = compared(RIGHT_RESULTS, RIGHT_RESULTS)
    assert "scores the same" in verdict(comparison) and not objections(comparison, 0)
