from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.labels.entries import Entry
from rcnn_deploy.data.labels.geometry import without
from rcnn_deploy.data.labels.parts import mask_from_rows

SIDES = st.tuples(st.integers(1, 7), st.integers(1, 7))


def entry(size):
    return Entry(Path("a.xml"), "a.jpg", None, [], size)


@given(arrays(bool, SIDES), SIDES, st.integers(-8, 8), st.integers(-8, 8))
def test_runs_along_rows_equal_the_pasted_patch(patch, size, top, left):
    padded = np.zeros((24, 24), bool)
    padded[8 + top :, 8 + left :][: patch.shape[0], : patch.shape[1]] = patch
    edges = np.flatnonzero(np.diff(patch.ravel(), prepend=False, append=False))
    placed = mask_from_rows(edges, patch.shape[1], entry(size), top, left)
    assert placed == RleMask.from_mask(padded[8 : 8 + size[0], 8 : 8 + size[1]])


@given(arrays(bool, (2, 4, 5)))
def test_holes_are_taken_out_only_where_the_mask_is(masks):
    assert without(*map(RleMask.from_mask, masks)) == RleMask.from_mask(masks[0] & ~masks[1])


def test_a_vast_mask_needs_no_pixels_and_a_vast_outline_is_refused():
    size = (12_000, 12_000)
    whole = mask_from_rows(np.array([0, 12_000**2]), 12_000, entry(size))
    assert whole.box() == (0, 0, *size)
    with pytest.raises(InputError, match="over the limit of 2,000,000"):
        mask_from_rows(np.arange(12_000) * 12_000, 12_000, entry(size))
    with pytest.raises(InputError, match="the limit for labels is"):
        mask_from_rows(np.array([0, 1]), 1, entry((50_000, 50_000)))
