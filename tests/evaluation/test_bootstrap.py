import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given

from rcnn_deploy.evaluation import bootstrap
from rcnn_deploy.evaluation.average_precision import average_precision, score
from rcnn_deploy.evaluation.bootstrap import ap_margin, weighted_ap
from rcnn_deploy.evaluation.marking import mark
from tests.evaluation.boxes import LEFT, RIGHT, found, labelled, scenes


@given(scenes())
def test_a_weighted_photo_scores_as_that_many_copies_of_it(scene):
    data, detections = scene
    random = np.random.default_rng(0)
    # With ties, the order of the copies would count.
    detections = [replace(d, confidence=random.random(len(d), np.float32)) for d in detections]
    weights = random.integers(0, 4, (4, len(data)))
    weights[0] = 1
    for times, ap in zip(weights, weighted_ap(mark(data, detections), weights), strict=True):
        drawn = np.repeat(np.arange(len(data)), times)
        copies = replace(data, samples=tuple(data.samples[index] for index in drawn))
        if copies.has_objects:
            expected = average_precision(copies, [detections[index] for index in drawn]).mask_ap
            assert ap == pytest.approx(expected)
        else:
            assert math.isnan(ap)


def marked(finds):
    """Photos of a cat and a dog. The cat is always found, and the dog where `finds` says."""
    data = labelled(*[[(LEFT, 0), (RIGHT, 1)]] * len(finds), masks=False)
    return mark(data, [found((LEFT, 0, 0.9), *[(RIGHT, 1, 0.9)] * int(dog)) for dog in finds])


def test_the_margin_is_that_of_a_paired_t_test_where_ap_is_a_mean():
    old, new = np.ones(40), np.arange(40) >= 10
    expected = 2.023 * np.std((new - old) / 2, ddof=1) / math.sqrt(40)
    assert ap_margin(marked(new), marked(old)) == pytest.approx(expected, rel=0.1)


def test_photos_that_both_models_fail_on_add_no_doubt():
    half = marked(np.arange(20) % 2)
    assert score(half).box_ap < 0.8 and ap_margin(half, half) == 0


def test_one_photo_gives_no_interval_and_two_a_wide_one():
    assert ap_margin(marked([1]), marked([0])) == math.inf
    assert ap_margin(marked([1, 1]), marked([0, 1])) > 1


def test_working_in_parts_changes_nothing(monkeypatch):
    pair = marked(np.arange(9) % 2), marked(np.ones(9))
    whole = ap_margin(*pair)
    monkeypatch.setattr(bootstrap, "_VALUES_AT_ONCE", 70)
    assert ap_margin(*pair) == pytest.approx(whole)
