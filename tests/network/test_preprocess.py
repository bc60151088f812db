import cv2
import numpy as np
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image

from rcnn_deploy.core.canvas import place
from rcnn_deploy.network.preprocess import lay_out, to_canvas, to_image
from tests.networks import CASCADE, IMPORTED, SAMPLED, SMALL, VARYING, scene

SIDES = st.integers(1, 300)
SPECS = st.sampled_from(
    [
        SMALL,
        IMPORTED,
        SAMPLED,
        VARYING,
        CASCADE,
        SMALL.replace(short_side=100, long_side=333, shared_canvases=True),
        IMPORTED.replace(canvas="fit", short_side=0, long_side=200, shared_canvases=True),
        IMPORTED.replace(
            canvas="fit", canvas_multiple=64, long_side=0, short_side=0, min_scale=1.5
        ),
    ]
)


def grey_levels(spec, image):
    images = tf.constant(image[None])
    canvas = to_canvas(spec, images, lay_out(spec, images))[0].numpy()
    return np.rint(canvas * spec.pixel_std + spec.pixel_mean)


@given(SPECS, SIDES, SIDES)
def test_the_graph_lays_out_as_python_does(spec, height, width):
    layout, expected = lay_out(spec, tf.zeros([1, height, width, 3])), place(spec, height, width)
    assert [tuple(field.numpy()) for field in layout[1:3]] == list(vars(expected).values())


@given(SIDES, SIDES)
def test_the_canvas_is_a_bilinear_resize_on_black(height, width):
    image, placement = scene(height, width), place(SMALL, height, width)
    rows, columns = placement.resized
    expected = np.zeros((*placement.canvas, 3))
    expected[:rows, :columns] = cv2.resize(np.float32(image), (columns, rows))
    assert np.abs(grey_levels(SMALL, image) - expected).max() < 0.52


def test_a_zero_border_darkens_the_rim_down_to_the_darkest_value():
    image = np.full((48, 48, 3), 240, np.uint8)
    # Doubled and centred, the first row lies at 16 and is a quarter border: 180.
    for darkest, rim in ((0, 180), (200, 200)):
        image[24, 24] = darkest
        assert list(grey_levels(IMPORTED, image)[15:18, 30, 0]) == [0, rim, 240]


@given(SPECS, st.integers(20, 300), st.integers(20, 300))
def test_the_window_maps_back_to_the_whole_image(spec, height, width):
    layout = lay_out(spec, tf.zeros([1, height, width, 3]))
    window = tf.concat([layout.near, layout.far - spec.corner_offset], 0)
    np.testing.assert_allclose(to_image(spec, window, layout), [0, 0, width, height], atol=1e-3)


@given(st.integers(1, 900), st.integers(1, 900))
def test_antialiasing_is_pillows_to_the_last_grey_level(height, width):
    image, placement = scene(height, width), place(VARYING, height, width)
    rows, columns = placement.resized
    expected = np.rint(np.full((*placement.canvas, 3), VARYING.pixel_mean))
    # In two calls, because Pillow 13 takes some tall images down first.
    across = Image.fromarray(image).resize((columns, height), Image.BILINEAR)
    expected[:rows, :columns] = across.resize((columns, rows), Image.BILINEAR)
    np.testing.assert_array_equal(grey_levels(VARYING, image), expected)


@given(st.integers(1, 900), st.integers(1, 900), st.sampled_from([96, 601]))
@example(192, 256, 96)  # Halved exactly, for which OpenCV has other code.
@example(40, 9000, 601)  # Far positions lose digits in float32.
def test_fixed_point_is_opencvs_to_the_last_grey_level(height, width, side):
    spec = CASCADE.replace(short_side=side, long_side=side * 4 // 3)
    image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    rows, columns = place(spec, height, width).resized
    got = grey_levels(spec, image)[:rows, :columns]
    np.testing.assert_array_equal(got, cv2.resize(image, (columns, rows)))


def test_working_out_the_scale_first_tips_some_halves():
    spec, tipped = CASCADE.replace(short_side=800, long_side=1333), 0
    other = spec.replace(size_rounding="half_up")
    for width in range(200, 3000, 2):
        height = width // 2
        scale = min(1333 / width, 800 / height)
        resized = place(spec, height, width).resized
        assert resized == (int(height * scale + 0.5), int(width * scale + 0.5))
        tipped += resized != place(other, height, width).resized
    assert tipped


@given(SIDES, SIDES)
def test_a_shared_canvas_only_adds_padding_below_and_to_the_right(height, width):
    spec, image = (
        IMPORTED.replace(canvas="fit", short_side=100, long_side=333),
        scene(height, width),
    )
    own, shared = (grey_levels(spec.replace(shared_canvases=on), image) for on in (False, True))
    assert set(shared.shape[:2]) <= {128, 192, 256, 320, 352}
    np.testing.assert_array_equal(shared[: own.shape[0], : own.shape[1]], own)
    assert shared.sum() == own.sum()
