"""What only imported networks ask of anchors and proposals."""

import numpy as np
import tensorflow as tf

from rcnn_deploy.network.anchors import anchors_at, count_anchors
from rcnn_deploy.network.layers.rpn import objectness
from rcnn_deploy.network.preprocess import lay_out
from rcnn_deploy.network.proposals import Proposer
from tests.networks import SMALL

CANVAS = tf.constant([64, 64])


def test_each_level_can_have_sizes_of_its_own():
    sizes = np.array([[8, 10], [16, 20], [32, 40], [64, 81], [128, 161]])
    spec = SMALL.replace(
        anchor_ratios=(1,),
        rpn_levels=(3, 5, 6),
        anchor_scales=(1, 1.25),
        anchor_corrections=(sizes / np.outer(sizes[:, 0], (1, 1.25))).ravel().tolist(),
    )
    boxes = anchors_at(spec, tf.range(count_anchors(spec, 64, 64)), CANVAS).numpy()
    expected = np.repeat(sizes[[1, 3, 4]], (64, 4, 1), axis=0).ravel()
    np.testing.assert_allclose(boxes[:, 2] - boxes[:, 0], expected, atol=1e-4)


def test_proposals_under_the_least_score_are_dropped():
    spec = SMALL.replace(proposals_by_level=True, proposals=50)
    logits = np.random.default_rng(0).normal(size=(1, count_anchors(spec, 64, 64))).astype("f4")

    def choose(spec):
        deltas = tf.zeros((*logits.shape, 4))
        proposer = Proposer(spec, deltas, CANVAS, lay_out(spec, tf.zeros((1, 64, 64, 3))))
        return proposer.choose_by_level(tf.constant(logits), tf.zeros((1, 64, 64, 3))).numpy()[0]

    every = choose(spec)
    expected = np.where(1 / (1 + np.exp(-logits[0, every])) >= 0.9, every, -1)
    assert 0 < (expected >= 0).sum() < (every >= 0).sum()
    assert np.array_equal(choose(spec.replace(min_proposal_score=0.9)), expected)


def test_sigmoids_near_one_tie_and_the_earlier_anchor_wins():
    spec = SMALL.replace(proposals_by_level=True, proposal_nms=1.0, proposals=3)
    logits = np.zeros((1, count_anchors(spec, 64, 64)), np.float32)
    logits[0, [5, 50, 500]] = 10, 20, 30

    def choose(spec, scores):
        proposer = Proposer(
            spec, tf.zeros((*logits.shape, 4)), CANVAS, lay_out(spec, tf.zeros((1, 64, 64, 3)))
        )
        return proposer.choose_by_level(scores, tf.zeros((1, 64, 64, 3))).numpy()[0].tolist()

    assert choose(spec, tf.constant(logits)) == [500, 50, 5]
    spec = spec.replace(proposal_ranking="sigmoid")
    assert choose(spec, objectness(logits)) == [50, 500, 5]
    assert choose(spec.replace(min_proposal_score=0.99999), objectness(logits)) == [50, 500, -1]
