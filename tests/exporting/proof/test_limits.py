"""The gate's rule, fed results that are known to be wrong, and others that only wobble."""

from dataclasses import replace

import numpy as np
import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.evaluation.agreement import agreement
from rcnn_deploy.exporting.proof.gate import Proof
from rcnn_deploy.exporting.proof.limits import shortfalls
from tests.evaluation.boxes import NAMES, found

CELLS = [(x, y, x + 16, y + 16) for y in (0, 25, 50) for x in (0, 25, 50, 75)][:10]
EMPTY_PLACE = (40, 80, 56, 96)


def photos(cats, dogs=()):
    """An object for each score, ten to a photo."""
    scores = [(0, score) for score in cats] + [(1, score) for score in dogs]
    return [
        found(*((box, *row) for box, row in zip(CELLS, scores[start:], strict=False)))
        for start in range(0, len(scores), len(CELLS))
    ]


def reasons(reference, candidate):
    return "; ".join(shortfalls(agreement(reference, candidate, 0.5)))


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ([0.6] * 10, [0.45] * 10, "0 objects in place of 10"),
        ([0.51] * 5, [0.49] * 5, "0 objects in place of 5"),
        ([0.55] * 5, [0.45] * 2 + [0.55] * 3, "3 objects in place of 5"),
        ([0.9] * 85 + [0.6] * 15, [0.9] * 85 + [0.45] * 15, "85 objects in place of 100"),
        ([0.9] * 20 + [0.45] * 5, [0.9] * 20 + [0.6] * 5, "25 objects in place of 20"),
        # A few that rise do not excuse many that fall.
        ([0.55] * 60 + [0.45] * 5, [0.45] * 20 + [0.55] * 45, "45 objects in place of 60"),
    ],
)
def test_shifted_scores_fail(before, after, reason):
    assert reason in reasons(photos(before), photos(after))


def test_a_shift_that_moves_few_objects_across_the_threshold_passes():
    assert not reasons(photos([0.9] * 90 + [0.52] * 10), photos([0.8] * 90 + [0.42] * 10))
    assert not reasons(photos([0.9] * 4 + [0.51]), photos([0.9] * 4 + [0.49]))


def test_scores_that_all_cross_the_threshold_but_both_ways_pass():
    assert not reasons(photos([0.55, 0.45] * 10), photos([0.45, 0.55] * 10))


@pytest.mark.parametrize("count", [20, 60, 200])
def test_random_wobble_nearly_always_passes_and_with_a_shift_never(count):
    random, wobbles = np.random.default_rng(count), []
    for _ in range(20):
        scores = random.uniform(0.3, 0.9, count)
        wobbled = scores + random.normal(0, 0.03, count)
        wobbles.append(reasons(photos(scores), photos(wobbled)))
        assert "in place of" in reasons(photos(scores), photos(wobbled - 0.2))
    assert wobbles.count("") >= 19


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ([0.6] * 5, [0.45] * 5, "0 of dog in place of 5"),
        ([0.9] * 5, [0.06] * 5, "0 of dog in place of 5"),
        ([0.4] * 5, [0.55] * 5, "5 of dog in place of 0"),
        ([0.6] * 10, [0.6] * 6 + [0.45] * 4, "6 of dog in place of 10"),
    ],
)
def test_a_class_that_is_lost_or_invented_fails_among_many_others(before, after, reason):
    cats = [0.9] * 100
    assert reasons(photos(cats, before), photos(cats, after)).startswith(f"it reports {reason}")


def test_shifts_of_two_classes_do_not_cancel():
    assert reasons(photos([0.6] * 10, [0.45] * 10), photos([0.45] * 10, [0.6] * 10))


def test_a_class_with_wrong_masks_fails_among_many_others():
    reference = photos([0.9] * 100, [0.6] * 10)
    shrunk = [(x1, y1, x2, y2 - 6) for x1, y1, x2, y2 in CELLS]
    dogs = found(*((box, 1, 0.6) for box in CELLS), outlines=shrunk)
    assert reasons(reference, [*reference[:-1], dogs]) == "for dog, mask_iou is 0.625, under 0.8"


def test_one_moved_box_fails_but_one_object_may_go():
    reference = photos([0.9] * 500)
    rest = [(box, 0, 0.9) for box in CELLS[1:]]
    assert "wrong place" in reasons(
        reference, [found((EMPTY_PLACE, 0, 0.9), *rest), *reference[1:]]
    )
    assert not reasons(reference, [found(*rest), *reference[1:]])


def test_objects_that_come_and_go_by_chance_or_at_the_cap_have_not_moved():
    reference = photos([0.9] * 200)
    rest = [(box, 0, 0.9) for box in CELLS[1:]]
    exchanged = found((EMPTY_PLACE, 0, 0.9), *rest)
    assert not reasons(reference, [exchanged, found(*rest), *reference[2:]])
    full = [replace(each, truncated=True) for each in (reference[0], exchanged)]
    assert not reasons([full[0], *reference[1:]], [full[1], *reference[1:]])


def test_two_swapped_masks_fail():
    reference = photos([0.9] * 150)
    first, second, *rest = reference[0].instance_masks
    swapped = replace(reference[0], instance_masks=(second, first, *rest))
    assert "wrong mask" in reasons(reference, [swapped, *reference[1:]])


def test_stale_outputs_fail():
    reference = [found((box, 0, 0.9)) for box in CELLS]
    assert "recall" in reasons(reference, [reference[0], *reference[:-1]])
    # Even in one photo of many.
    assert "wrong place" in reasons(reference * 3, [*reference * 2, *reference[:9], reference[8]])


@pytest.mark.parametrize("scores", [[0.4] * 10, [0.9] * 4])
def test_agreeing_on_too_few_objects_is_no_pass(scores, tmp_path):
    proof, report = Proof(), tmp_path / "r.json"
    info = ModelInfo(spec=ModelSpec(class_names=NAMES), precision="int8")
    with pytest.raises(InputError, match="judging takes 5"), proof.saved(report):
        proof.require_agreement(agreement(photos(scores), photos(scores), 0.5), 1, info, "")
    assert '"passed": false' in report.read_text()


def test_a_class_that_could_not_be_judged_is_named():
    proof, same = Proof(), photos([0.9] * 8, [0.9] * 2)
    info = ModelInfo(spec=ModelSpec(class_names=NAMES), precision="int8")
    proof.require_agreement(agreement(same, same, 0.5), 1, info, "")
    assert "too few to judge each on its own: dog." in repr(proof)


def test_a_check_that_fails_before_it_has_figures_leaves_no_earlier_pass(tmp_path):
    report = tmp_path / "r.json"
    report.write_text('{"passed": true}')
    with pytest.raises(CheckFailedError), Proof().saved(report):
        raise CheckFailedError("It overflows.")
    assert '"passed": false' in report.read_text()
