import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from rcnn_deploy.core.borders import outline
from rcnn_deploy.core.masks import Patch, PredictedMask, RleMask, paste


def whole(patch, size):
    plane = np.zeros(size, bool)
    plane[patch.window] = patch.pixels
    return plane


def tent_weights(low, high, cells, pixels):
    centres = np.arange(pixels) + 0.5
    position = (centres - low) / (high - low) * cells - 0.5
    weights = np.maximum(1 - abs(position[:, None] - np.arange(cells)), 0)
    return weights * ((centres >= low) & (centres < high))[:, None]


def test_a_paste_worked_by_hand():
    # The lit cell's weight is 0.75, 0.75, 0.25, 0 along each axis, and only 0.75² passes 0.5.
    patch = paste(np.float32([[1, 0], [0, 0]]), np.float32([10, 20, 14, 24]), (30, 30))
    assert np.argwhere(whole(patch, (30, 30))).tolist() == [[20, 10], [20, 11], [21, 10], [21, 11]]


@given(st.integers(0, 99), *[st.floats(-40, 400, width=32)] * 2, *[st.floats(0.25, 500)] * 2)
def test_paste_equals_a_dense_bilinear_reference(seed, x, y, width, height):
    grid = np.random.default_rng(seed).random((28, 28), np.float32)
    box = np.array([x, y, x + width, y + height])
    values = tent_weights(*box[1::2], 28, 390) @ grid @ tent_weights(*box[::2], 28, 420).T
    decided = abs(values - 0.5) > 1e-6
    pasted = whole(paste(grid, box, (390, 420)), (390, 420))
    np.testing.assert_array_equal(pasted[decided], values[decided] >= 0.5)


def test_a_solid_mask_fills_its_box_and_an_empty_box_holds_nothing():
    solid = np.full((28, 28), 0.6, np.float32)
    assert paste(solid, np.float32([5, 5, 305, 205]), (400, 400)).pixels.sum() == 300 * 200
    empty = paste(solid, np.float32([5, 5, 5, 9]), (10, 10))
    assert coco_mask.area(RleMask.from_patch(empty, (10, 10)).coco()) == 0
    assert outline(empty) == []


@given(arrays(bool, st.tuples(*[st.integers(1, 5)] * 2)), st.tuples(*[st.integers(0, 1)] * 4))
def test_rle_from_a_patch_equals_pycocotools_on_the_whole_image(pixels, margins):
    top, left, bottom, right = margins
    plane = np.pad(pixels, ((top, bottom), (left, right)))
    rle = RleMask.from_patch(Patch(top, left, pixels), plane.shape).coco()
    assert rle["counts"] == coco_mask.encode(np.asfortranarray(plane))["counts"].decode()
    np.testing.assert_array_equal(whole(RleMask.from_coco(rle).patch(), plane.shape), plane)


def test_outline_gives_each_part_in_image_pixels():
    pixels = np.zeros((3, 7), bool)
    pixels[:, :2] = pixels[:2, 4:] = True
    parts = sorted(sorted(part.tolist()) for part in outline(Patch(10, 20, pixels)))
    assert parts == [
        [[20, 10], [20, 13], [22, 10], [22, 13]],
        [[24, 10], [24, 12], [27, 10], [27, 12]],
    ]


def filled(polygons, size):
    parts = coco_mask.frPyObjects([part.ravel().tolist() for part in polygons], *size)
    return coco_mask.decode(coco_mask.merge(parts)).astype(bool)


def enclosed_area(polygon):
    x, y = polygon.T.astype(float)
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


@pytest.mark.parametrize(
    ("rows", "parts"),
    [
        ("#", 1),
        ("#. .#", 1),
        (".#. #.# .#.", 1),
        ("### #.# ### #.# ###", 1),
        ("####### #.....# #.###.# #.#.#.# #.###.# #.....# #######", 2),
    ],
    ids=["pixel", "diagonal", "diamond", "two holes", "ring in a ring"],
)
def test_outlines_keep_holes_and_diagonal_contacts(rows, parts):
    pixels = np.array([list(row) for row in rows.split()]) == "#"
    polygons = outline(Patch(0, 0, pixels))
    assert len(polygons) == parts and polygons[0].dtype == np.int32
    np.testing.assert_array_equal(filled(polygons, pixels.shape), pixels)


@given(st.integers(0, 9999), st.floats(0.1, 1), *[st.integers(1, 24)] * 2, *[st.integers(0, 2)] * 2)
def test_outlines_filled_by_pycocotools_give_the_mask(seed, density, height, width, top, left):
    pixels = np.random.default_rng(seed).random((height, width)) < density
    assume(pixels.any())
    patch, size = Patch(top, left, pixels), (top + height, left + width + top)
    polygons = outline(patch)
    np.testing.assert_array_equal(filled(polygons, size), whole(patch, size))
    assert sum(map(enclosed_area, polygons)) == pixels.sum()


def test_a_solid_mask_fills_its_box_only_where_the_paste_says_so():
    solid, box = np.full((2, 2), 0.6, np.float32), np.float32([10, 10, 18, 18])
    areas = {
        mode: int(paste(solid, box, (30, 30), mode).pixels.sum())
        for mode in ("continuous", "sampled", "bordered")
    }
    # The zeros take a pixel from each side. With the border, 17 pixels lie under four cells, so
    # the outer of the middle seven weigh 0.79 and fall short.
    assert areas == {"continuous": 64, "sampled": 32, "bordered": 25}


@given(st.integers(0, 999), st.integers(1, 9), st.integers(1, 9), st.floats(0, 1))
def test_decoding_gives_the_mask_cut_to_its_extent(seed, height, width, share):
    mask = np.random.default_rng(seed).random((height, width)) < share
    patch = RleMask.from_coco(RleMask.from_patch(Patch(0, 0, mask), mask.shape).coco()).patch()
    np.testing.assert_array_equal(whole(patch, mask.shape), mask)


def test_decoding_makes_no_plane():
    size = (40_000, 50_000)
    rle = RleMask.from_patch(Patch(30_000, 45_000, np.eye(3, dtype=bool)), size).coco()
    tracemalloc.start()
    patch = RleMask.from_coco(rle).patch()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (patch.top, patch.left, patch.pixels.shape) == (30_000, 45_000, (3, 3))
    assert peak < 100_000


@pytest.mark.parametrize("mode", ["continuous", "rounded", "sampled", "bordered"])
def test_a_moved_mask_keeps_its_pixels(mode):
    grid = np.random.default_rng(0).random((6, 6), np.float32)
    mask = PredictedMask(grid, np.float32([5, 4, 22, 17]), (30, 30), mode)
    here, there = mask.patch(), mask.moved(1, (7000, 100), (200, 8000)).patch()
    assert (there.top - here.top, there.left - here.left) == (100, 7000)
    np.testing.assert_array_equal(there.pixels, here.pixels)
