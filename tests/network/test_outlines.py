"""Masks move their boxes and lower their scores, and the outputs keep their contract."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy import Predictor
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.masks import paste
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.network.detector import KerasDetector
from rcnn_deploy.network.outlines import expected_overlaps, extents, reframed
from tests.networks import OUTLINES, random_network, scene

IMAGES = np.stack([scene(90, 120, seed) for seed in range(2)])
SPANS = st.lists(st.integers(0, 20), min_size=2, max_size=2, unique=True).map(sorted)


def rectangle(rows, columns, inside=1.0):
    mask = np.zeros((1, 20, 20), np.float32)
    mask[0, slice(*rows), slice(*columns)] = inside
    return mask


@settings(max_examples=25, deadline=None)
@given(SPANS, SPANS, st.floats(0.1, 1))
def test_a_rectangles_extent_is_its_own_however_faint_it_is(rows, columns, inside):
    found = 20 * extents(tf.constant(rectangle(rows, columns, inside)))[0]
    np.testing.assert_allclose(found, [columns[0], rows[0], columns[1], rows[1]], atol=1e-3)


def test_an_extent_spans_gaps_and_counts_doubtful_cells_in_part():
    mask = (
        rectangle((2, 5), (3, 6)) + rectangle((10, 12), (14, 16)) + rectangle((2, 5), (2, 3), 0.25)
    )
    np.testing.assert_allclose(20 * extents(tf.constant(mask))[0], [2.75, 2, 16, 12], atol=1e-3)
    np.testing.assert_allclose(extents(tf.zeros([1, 20, 20])), [[0, 0, 1, 1]], atol=1e-6)


def test_the_expected_overlap_is_that_of_objects_drawn_from_the_probabilities():
    random = np.random.default_rng(0)
    masks = random.choice(np.float32([0, 0.1, 0.3, 0.8, 1]), (3, 20, 20))
    objects, drawn = random.uniform(size=(500, *masks.shape)) < masks, masks > 0.5
    overlaps = (objects & drawn).sum((2, 3)) / (objects | drawn).sum((2, 3))
    np.testing.assert_allclose(expected_overlaps(tf.constant(masks)), overlaps.mean(0), atol=0.005)
    assert expected_overlaps(tf.constant(rectangle((2, 9), (4, 7)))).numpy() == pytest.approx(1)
    assert expected_overlaps(tf.zeros([1, 20, 20]) + 0.2).numpy() == pytest.approx(0, abs=1e-6)


@settings(max_examples=15, deadline=None)
@given(st.integers(0, 2**16))
def test_a_reframed_mask_is_pasted_where_it_was(seed):
    random = np.random.default_rng(seed)
    y, x = (np.indices((56, 56)) + 0.5) / 56 - random.uniform(0.45, 0.55, (2, 1, 1))
    ellipse = np.float32(1 / (1 + np.exp(30 * (np.hypot(x / 0.3, y / 0.2) - 1))))
    old = np.float32([[20, 30, 220, 130]])
    new = np.float32(old + [20, 10, -20, -10] * random.uniform(-0.5, 1, 4))
    frame = np.float32((new - [20, 30] * 2) / ([200, 100] * 2))
    moved = reframed(tf.constant(ellipse[None]), tf.constant(frame))[0].numpy()
    before, after = np.zeros((2, 160, 260), bool)
    for image, grid, box in ((before, ellipse, old), (after, moved, new)):
        patch = paste(grid, box[0], image.shape)
        image[patch.window] = patch.pixels
    assert (before & after).sum() / (before | after).sum() > 0.98


@pytest.fixture(scope="module")
def roomy():
    """Its list of objects never fills."""
    return random_network(OUTLINES.replace(max_detections=70))


def detect(network, threshold):
    found = network.detect(tf.constant(IMAGES), tf.constant(threshold, tf.float32))
    return {name: values.numpy() for name, values in found.items()}


def test_a_threshold_keeps_exactly_the_objects_whose_lowered_score_reaches_it(roomy):
    every = detect(roomy, 0.0)
    threshold = np.median(every["scores"][every["scores"] > 0])
    some = detect(roomy, threshold)
    counts = (every["scores"] >= threshold).sum(1)
    assert some["num_detections"].tolist() == counts.tolist() and counts.all()
    assert (np.diff(every["scores"]) <= 0).all()
    for name in ("boxes", "scores", "class_ids", "masks"):
        for image, count in enumerate(counts):
            np.testing.assert_allclose(
                some[name][image, :count], every[name][image, :count], 0, 1e-4
            )
            assert not some[name][image, count:].any()


def test_each_object_has_its_own_masks_box_and_score(roomy):
    plain = roomy.spec.replace(mask_margin=0, mask_box_share=0, mask_score_power=0)
    old = detect(roomy.with_spec(plain), 0.0)
    new = detect(roomy.with_spec(plain.replace(mask_box_share=0.5, mask_score_power=2)), 0.0)
    for image, count in enumerate(old["num_detections"]):
        boxes, scores, masks = (old[name][image, :count] for name in ("boxes", "scores", "masks"))
        scores = 1 / (1 / scores + expected_overlaps(tf.constant(masks)).numpy() ** -2 - 1)
        order = np.argsort(-scores, kind="stable")
        assert (order != np.arange(count)).any()
        corners, sides = np.tile(boxes[:, :2], 2), np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        fitted = (boxes + corners + sides * extents(tf.constant(masks)).numpy()) / 2
        np.testing.assert_allclose(new["scores"][image, :count], scores[order], atol=1e-6)
        np.testing.assert_allclose(new["boxes"][image, :count], fitted[order], atol=1e-3)
        assert new["class_ids"][image, :count].tolist() == old["class_ids"][image, order].tolist()


def test_a_full_list_stays_full_so_that_it_shows_as_truncated(roomy):
    plain = detect(roomy.with_spec(roomy.spec.replace(mask_score_power=0)), 0.0)
    threshold = plain["scores"][:, 2].min()
    assert not detect(roomy.with_spec(roomy.spec.replace(mask_score_power=8)), threshold)[
        "num_detections"
    ].any()
    full = roomy.with_spec(roomy.spec.replace(mask_score_power=8, max_detections=3))
    assert detect(full, threshold)["num_detections"].tolist() == [3, 3]


def test_predictors_drop_what_a_full_list_has_under_the_threshold(
    outlines_network, outlines_graph, tmp_path
):
    spec, path = outlines_network.spec, tmp_path / "model.onnx"
    path.write_bytes(checked_bytes(rewritten(outlines_graph, ModelInfo(spec=spec))))
    every = Predictor(path, "cpu")(IMAGES[0], score_threshold=0)
    threshold = float(every.confidence[-2:].mean())
    predictor = Predictor(path, "cpu", score_threshold=threshold)
    listed = predictor.session.run(IMAGES[:1], threshold)["num_detections"]
    assert listed == [spec.max_detections]
    for found in (predictor(IMAGES[0]), KerasDetector(outlines_network, threshold)(IMAGES[0])):
        assert found.truncated
        np.testing.assert_allclose(found.confidence, every.confidence[:-1], atol=1e-4)


def test_dropping_the_mask_head_drops_the_detail_too(roomy):
    boxes_only = roomy.with_spec(roomy.spec.with_overrides(["masks=false"]))
    assert "pyramid/detail/kernel" in roomy.arrays().keys() - boxes_only.arrays().keys()
    assert detect(boxes_only, 0.1)["num_detections"].all()


def test_the_context_needs_an_even_pool():
    with pytest.raises(InputError, match="even mask_pool"):
        OUTLINES.with_overrides(["mask_pool=7"])
