import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays

from rcnn_deploy import Detections
from rcnn_deploy.core.masks import Patch, RleMask
from rcnn_deploy.core.measuring.shape import measure


def sampled(inside, reach, shift):
    """The measurements of a shape around (300, 200) + `shift`, from its pixels' centres."""
    reach = math.ceil(reach) + 2
    y, x = np.mgrid[-reach:reach, -reach:reach] + 0.5
    return measure(Patch(200 - reach, 300 - reach, inside(x - shift[0], y - shift[1])))


def rectangle(length, width, degrees, shift):
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))

    def inside(x, y):
        return (abs(x * cos + y * sin) < length / 2) & (abs(y * cos - x * sin) < width / 2)

    return sampled(inside, math.hypot(length, width) / 2, shift)


@pytest.mark.parametrize("radius", [10, 12.3, 17.5, 30, 100])
@pytest.mark.parametrize("shift", [(0, 0), (0.5, 0.5), (0.2, 0.9)])
def test_a_disc(radius, shift):
    disc = sampled(lambda x, y: np.hypot(x, y) < radius, radius, shift)
    assert disc.area == pytest.approx(math.pi * radius**2, rel=0.03)
    assert disc[1:3] == pytest.approx((300 + shift[0], 200 + shift[1]), abs=0.2)
    assert disc.perimeter == pytest.approx(2 * math.pi * radius, rel=0.025)
    assert (disc.length, disc.width) == pytest.approx((2 * radius, 2 * radius), abs=1.2)


@pytest.mark.parametrize(("length", "width"), [(60.4, 20.6), (50, 50), (150, 33.3)])
@pytest.mark.parametrize("degrees", [0, 1, 22.5, 30, 45, 90, 117])
def test_a_rectangle_at_any_angle(length, width, degrees):
    found = rectangle(length, width, degrees, (0.3, 0.6))
    assert found.perimeter == pytest.approx(2 * (length + width), rel=0.035)
    assert (found.length, found.width) == pytest.approx((length, width), abs=1.2)


@pytest.mark.parametrize(("length", "width"), [(200, 80), (100, 3), (100, 1.5)])
def test_no_angle_is_favoured_and_the_errors_cancel(length, width):
    shifts = np.random.default_rng(0).random((31, 2))
    found = [rectangle(length, width, 3 * i, shift) for i, shift in enumerate(shifts)]
    _, _, _, perimeters, lengths, widths = np.array(found).T
    np.testing.assert_allclose(perimeters, 2 * (length + width), rtol=0.025)
    np.testing.assert_allclose(widths, width, atol=0.7)
    assert perimeters.mean() == pytest.approx(2 * (length + width), rel=0.012)
    assert lengths.mean() == pytest.approx(length, abs=1)
    assert widths.mean() == pytest.approx(width, abs=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 2), (20, 40)])
def test_an_upright_block_is_as_large_as_its_pixels(shape):
    found = measure(Patch(5, 7, np.ones(shape, bool)))
    assert found[:3] == (math.prod(shape), 7 + shape[1] / 2, 5 + shape[0] / 2)
    assert (found.length, found.width) == (max(shape), min(shape))


def test_every_part_and_hole_has_a_border():
    def ring_and_disc(x, y):
        return (abs(np.hypot(x, y) - 30) < 10) | (np.hypot(x - 70, y) < 20)

    found = sampled(ring_and_disc, 90, (0.3, 0.4))
    assert found.perimeter == pytest.approx(2 * math.pi * (40 + 20 + 20), rel=0.015)
    assert (found.length, found.width) == pytest.approx((130, 80), abs=4)


@given(arrays(bool, (6, 7)).filter(np.any))
def test_any_speck_has_a_possible_shape(pixels):
    found = measure(Patch(0, 0, pixels))
    assert found.length >= found.width > 0
    assert found.perimeter + 0.01 >= math.sqrt(4 * math.pi * found.area)


def test_records_hold_plain_values_and_invent_none():
    blocks = (np.ones((20, 40), bool), np.zeros((1, 1), bool))
    rle = [RleMask.from_patch(Patch(5, 7, pixels), (50, 60)).coco() for pixels in blocks]
    labels = ([[7, 5, 47, 25], [1, 2, 3, 4]], [1, 0], ["a", "b"], (50, 60))
    found = Detections.from_labels(*labels, rle)
    found.source, found.frame, found.time = "clip.mp4", 3, 0.3
    block, blank = json.loads(json.dumps(found[:].to_records()))
    assert block == {
        **{"source": "clip.mp4", "frame": 3, "time": 0.3, "class_id": 1, "class_name": "b"},
        **{"confidence": None, "x1": 7, "y1": 5, "x2": 47, "y2": 25, "area": 800},
        **{"centroid_x": 27, "centroid_y": 15, "length": 40, "width": 20},
        **{"object_id": 1, "label_area": 800},
        "perimeter": pytest.approx(120, rel=0.02),
    }
    assert list(blank.values())[-8:] == [0, *[None] * 5, 2, 0]
    boxes_only = Detections.from_labels(*labels).to_records()
    assert [list(row.values())[-9:] for row in boxes_only] == [
        [y2, *[None] * 6, id_, None] for y2, id_ in ((25, 1), (4, 2))
    ]
    assert found[:0].to_records() == []
