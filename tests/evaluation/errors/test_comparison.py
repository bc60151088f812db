import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.evaluation.errors.comparison import MarkedModel, compare
from rcnn_deploy.evaluation.marking import mark
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled

DATA = labelled([(LEFT, 0)], [(LEFT, 0), (RIGHT, 1)])
CAT, DOG = (LEFT, 0, 0.8), (RIGHT, 1, 0.8)


def marked(*images, threshold=0.5, **options):
    return MarkedModel("m", threshold, mark(DATA, [found(*rows, **options) for rows in images]))


def test_a_model_does_not_differ_from_itself():
    comparison = compare(marked([DOG], [CAT]), marked([DOG], [CAT]))
    assert comparison.model == comparison.other and comparison.photos == []


def test_equal_counts_do_not_hide_that_other_objects_are_found():
    comparison = compare(marked([CAT], [CAT]), marked([CAT, DOG], [DOG]))
    assert [(p.photo, p.found_alone, p.false_alone) for p in comparison.photos] == [
        ("1.png", (1, 1), (0, 0)),
        ("0.png", (0, 0), (0, 1)),
    ]
    assert (comparison.model.found_alone, comparison.other.found_alone) == (1, 1)


@pytest.mark.parametrize(("masks", "iou", "photos"), [(True, 0.8, [[0]]), (False, 1, [])])
def test_an_object_that_both_find_can_differ_in_outline_and_score(masks, iou, photos):
    second = [found((LEFT, 0, 0.6), outlines=[(0, 0, 40, 24)]), found(CAT)]
    comparison = compare(
        marked([CAT], [CAT], masks=masks), MarkedModel("m", 0.5, mark(DATA, second))
    )
    assert (comparison.mutual_iou, comparison.score_gap) == pytest.approx((iou, 0.1))
    assert [photo.labels for photo in comparison.photos] == photos


def test_false_predictions_differ_by_where_they_lie():
    flat = ((50, 0, 50, 9), 0, 0.7)
    first = marked([CAT, DOG, flat], [CAT])
    [photo] = compare(first, marked([CAT, ((0, 60, 40, 100), 1, 0.8), flat], [CAT])).photos
    assert photo.false_alone == (1, 1)


def test_each_model_keeps_its_own_threshold():
    comparison = compare(marked([CAT], [CAT, DOG]), marked([CAT], [CAT, DOG], threshold=0.9))
    assert comparison.model.scores == comparison.other.scores
    assert (comparison.model.found_alone, comparison.other.counts.recall) == (3, 0)


def test_only_what_both_can_do_is_compared():
    comparison = compare(marked([CAT], [CAT]), marked([CAT], [CAT], names=("Cat",), masks=False))
    assert (comparison.kind, list(comparison.model.scores.by_class)) == ("box", ["cat"])
    assert comparison.model.scores.box_ap == comparison.other.scores.box_ap == 1
    with pytest.raises(InputError, match="no labelled class in common"):
        compare(marked([], [], names=("cat",)), marked([], [], names=("dog",)))
