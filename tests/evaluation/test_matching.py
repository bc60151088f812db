from hypothesis import given

from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.evaluation.matching import match_detections
from tests.evaluation.boxes import LEFT, RIGHT, found, objects


def test_the_larger_overlap_wins_whatever_the_order():
    a = found(((0, 0, 40, 30), 0, 0.9), (LEFT, 0, 0.5), (RIGHT, 1, 0.4))
    b = found((RIGHT, 1, 0.9), (LEFT, 0, 0.8))
    assert match_detections(a, b) == [(1, 1), (2, 0)]


def test_classes_are_compared_by_name():
    swapped = found((LEFT, 0, 0.9), (LEFT, 1, 0.8), names=("dog", "cat"))
    assert match_detections(found((LEFT, 0, 0.9)), swapped) == [(0, 1)]
    assert match_detections(found((LEFT, 0, 0.9)), found((LEFT, 1, 0.9)), min_iou=0) == []


def test_the_least_overlap_is_included():
    half = found(((0, 0, 40, 20), 0, 0.9))
    assert match_detections(found((LEFT, 0, 0.9)), half) == [(0, 0)]
    assert match_detections(found((LEFT, 0, 0.9)), half, min_iou=0.51) == []


def test_a_box_of_no_area_matches_itself():
    line = found(((5, 5, 5, 20), 0, 0.9), masks=False)
    assert match_detections(line, line) == [(0, 0)]


@given(objects)
def test_a_list_matches_itself_in_order(rows):
    assert match_detections(found(*rows), found(*rows)) == [(i, i) for i in range(len(rows))]


@given(objects, objects)
def test_pairs_are_one_to_one_and_leave_no_possible_pair_over(first, second):
    pairs = match_detections(found(*first), found(*second), 0.1)
    possible = {
        (i, j)
        for i, a in enumerate(first)
        for j, b in enumerate(second)
        if a[1] == b[1] and box_iou(a[0], b[0])[0, 0] >= 0.1
    }
    rows, columns = {i for i, _ in pairs}, {j for _, j in pairs}
    assert set(pairs) <= possible
    assert len(rows) == len(columns) == len(pairs)
    assert all(i in rows or j in columns for i, j in possible)
