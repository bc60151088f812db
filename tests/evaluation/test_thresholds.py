import pytest
from hypothesis import given

from rcnn_deploy.evaluation.average_precision import average_precision
from rcnn_deploy.evaluation.marking import mark
from rcnn_deploy.evaluation.thresholds import THRESHOLDS, best_threshold, count_at
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled, scenes


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([(LEFT, 0, 0.9), (RIGHT, 0, 0.7)], 0.8),
        ([(LEFT, 0, 0.3), (RIGHT, 0, 0.1)], 0.2),
        ([(LEFT, 0, 0.95)], 0.5),
        ([(LEFT, 0, 0.95), (RIGHT, 1, 0.9)], 0.5),  # The data has no dog, so dogs aren't judged.
        ([(RIGHT, 0, 0.9)], None),
        ([], None),
    ],
)
def test_the_threshold_lies_midway_between_the_true_and_the_false(rows, expected):
    assert average_precision(labelled([(LEFT, 0)]), [found(*rows)]).best_threshold == expected


def test_masks_are_judged_where_there_are_any():
    detections = found((LEFT, 0, 0.9), outlines=[(0, 0, 40, 10)])
    assert average_precision(labelled([(LEFT, 0)]), [detections]).best_threshold is None
    assert average_precision(labelled([(LEFT, 0)], masks=False), [detections]).best_threshold


def test_a_narrow_peak_that_one_object_makes_does_not_draw_the_threshold():
    images = [found((LEFT, 0, 0.9))] * 99 + [found((LEFT, 0, 0.115))]
    images += [found(*[(RIGHT, 0, 0.105)] * 30)]
    assert average_precision(labelled(*[[(LEFT, 0)]] * 100, []), images).best_threshold == 0.5


@given(scenes())
def test_no_threshold_is_much_better(scene):
    marking = mark(*scene)
    best = max(counts.f1 for counts in count_at(marking, THRESHOLDS))
    chosen = best_threshold(marking)
    assert (chosen is None) == (best == 0)
    assert chosen is None or count_at(marking, [chosen])[0].f1 >= 0.99 * best
