import functools

import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import tf2onnx
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.contract import OPSET
from rcnn_deploy.network.roi_align import FeatureTable
from tests.network.references import level_of, roi_align, sampled_roi_align
from tests.networks import IMPORTED, SMALL

CANVAS = (256, 320)
SPECS = {"centres": SMALL, "corners": IMPORTED, "unaligned": SMALL.replace(roi_grid="unaligned")}
ENGINES = pytest.mark.parametrize("engine", ["keras", "onnx"])


@functools.cache
def aligner(engine, grid, size, samples=1, per_image=0):
    def align(p2, p3, p4, p5, boxes, image_ids):
        table = FeatureTable(SPECS[grid], [p2, p3, p4, p5], 4 * tf.shape(p2)[1:3])
        return table.align(boxes, image_ids, size, samples, per_image)

    signature = [tf.TensorSpec([None, None, None, 2], name=f"p{n}") for n in range(2, 6)]
    signature += [tf.TensorSpec([None, 4], name="boxes"), tf.TensorSpec([None], tf.int32, "ids")]
    function = tf.function(align, input_signature=signature, autograph=False)
    if engine == "keras":
        return lambda *arrays: function(*arrays).numpy()
    model, _ = tf2onnx.convert.from_function(function, signature, opset=OPSET)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    names = [spec.name for spec in signature]
    return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))[0]


def random_maps(batch, seed=0):
    random = np.random.default_rng(seed)
    shapes = [(batch, CANVAS[0] >> level, CANVAS[1] >> level, 2) for level in range(2, 6)]
    return [random.standard_normal(shape, np.float32) for shape in shapes]


def ramps(batch):
    """Channel 0 is the column and channel 1 the row, plus 1000 an image and 100 a level."""
    maps = []
    for level, blank in enumerate(random_maps(batch), start=2):
        image, row, column = np.indices(blank.shape[:3])
        maps.append(np.float32(np.stack([column, row], -1) + 100 * level + 1000 * image[..., None]))
    return maps


@ENGINES
def test_ramp_on_every_level_of_every_image(engine):
    # With level 4 at 56 pixels, sides of 16, 32, 64 and 128 go to P2, P3, P4 and P5. Each box is
    # four cells wide from cell edge 1, so its halves are centred on edges 2 and 4, which are
    # cell positions 1.5 and 3.5.
    levels, images = [5, 2, 4, 3, 2], [0, 1, 1, 0, 0]
    boxes = np.float32([np.array([1, 1, 5, 5]) << level for level in levels])
    pooled = aligner(engine, "centres", 2)(*ramps(2), boxes, np.int32(images))
    for got, level, image in zip(pooled, levels, images, strict=True):
        got = got - 100 * level - 1000 * image
        np.testing.assert_allclose(got[..., 0], [[1.5, 3.5], [1.5, 3.5]], atol=1e-3)
        np.testing.assert_allclose(got[..., 1], [[1.5, 1.5], [3.5, 3.5]], atol=1e-3)


@ENGINES
def test_ramp_with_samples_on_the_corners(engine):
    # The whole canvas goes to P5, which is 10 cells wide and 8 high.
    whole = np.float32([[0, 0, 319, 255]])
    (pooled,) = aligner(engine, "corners", 7)(*ramps(1), whole, np.int32([0])) - 500
    np.testing.assert_allclose(pooled[0, :, 0], [0, 1.5, 3, 4.5, 6, 7.5, 9], atol=1e-3)
    np.testing.assert_allclose(pooled[:, 0, 1], np.arange(7) * 7 / 6, atol=1e-3)


@ENGINES
def test_equals_crop_and_resize_on_all_levels_in_a_batch(engine):
    random = np.random.default_rng(1)
    near = random.uniform(0, 100, (80, 2))
    boxes = np.float32(np.hstack([near, near + 2 ** random.uniform(2, 7.2, (80, 1))]))
    images, maps = random.integers(0, 3, 80, np.int32), random_maps(3)
    levels = [level_of(IMPORTED, box, CANVAS) for box in boxes]
    assert set(levels) == {2, 3, 4, 5}
    normalised = (boxes / [319, 255, 319, 255])[:, [1, 0, 3, 2]]
    expected = [
        tf.image.crop_and_resize(maps[level - 2], [box], [image], (7, 7))[0]
        for box, image, level in zip(normalised, images, levels, strict=True)
    ]
    pooled = aligner(engine, "corners", 7)(*maps, boxes, images)
    np.testing.assert_allclose(pooled, expected, atol=1e-4)


@ENGINES
@pytest.mark.parametrize(("grid", "size"), [("centres", 2), ("corners", 7)])
@given(
    x=st.sampled_from([0, 0.3, 17.5, 318, 319, 320]),
    y=st.sampled_from([0, 101.2, 255, 256]),
    width=st.sampled_from([0, 0.01, 1.5, 33, 320]),
    height=st.sampled_from([0, 0.7, 47, 256]),
)
def test_tiny_empty_and_edge_boxes_equal_numpy(engine, grid, size, x, y, width, height):
    box, maps = np.float32([x, y, min(x + width, 320), min(y + height, 256)]), random_maps(2)
    (pooled,) = aligner(engine, grid, size)(*maps, box[None], np.int32([1]))
    expected = roi_align(SPECS[grid], maps, box.astype(float), 1, size, CANVAS)
    np.testing.assert_allclose(pooled, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("engine", "grid", "samples"),
    [
        ("keras", "centres", 0),
        ("keras", "unaligned", 0),
        ("keras", "unaligned", 2),
        ("onnx", "unaligned", 2),
    ],
)
def test_several_samples_equal_numpy_on_long_thin_empty_and_edge_boxes(engine, grid, samples):
    random = np.random.default_rng(2)
    near = random.uniform(-60, 330, (140, 2))
    sides = 2 ** random.uniform(-3, 9, (140, 2))
    boxes = np.float32(np.hstack([near, near + sides]).clip(0, CANVAS[::-1] * 2))
    boxes[:3] = [[0, 0, 320, 256], [0, 100, 320, 101], [319, 0, 320, 256]]
    images, maps = np.arange(140, dtype=np.int32) // 70, random_maps(2)
    expected = [
        sampled_roi_align(SPECS[grid], maps, box.astype(float), image, 3, CANVAS, samples)
        for box, image in zip(boxes, images, strict=True)
    ]
    pooled = aligner(engine, grid, 3, samples, 70)(*maps, boxes, images)
    np.testing.assert_allclose(pooled, expected, atol=1e-4)


def test_a_box_without_area_can_be_pooled_to_zeros():
    boxes = tf.constant([[8.0, 8, 8, 40], [8, 8, 40, 8], [8, 8, 8.01, 40]])
    sampled, zeroed = (
        FeatureTable(SMALL.replace(empty_rois=rule), random_maps(1), tf.constant(CANVAS))
        .align(boxes, tf.zeros(3, tf.int32), 2, samples=0)
        .numpy()
        for rule in ("sampled", "zeros")
    )
    assert sampled.all() and not zeroed[:2].any()
    np.testing.assert_array_equal(zeroed[2], sampled[2])
