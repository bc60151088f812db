import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.network.anchors import anchors_at, count_anchors
from rcnn_deploy.network.geometry import apply_deltas, deltas_between
from rcnn_deploy.network.preprocess import lay_out
from rcnn_deploy.network.selection import BoxHeadOutputs, choose_candidates
from rcnn_deploy.network.suppression import suppress
from tests.network.references import greedy_nms
from tests.networks import IMPORTED, SMALL

SEEDS = st.integers(0, 10_000)


def random_boxes(random, *shape):
    near = random.uniform(0, 60, (*shape, 2))
    return np.float32(np.concatenate([near, near + random.uniform(1, 40, near.shape)], -1))


@pytest.mark.parametrize("spec", [SMALL, IMPORTED.replace(anchor_stride=2, rpn_levels=(3, 5, 6))])
def test_anchors_go_by_level_row_column_and_ratio(spec):
    height, width, expected = 96, 160, []
    for level in spec.rpn_levels:
        stride, size = spec.anchor_stride * 2**level, spec.anchor_sizes[level - 2]
        shift = stride / 2 if spec.anchor_position == "centre" else 0
        cells = itertools.product(range(0, height, stride), range(0, width, stride))
        for (y, x), ratio in itertools.product(cells, spec.anchor_ratios):
            centre, half = np.array([x, y]) + shift, size * np.array([ratio, 1 / ratio]) ** 0.5 / 2
            expected.append([*(centre - half), *(centre + half - spec.corner_offset)])
    assert count_anchors(spec, height, width) == len(expected)
    got = anchors_at(spec, tf.range(len(expected)), tf.constant([height, width]))
    np.testing.assert_allclose(got, expected, atol=1e-4)


@given(SEEDS)
def test_deltas_take_a_box_to_its_target(seed):
    boxes, targets = random_boxes(np.random.default_rng(seed), 2, 5)
    spec, scale = SMALL.replace(max_size_delta=20), (0.1, 0.1, 0.2, 0.2)
    moved = apply_deltas(spec, boxes, deltas_between(boxes, targets, scale), scale)
    np.testing.assert_allclose(moved, targets, atol=1e-3)


def test_shrinking_is_limited_only_where_the_spec_says_so():
    box, deltas = tf.constant([[0.0, 0, 8, 8]]), tf.constant([[0.0, 0, 3, -3]]) * np.log(2)
    for limited, height in ((False, 1), (True, 4)):
        spec = SMALL.replace(max_size_delta=np.log(2), limit_shrinking=limited)
        (moved,) = apply_deltas(spec, box, deltas, (1, 1, 1, 1)).numpy()
        np.testing.assert_allclose(moved[2:] - moved[:2], [16, height], atol=1e-5)


@given(SEEDS, st.integers(1, 30), st.integers(1, 12))
def test_suppression_is_greedy_for_each_image(seed, count, limit):
    boxes = random_boxes(np.random.default_rng(seed), 2, count)
    positions, real = suppress(tf.constant(boxes), 0.3, limit)
    for index in range(2):
        assert list(positions[index][real[index]]) == greedy_nms(boxes[index], 0.3, limit)


@pytest.mark.parametrize(
    ("choice", "expected"), [("best", [0, 5, -1, -1]), ("every", [0, 5, 6, -1])]
)
def test_selection_suppresses_within_a_class_only(choice, expected):
    spec = SMALL.replace(proposals=5, max_detections=4, class_choice=choice)
    proposals = [[10, 10, 50, 50]] * 3 + [[60, 60, 90, 90], [0, 60, 30, 90]]
    # A cat; a weaker cat and a dog on the same spot; a cat that is likelier background; padding.
    probabilities = [[0.1, 0.9, 0], [0.2, 0.8, 0], [0.3, 0, 0.7], [0.6, 0.4, 0], [0, 1, 0]]
    real = tf.constant([[True] * 4 + [False]])
    head = BoxHeadOutputs(
        tf.constant([proposals], tf.float32),
        real,
        tf.math.log([probabilities]),
        tf.constant([probabilities]),
        tf.zeros([1, 5, 2, 4]),
    )
    layout = lay_out(spec, tf.zeros([1, 96, 96, 3], tf.uint8))
    assert list(choose_candidates(spec, head, layout, tf.constant(0.4))[0]) == expected
