import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from rcnn_deploy.core.masks import RleMask, run_lengths
from rcnn_deploy.data.files.mask_images import split_objects
from rcnn_deploy.data.labels.geometry import ellipse, extent, rasterise

masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)).filter(np.any)


@given(masks)
def test_a_crop_is_the_mask_cut_to_its_extent(mask):
    patch = RleMask.from_mask(mask).patch()
    crop, top, left = patch.pixels, patch.top, patch.left
    rows, columns = np.nonzero(mask)
    assert (top, left) == (rows.min(), columns.min())
    assert np.array_equal(crop, mask[top : rows.max() + 1, left : columns.max() + 1])
    assert crop.base is None


@given(masks)
def test_the_runs_of_a_mask_picture_equal_pycocotools(mask):
    runs = split_objects(mask, "mask", 0, mask.shape[1])[1]
    assert runs == RleMask.from_mask(mask)
    assert np.array_equal(runs.mask(), mask)


@given(st.lists(st.integers(1, 5_000_000), min_size=1, max_size=20))
def test_run_text_unpacks_to_what_pycocotools_packed(lengths):
    rle = coco_mask.frPyObjects({"counts": lengths, "size": [sum(lengths), 1]}, sum(lengths), 1)
    assert run_lengths(RleMask.from_coco(rle).counts).tolist() == lengths


def test_an_ellipse_has_its_area_and_turns_clockwise():
    assert extent((ellipse(50, 40, 30, 10),)) == pytest.approx((20, 30, 80, 50))
    mask = rasterise((ellipse(50, 50, 40, 10, math.pi / 4),), 100, 100).mask()
    assert mask.sum() == pytest.approx(math.pi * 400, rel=0.02)
    assert mask[70, 70] and not mask[30, 70]
