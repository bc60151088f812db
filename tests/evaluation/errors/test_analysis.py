from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.evaluation.average_precision import precision_curves, score
from rcnn_deploy.evaluation.errors.analysis import analyse
from rcnn_deploy.evaluation.errors.lost_ap import lost_ap
from rcnn_deploy.evaluation.marking import mark
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled, scenes

CAT, DOG = (LEFT, 0), (RIGHT, 1)
CORNER = (0, 60, 40, 100)
BOTH = [(*CAT, 0.8), (*DOG, 0.8)]
HALF = 50 / 101  # What finding one object of two loses, over COCO's 101 recalls.


def errors_of(labels, rows, threshold=0.5, masks=True, **options):
    marking = mark(labelled(labels, masks=masks), [found(*rows, **options)])
    return analyse(marking, threshold)


def summary(errors):
    return {
        key: (round(cost.ap, 9), round(cost.ap50, 9), cost.mistakes)
        for key, cost in errors.causes.items()
        if cost.ap > 1e-9 or cost.mistakes
    }


@pytest.mark.parametrize("masks", [True, False])
@pytest.mark.parametrize(
    ("labels", "rows", "cause", "expected"),
    [
        ([CAT, DOG], BOTH, None, None),
        ([CAT, DOG], BOTH[:1], "missed", (0.5, 0.5, 1)),
        ([CAT, (RIGHT, 0)], BOTH[:1], "missed", (HALF, HALF, 1)),
        ([CAT], [], "missed", (1, 1, 1)),
        # Under the threshold, it is a mistake that costs no AP.
        ([CAT], [(*CAT, 0.3)], "missed", (0, 0, 1)),
        ([CAT, DOG], [*BOTH, (CORNER, 0, 0.9)], "background", (0.25, 0.25, 1)),
        ([CAT, DOG], [*BOTH, (CORNER, 0, 0.6)], "background", (0, 0, 1)),
        # It touches the cat that is found, and lies in a dog, but is neither.
        ([CAT, DOG], [*BOTH, ((24, 0, 64, 40), 0, 0.6)], "background", (0, 0, 1)),
        ([CAT, DOG], [*BOTH, ((60, 60, 80, 80), 0, 0.6)], "background", (0, 0, 1)),
        # The cat is lost, and the dogs' precision is halved.
        ([CAT, DOG], [(LEFT, 1, 0.9), BOTH[1]], "wrong_class", (0.75, 0.75, 1)),
        ([CAT, DOG], [*BOTH, (LEFT, 1, 0.9)], "wrong_class", (0.25, 0.25, 1)),
        # The data has no dog, yet calling the cat one is not missing it.
        ([CAT], [(LEFT, 1, 0.9)], "wrong_class", (1, 1, 1)),
        ([CAT], [BOTH[0], (RIGHT, 1, 0.9)], None, None),
        ([CAT], [((0, 0, 40, 12), 0, 0.9)], "poor_outline", (1, 1, 1)),
        # An IoU of 0.775 passes 6 of the 10 overlaps.
        ([CAT], [((0, 0, 40, 31), 0, 0.9)], "poor_outline", (0.4, 0, 0)),
        ([CAT], [((0, 0, 40, 12), 0, 0.9), BOTH[0]], "poor_outline", (0.5, 0.5, 1)),
        (
            [CAT, (RIGHT, 0)],
            [(*CAT, 0.9), (*CAT, 0.8), (RIGHT, 0, 0.7)],
            "duplicate",
            (HALF / 3, HALF / 3, 1),
        ),
        ([CAT], [BOTH[0], ((0, 0, 40, 12), 0, 0.7)], "duplicate", (0, 0, 1)),
        # A crowd needn't be found, and excuses any number of its own class, but no other.
        ([CAT, (RIGHT, 0, True)], [BOTH[0]], None, None),
        ([CAT, (RIGHT, 0, True)], [BOTH[0], *[((70, 70, 80, 80), 0, 0.9)] * 2], None, None),
        ([CAT, (RIGHT, 1, True)], [BOTH[0], (RIGHT, 0, 0.9)], "background", (0.5, 0.5, 1)),
    ],
)
def test_each_cause_alone(labels, rows, cause, expected, masks):
    wanted = {cause: pytest.approx(expected)} if cause else {}
    assert summary(errors_of(labels, rows, masks=masks)) == wanted


def test_masks_decide_where_there_are_any():
    rows, outlines = [(*CAT, 0.9)], [(0, 0, 40, 12)]
    assert summary(errors_of([CAT], rows, outlines=outlines)) == {"poor_outline": (1, 1, 1)}
    assert summary(errors_of([CAT], rows, outlines=outlines, masks=False)) == {}


def test_two_causes_share_what_only_fixing_both_gains():
    errors = errors_of([CAT, (RIGHT, 0)], [(CORNER, 0, 0.9), (*CAT, 0.8)])
    ap, unmissed, cleaned = (1 - HALF) / 2, 1 / 2, 1 - HALF
    assert errors.causes["missed"].ap == pytest.approx((unmissed - ap + 1 - cleaned) / 2)
    assert errors.causes["background"].ap == pytest.approx((cleaned - ap + 1 - unmissed) / 2)
    assert list(errors.causes)[:2] == ["background", "missed"]


def test_a_class_that_the_model_lacks_is_not_missed_but_can_be_mistaken():
    assert summary(errors_of([CAT, DOG], BOTH[:1], names=("cat",))) == {}
    errors = errors_of([CAT, DOG], [BOTH[0], (RIGHT, 0, 0.9)], names=("cat",))
    assert summary(errors) == {"wrong_class": (0.5, 0.5, 1)}


