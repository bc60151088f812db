import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.training.batching.anchor_targets import (
    NEGATIVE,
    NEUTRAL,
    POSITIVE,
    label_anchors,
    sample_anchors,
)
from rcnn_deploy.training.batching.compact_masks import COMPACT_MASK
from rcnn_deploy.training.batching.near_boxes import near_boxes
from rcnn_deploy.training.objective.roi_targets import mask_targets, sample_rois
from tests.network.references import iou
from tests.network.test_geometry import SEEDS, random_boxes


def touches(box, others):
    return any(iou(box, other) > 0 for other in others)


@given(SEEDS, st.integers(0, 4), st.integers(0, 1), st.sampled_from([0.35, 0.5, 0.7]))
def test_anchor_labels_equal_a_plain_reference(seed, objects, crowd_count, least):
    random = np.random.default_rng(seed)
    boxes, crowds = random_boxes(random, objects), random_boxes(random, crowd_count)
    anchors = np.vstack([random_boxes(random, 60), boxes[:1] + 0.5])
    labels, matches = label_anchors(anchors, boxes, crowds, (60, 70), least)

    on_image = [(a[0] + a[2]) / 2 < 70 and (a[1] + a[3]) / 2 < 60 for a in anchors]
    table = np.array(
        [[iou(a, b) * on for b in boxes] for a, on in zip(anchors, on_image, strict=True)]
    )
    for index, (anchor, row) in enumerate(zip(anchors, table, strict=True)):
        is_favourite = any((row > 0) & np.isclose(row, table.max(0), rtol=1e-5, atol=0))
        if row.max(initial=0) >= least or is_favourite:
            assert (labels[index], matches[index]) == (POSITIVE, row.argmax())
        elif row.max(initial=0) < 0.3 and on_image[index] and not touches(anchor, crowds):
            assert labels[index] == NEGATIVE
        else:
            assert labels[index] == NEUTRAL


@given(st.integers(0, 20), st.integers(0, 20))
def test_at_most_half_the_sampled_anchors_are_positive(positives, negatives):
    labels = np.array([POSITIVE] * positives + [NEUTRAL] * 5 + [NEGATIVE] * negatives)
    chosen = sample_anchors(labels, 16, np.random.default_rng(0))
    taken = min(positives, 8)
    assert len(set(chosen)) == len(chosen)
    assert list(labels[chosen]) == [POSITIVE] * taken + [NEGATIVE] * min(negatives, 16 - taken)


@given(SEEDS, st.integers(0, 3), st.sampled_from([6, 30, 90]))
def test_sampled_rois_equal_a_plain_reference(seed, objects, count):
    random = np.random.default_rng(seed)
    boxes, crowds = random_boxes(random, objects), random_boxes(random, 1)
    proposals = np.vstack([random_boxes(random, 30), *(boxes + shift for shift in (0.1, 0.2, 0.3))])
    padding = np.zeros((2, 4), np.float32)
    class_ids = np.int32([*range(objects), -1, -1])
    rois = sample_rois(
        np.vstack([proposals, padding])[None],
        np.vstack([boxes, padding])[None],
        class_ids[None],
        np.vstack([crowds, padding])[None],
        count,
        [seed, 1],
    )

    def label(box):
        overlaps = [iou(box, other) for other in boxes]
        if max(overlaps, default=0) >= 0.5:
            return 1 + int(np.argmax(overlaps))
        return -1 if touches(box, crowds) else 0

    available = np.array([label(box) for box in np.vstack([proposals, boxes])])
    positives = min((available > 0).sum(), count // 3)
    used = positives + min((available == 0).sum(), count - positives)
    got_boxes, labels = rois.boxes[0].numpy(), rois.labels[0].numpy()
    assert list(np.sign(labels)) == [1] * positives + [0] * (used - positives) + [-1] * (
        count - used
    )
    assert list(labels[:used]) == [label(box) for box in got_boxes[:used]]
    assert list(rois.objects[0, :positives]) == list(labels[:positives] - 1)
    best = [max((iou(box, other) for other in boxes), default=0) for box in got_boxes[:used]]
    np.testing.assert_allclose(rois.overlaps[0, :used], best, atol=1e-5)
    assert len(np.unique(got_boxes[:used], axis=0)) == used


@given(SEEDS)
def test_near_boxes_stay_near_and_favour_the_heavier_object(seed):
    boxes = np.float32([[0, 0, 10, 40], [100, 100, 300, 110]])
    near = near_boxes(boxes, np.array([1.0, 9.0]), 200, np.random.default_rng(seed))
    overlaps = np.array([[iou(box, own) for own in boxes] for box in near])
    assert 0.35 < overlaps.max(1).min() < 0.7 and 150 < overlaps.argmax(1).sum() < 200
    assert not near_boxes(boxes[:0], np.zeros(0), 3, np.random.default_rng(seed)).any()


def test_no_gradient_flows_through_proposals():
    proposals = tf.constant(random_boxes(np.random.default_rng(0), 1, 5))
    with tf.GradientTape() as tape:
        tape.watch(proposals)
        rois = sample_rois(
            proposals,
            np.float32(proposals),
            np.zeros((1, 5), np.int32),
            tf.zeros([1, 1, 4]),
            6,
            [0, 0],
        )
    assert tape.gradient(rois.boxes, proposals) is None


def test_a_solid_rectangle_is_all_ones_and_zero_beyond_itself():
    solid, extent = np.full((2, COMPACT_MASK, COMPACT_MASK), 255, np.uint8), [10, 20, 38, 48]
    exact, wider = mask_targets(
        solid, np.float32([extent] * 2), np.float32([extent, [10, 6, 66, 62]]), 28
    )
    assert exact.numpy().all()
    expected = np.zeros((28, 28))
    expected[7:21, :14] = 1
    np.testing.assert_array_equal(wider, expected)


@given(SEEDS)
def test_a_mask_target_is_the_mask_seen_through_the_roi(seed):
    random = np.random.default_rng(seed)
    mask = random.integers(0, 2, (COMPACT_MASK, COMPACT_MASK), np.uint8)
    left, top = random.integers(0, COMPACT_MASK - 28, 2)
    extent = np.float32([[100, 50, 100 + 2 * COMPACT_MASK, 50 + COMPACT_MASK]])
    roi = np.float32([[100 + 2 * left, 50 + top, 100 + 2 * (left + 28), 50 + top + 28]])
    (target,) = mask_targets(255 * mask[None], extent, roi, 28)
    np.testing.assert_array_equal(target, mask[top : top + 28, left : left + 28])


def test_no_tensor_grows_with_the_square_of_the_objects():
    def sample():
        boxes, class_ids = tf.ones([1, 9000, 4]), tf.ones([1, 9000], tf.int32)
        return sample_rois(tf.ones([1, 50, 4]), boxes, class_ids, boxes, 32, [0, 0])

    operations = tf.function(sample).get_concrete_function().graph.get_operations()
    sizes = [tensor.shape.num_elements() or 0 for each in operations for tensor in each.outputs]
    assert max(sizes) == 50 * 9000 * 2
