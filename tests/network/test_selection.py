import numpy as np
import pytest
import tensorflow as tf

from rcnn_deploy.network.layers.heads import BoxHead
from rcnn_deploy.network.preprocess import lay_out
from rcnn_deploy.network.selection import BoxHeadOutputs, choose_candidates
from tests.networks import SMALL

SPEC = SMALL.replace(class_names=("cat",), max_detections=2)
LEFT, RIGHT, EMPTY = [0, 0, 20, 20], [50, 0, 70, 20], [30, 5, 30, 9]


def chosen(spec, boxes):
    """From proposals whose scores fall in their order."""
    scores = np.linspace(0.9, 0.6, len(boxes), dtype=np.float32)
    probabilities = tf.constant(np.stack([1 - scores, scores], 1)[None])
    real, deltas = tf.ones([1, len(boxes)], tf.bool), tf.zeros([1, len(boxes), 1, 4])
    head = BoxHeadOutputs(tf.constant([boxes], tf.float32), real, None, probabilities, deltas)
    layout = lay_out(spec, tf.zeros([1, 96, 128, 3]))
    return choose_candidates(spec, head, layout, tf.constant(0.5))[0].numpy().tolist()


def test_all_candidates_reach_an_object_behind_many_duplicates():
    boxes = [LEFT] * 30 + [RIGHT]
    assert chosen(SPEC, boxes) == [0, -1]
    assert chosen(SPEC.replace(all_candidates=True), boxes) == [0, 30]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, [0, 1]), ({"min_box_side": 0.01}, [1, 2]), ({"drop_empty_boxes": True}, [1, -1])],
)
def test_an_empty_box_uses_a_slot_unless_it_goes_before_nms(changes, expected):
    assert chosen(SPEC.replace(**changes), [EMPTY, LEFT, RIGHT]) == expected


def test_hidden_classes_share_the_softmax_and_may_be_the_likeliest():
    spec = SPEC.replace(hidden_classes=2)
    head = BoxHead("box_head", spec, spec.layer_table())
    shares = np.float32([[0.1, 0.3, 0.4, 0.2], [0.3, 0.4, 0.1, 0.2]])
    np.testing.assert_allclose(head.probabilities(np.log(shares)), [[0.4, 0.3], [0.3, 0.4]], 1e-6)