def test_a_detection_past_cocos_limit_does_not_find_its_object():
    errors = errors_of([CAT], [*[(RIGHT, 0, 0.9)] * 100, (*CAT, 0.8)], masks=False)
    assert errors.causes["missed"].ap == pytest.approx(1)
    assert (errors.counts.correct, errors.counts.false) == (1, 100)


def test_counts_and_confusion_worked_by_hand():
    labels = [CAT, DOG, (CORNER, 0)]
    errors = errors_of(labels, [(*CAT, 0.9), (*CAT, 0.6), (RIGHT, 0, 0.7), (CORNER, 0, 0.4)])
    assert {(c.labelled_as, c.predicted_as): c.count for c in errors.confusion} == {
        ("cat", "cat"): 1,
        ("cat", None): 1,
        ("dog", "cat"): 1,
        (None, "cat"): 1,
    }
    cats, dogs = (errors.by_class[name].counts for name in ("cat", "dog"))
    assert (cats.precision, cats.recall, cats.f1) == pytest.approx((1 / 3, 1 / 2, 2 / 5))
    assert (dogs.precision, dogs.recall, dogs.f1) == (None, 0, 0)
    assert errors.worst_photos[0].mistakes == {"missed": 1, "wrong_class": 1, "duplicate": 1}


@pytest.mark.parametrize(
    ("labels", "rows", "names"),
    [
        ([CAT, DOG], [*BOTH, (LEFT, 1, 0.9)], ("cat", "dog")),  # The cat is found as well.
        ([CAT, DOG], [(RIGHT, 0, 0.9), (LEFT, 0, 0.8)], ("dog",)),  # The model has no cats.
    ],
)
def test_a_wrong_class_is_in_its_objects_row_whatever_else_finds_that_object(labels, rows, names):
    cells = {
        (c.labelled_as, c.predicted_as): c for c in errors_of(labels, rows, names=names).confusion
    }
    mixed = cells["cat", "dog"]
    assert (mixed.count, mixed.extra, mixed.causes) == (1, 1, {"wrong_class": 1})
    assert (None, "dog") not in cells


@given(scenes(), st.sampled_from([0.1, 0.5, 0.8]))
def test_the_confusion_matrix_and_the_causes_count_the_same_mistakes(scene, threshold):
    errors = analyse(mark(*scene), threshold)
    mixed, predictions, labels = 0, Counter(), Counter()
    for cell in errors.confusion:
        is_correct = cell.labelled_as == cell.predicted_as
        assert sum(cell.causes.values()) == (0 if is_correct else cell.count)
        if cell.predicted_as is None:
            labels.update(cell.causes)
        elif cell.labelled_as is None:
            predictions.update(cell.causes)
        elif not is_correct:
            mixed += cell.count
    mistakes = Counter({key: cost.mistakes for key, cost in errors.causes.items()})
    assert mixed == mistakes.pop("wrong_class")
    assert labels["missed"] == mistakes.pop("missed") and set(labels) <= {"missed", "poor_outline"}
    assert predictions == mistakes


def test_the_worst_photo_comes_first_and_a_faultless_one_not_at_all():
    marking = mark(labelled([CAT], [CAT], [CAT, DOG]), [found(), found(BOTH[0]), found()])
    assert [each.photo for each in analyse(marking, 0.5).worst_photos] == ["2.png", "0.png"]


@given(scenes())
def test_the_causes_account_for_everything(scene):
    marking = mark(*scene)
    lost, ap = lost_ap(marking), precision_curves(marking, "mask").mean(axis=2)
    assert lost.min() > -1e-12
    np.testing.assert_allclose(lost.sum(axis=2), 1 - ap, rtol=0, atol=1e-12)

    errors, scores = analyse(marking, 0.5), score(marking)
    assert sum(cost.ap for cost in errors.causes.values()) == pytest.approx(1 - scores.mask_ap)
    assert sum(cost.ap50 for cost in errors.causes.values()) == pytest.approx(1 - scores.mask_ap50)
    rows = Counter()
    for cell in errors.confusion:
        rows[cell.labelled_as] += cell.count - cell.extra
    assert all(rows[name] == figures.objects for name, figures in scores.by_class.items())
    for field in ("correct", "false", "not_found"):
        by_class = (getattr(each.counts, field) for each in errors.by_class.values())
        assert sum(by_class) == getattr(errors.counts, field)


@pytest.mark.parametrize(
    ("labels", "rows", "expected"),
    [
        ([CAT], [(*CAT, 0.9)], []),
        ([CAT], [(*CAT, 0.9), (CORNER, 0, 0.95)], [("unlabelled", CORNER, None, "cat")]),
        ([CAT], [(*CAT, 0.9), (CORNER, 0, 0.6)], []),
        ([(CORNER, 1, True)], [(CORNER, 0, 0.95)], []),
        ([DOG], [(RIGHT, 0, 0.95)], [("wrong_class", RIGHT, "dog", "cat")]),
        ([CAT], [((0, 20, 40, 60), 0, 0.95)], [("loose_outline", LEFT, "cat", "cat")]),
        ([CAT], [], [("nothing_there", LEFT, "cat", None)]),
        ([CAT], [(*CAT, 0.1)], []),
        ([DOG], [], []),  # It finds no dog at all, so its silence says nothing.
        ([CAT, (LEFT, 1)], [(*CAT, 0.9)], [("labelled_twice", LEFT, "dog", None)]),
    ],
)
def test_labels_are_doubted_only_where_the_model_has_earned_it(labels, rows, expected):
    marking = mark(labelled(labels, *[[CAT]] * 10), [found(*rows), *[found((*CAT, 0.9))] * 10])
    suspects = analyse(marking, 0.5).suspect_labels
    assert [(s.doubt, s.xyxy, s.labelled_as, s.predicted_as) for s in suspects] == expected
