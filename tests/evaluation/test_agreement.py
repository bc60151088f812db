import pytest
from hypothesis import given

from rcnn_deploy.evaluation.agreement import Agreement, agreement
from tests.evaluation.boxes import LEFT, RIGHT, found, objects


def test_figures_worked_by_hand():
    reference = [found((LEFT, 0, 0.9), (RIGHT, 1, 0.8)), found()]
    candidate = [
        found(((0, 0, 40, 30), 0, 0.8), outlines=[(0, 0, 40, 20)]),
        found((LEFT, 0, 0.9), (RIGHT, 0, 0.9), (RIGHT, 1, 0.1)),
    ]
    assert agreement(reference, candidate, 0.5).figures() == pytest.approx(
        {"objects": 2, "recall": 1 / 2, "precision": 1 / 3}
        | {"box_iou": 0.75, "mask_iou": 0.5, "score_error": 0.1}
        | {"dropped": 1, "added": 2, "moved": 0, "alone": 3, "wrong_masks": 0}
    )


def test_a_score_that_wobbles_across_the_threshold_is_neither_lost_nor_new():
    reference = [found((LEFT, 0, 0.72), (RIGHT, 0, 0.66))]
    result = agreement(reference, [found((LEFT, 0, 0.66), (RIGHT, 0, 0.72))], 0.7)
    assert (result.objects, result.recall, result.precision) == (1, 1, 1)


@pytest.mark.parametrize(("score", "threshold"), [(0.1, 0.7), (0.1, 0.05), (0.6, 0.7)])
def test_a_collapsed_score_is_lost_and_a_leaping_one_is_new(score, threshold):
    sure, unsure = [found((LEFT, 0, 0.95))], [found((LEFT, 0, score))]
    assert agreement(sure, unsure, threshold).recall == 0
    assert agreement(sure, unsure, threshold).score_error == pytest.approx(0.95 - score)
    assert agreement(unsure, sure, threshold).precision == 0


def test_a_doubtful_duplicate_does_not_take_a_confident_objects_partner():
    near = (0, 0, 40, 32)
    reference = [found((LEFT, 0, 0.9), (near, 0, 0.1))]
    result = agreement(reference, [found((near, 0, 0.9), (LEFT, 0, 0.1))], 0.5)
    assert (result.recall, result.precision) == (1, 1)


def test_nothing_against_nothing_is_not_agreement():
    assert agreement([found()], [found()], 0.5) == Agreement(0, 0, 0, 0, 0, 1)
    assert agreement([], [], 0.5) == Agreement(0, 0, 0, 0, None, 1)


def test_without_masks_on_either_side_there_is_no_mask_figure():
    result = agreement([found((LEFT, 0, 0.9))], [found((LEFT, 0, 0.9), masks=False)], 0.5)
    assert result.mask_iou is None
    assert "mask_iou" not in result.to_json()


@given(objects)
def test_a_model_agrees_with_itself(rows):
    same = [found((LEFT, 0, 1.0), *rows)]
    confident = 1 + sum(score >= 0.5 for _, _, score in rows)
    assert agreement(same, same, 0.5) == Agreement(confident, 1, 1, 1, 1, 0)
