import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.evaluation.errors.causes import BACKGROUND, CAUSES, MISSED, POOR_OUTLINE
from rcnn_deploy.evaluation.errors.faults import find_faults, typical
from rcnn_deploy.evaluation.errors.lost_ap import lost_ap
from rcnn_deploy.evaluation.marking import mark
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled, scenes


@given(scenes(), st.integers(1, 6))
def test_every_cause_that_costs_ap_has_examples_and_none_twice(scene, most):
    marking = mark(*scene)
    faults, lost = find_faults(marking), lost_ap(marking).mean(axis=1)
    for cause in range(len(CAUSES)):
        by_class = dict(zip(marking.scored, lost[:, cause].round(9), strict=True))
        chosen = typical(faults, cause, by_class, most, 0.5)
        assert bool(chosen) == any(by_class.values())
        places = {(each["photo"], each["label"], each["prediction"]) for each in chosen}
        assert len(places) == len(chosen) <= most
        for each in chosen:
            assert (each["label"] < 0) == (cause == BACKGROUND)
            assert (each["prediction"] < 0) == (cause == MISSED)


def test_poor_outlines_are_spread_over_the_loss_and_need_not_be_mistakes():
    heights = [21, *[33] * 6, 40]
    detections = [found(((0, 0, 40, height), 0, 0.9)) for height in heights]
    faults = find_faults(mark(labelled(*[[(LEFT, 0)]] * len(heights)), detections))
    for most, ious in [(1, [0.825]), (2, [0.525, 0.825]), (9, [0.525, *[0.825] * 6])]:
        chosen = typical(faults, POOR_OUTLINE, {0: 0.3}, most, 0.5)
        np.testing.assert_allclose([each["iou"] for each in chosen], ious)


def test_classes_share_the_places_by_their_loss_and_the_surest_predictions_fill_them():
    rows = [((0, 60, 40, 100), index, score) for index in (0, 1) for score in (0.25, 0.75, 0.5)]
    faults = find_faults(mark(labelled([(LEFT, 0), (RIGHT, 1)]), [found(*rows)]))
    chosen = typical(faults, BACKGROUND, {0: 0.2, 1: 0.3}, 3, 0.5)
    assert [(each["class_id"], each["score"]) for each in chosen] == [
        (1, 0.75),
        (1, 0.5),
        (0, 0.75),
    ]
