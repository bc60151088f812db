import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.labels.geometry import ellipse, rasterise, rectangle
from rcnn_deploy.data.labels.outlines import as_polygons, bridged, has_holes, simplified, traced

masks = arrays(bool, st.tuples(st.integers(1, 12), st.integers(1, 12))).filter(np.any)


def filled(rings, shape):
    return rasterise(as_polygons(rings), *shape).mask()


def iou(one, other):
    return (one & other).sum() / (one | other).sum()


@given(masks)
def test_one_bridged_ring_fills_to_exactly_any_mask(mask):
    assert np.array_equal(filled([bridged(traced(RleMask.from_mask(mask)))], mask.shape), mask)


@given(masks, st.sampled_from([1, 2, 5, 23]), st.booleans())
def test_a_simplified_outline_keeps_any_shape(mask, scale, smooth):
    how = cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST
    mask = cv2.resize(mask.astype(np.float32), None, fx=scale, fy=scale, interpolation=how) >= 0.5
    rings = simplified(RleMask.from_mask(mask))
    assert iou(filled(rings, mask.shape), mask) >= 0.96
    assert all(len(ring) >= 3 for ring in rings)


@pytest.mark.parametrize("radius", [6, 15, 60, 900])
def test_a_disc_of_any_size_takes_few_points(radius):
    (ring,) = simplified(rasterise((ellipse(1000.3, 999.6, radius, radius),), 2000, 2000))
    assert 8 <= len(ring) <= 24


def test_a_rectangle_is_its_four_corners():
    (ring,) = simplified(rasterise((rectangle((3, 5, 40, 26)),), 30, 40))
    assert sorted(ring.tolist()) == [[3, 5], [3, 26], [40, 5], [40, 26]]


def test_specks_and_pinholes_go_but_parts_holes_and_thin_arms_stay():
    mask = np.zeros((300, 400), bool)
    mask[10:210, 10:210] = mask[250:290, 20:60] = mask[100:106, 210:390] = True
    mask[50:80, 50:80] = False
    noisy = mask.copy()
    noisy[150, 150], noisy[280, 300] = False, True
    rings = simplified(RleMask.from_mask(noisy))
    assert len(rings) == 2
    assert np.array_equal(filled(rings, mask.shape), mask)


def test_a_notch_is_no_hole():
    mask = np.ones((3, 3), bool)
    mask[1, 1] = False
    assert has_holes(RleMask.from_mask(mask))
    mask[0, 1] = False
    assert not has_holes(RleMask.from_mask(mask))
