"""Labels whose class is misspelt, named otherwise, or left out altogether."""

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.evaluation.average_precision import score
from rcnn_deploy.evaluation.errors.analysis import analyse
from rcnn_deploy.evaluation.errors.class_names import correct_spelling
from rcnn_deploy.evaluation.errors.suspects import class_doubts
from rcnn_deploy.evaluation.marking import mark
from rcnn_deploy.evaluation.spelling import resembles
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled

MODEL = ("fire fly", "dog")
BOTH = (LEFT, 0, 0.9), (RIGHT, 1, 0.9)


def one_labelled_as(name):
    """Three photos of a fire fly and a dog. The last fire fly has this name."""
    usual = [(LEFT, 0), (RIGHT, 1)]
    return labelled(usual, usual, [(LEFT, 2), (RIGHT, 1)], names=(*MODEL, name))


def judged(data, detections):
    [marking] = correct_spelling([data], [mark(data, detections)])
    errors = analyse(marking, 0.5)
    doubts = [(s.doubt, s.labelled_as, s.predicted_as) for s in errors.suspect_labels]
    return score(marking), errors, doubts


@pytest.mark.parametrize("trained_on_it", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "Fire Fly",
        "firefly",
        "fire_fly",
        "FIRE-FLY",
        "fire flies",
        "fire flys",
        "frie fly",
        "fir fly",
    ],
)
def test_a_misspelt_label_is_doubted_and_is_no_mistake_of_the_models(name, trained_on_it):
    names = (*MODEL, name) if trained_on_it else MODEL
    scores, errors, doubts = judged(one_labelled_as(name), [found(*BOTH, names=names)] * 3)
    assert doubts == [("misspelt_class", name, "fire fly")]
    assert errors.suspect_labels[0].photo_index == 2
    assert (scores.mask_ap, errors.counts.correct, errors.counts.false) == (1, 6, 0)
    assert errors.worst_photos == []
    [sentence] = class_doubts(errors.suspect_labels)
    assert f"{name!r} as 'fire fly' (1 label)" in sentence


def test_a_class_can_be_misspelt_throughout():
    data = labelled([(LEFT, 0), (RIGHT, 1)], names=("fireflies", "dog"))
    scores, _, doubts = judged(data, [found(*BOTH, names=MODEL)])
    assert set(scores.by_class) == set(MODEL) and len(doubts) == 1


def test_with_no_class_in_common_the_error_pairs_the_alike():
    with pytest.raises(InputError, match="--class-map dogs=dog"):
        mark(labelled([(LEFT, 0), (RIGHT, 1)], names=("ant", "dogs")), [found(names=MODEL)])


def test_a_like_word_that_the_model_does_not_see_as_its_class_is_only_doubted():
    detections = [found(*BOTH, names=MODEL)] * 2 + [found(BOTH[1], names=MODEL)]
    scores, _, doubts = judged(one_labelled_as("log"), detections)
    assert (scores.unknown_classes, doubts) == (("log",), [("like_name", "log", "dog")])
    # The same letters need no such evidence, and the model has missed that object.
    _, errors, doubts = judged(one_labelled_as("FireFly"), detections)
    assert (errors.counts.not_found, doubts[0][0]) == (1, "misspelt_class")


def test_another_word_is_doubted_but_may_be_another_thing():
    _, errors, doubts = judged(one_labelled_as("moth"), [found(*BOTH, names=MODEL)] * 3)
    assert (doubts, errors.counts.false) == ([("other_name", "moth", "fire fly")], 1)
    assert "--class-map 'moth=fire fly'" in next(class_doubts(errors.suspect_labels))


def test_a_model_that_mixes_up_like_named_classes_is_not_excused():
    names = ("car", "cat")
    data = labelled([(LEFT, 0), (RIGHT, 1)], [(LEFT, 0)], names=names)
    right, swapped, merged = (
        mark(
            data,
            [
                found((LEFT, a, 0.9), (RIGHT, b, 0.9), names=names),
                found((LEFT, a, 0.9), names=names),
            ],
        )
        for a, b in [(0, 1), (1, 0), (0, 0)]
    )
    assert score(correct_spelling([data], [swapped])[0]).mask_ap == 0
    new, old = correct_spelling([data, data], [merged, right])
    assert (score(new).by_class["cat"].mask_ap, score(old).mask_ap) == (0, 1)


def test_two_models_get_the_same_labels():
    data = one_labelled_as("frie fly")
    markings = [mark(data, [found(*rows, names=MODEL)] * 3) for rows in (BOTH[1:], BOTH)]
    assert [score(each).objects for each in correct_spelling([data, data], markings)] == [6, 6]


@pytest.mark.parametrize("declared", [MODEL[:1], MODEL])
def test_a_class_without_any_label_is_doubted_and_is_no_mistake(declared):
    data = labelled([(LEFT, 0)], [(LEFT, 0)], names=declared)
    unsure = found(BOTH[0], (RIGHT, 1, 0.6), names=MODEL)
    scores, errors, doubts = judged(data, [found(BOTH[0], (RIGHT, 1, 0.8), names=MODEL), unsure])
    assert doubts == [("unlabelled_class", None, "dog")]
    assert (scores.mask_ap, errors.counts.false, errors.worst_photos) == (1, 0, [])
    assert "dog (1 object)" in next(class_doubts(errors.suspect_labels))


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("box", "Boxes", True),
        ("café", "cafe", True),
        ("person", "persom", True),
        ("class_1", "Class 1", True),
        ("class1", "class2", False),
        ("grade 1", "grade 11", False),
        ("type a", "type b", False),
        ("cd4+", "cd4-", False),
        ("level 1", "level -1", False),
        ("healthy", "unhealthy", False),
        ("猫", "犬", False),
    ],
)
def test_which_names_resemble(first, second, alike):
    assert resembles(first, second) == resembles(second, first) == alike
