"""Released files give what their release computed from them, to within float32 rounding.

A failure here means that users' models have changed. Never answer it by making the files again.
"""

import numpy as np
import pytest

from tests.released.results import FORMAT_1, FORMAT_2, MODELS, PINS, detections, resumed

LIMITS = {"boxes": 2e-3, "scores": 2e-5, "probabilities": 1e-4, "class_ids": 0}
# Of an image's pasted masks. Rounding can tip a pixel whose probability is a half.
TIPPED_PIXELS = 2


@pytest.mark.parametrize("name", MODELS)
def test_a_model_finds_what_it_found(name):
    found = detections(MODELS[name])
    with np.load(PINS[name]) as pinned:
        assert found.keys() == pinned.keys()
        for key, expected in pinned.items():
            assert found[key].shape == expected.shape, key
            kind = key.partition("/")[2]
            if kind == "masks":
                assert expected.any() and (found[key] != expected).sum() <= TIPPED_PIXELS, key
            else:
                np.testing.assert_allclose(found[key], expected, 0, LIMITS[kind], err_msg=key)


def test_a_run_of_format_1_ends_where_it_ended(tmp_path):
    found = resumed(FORMAT_1, tmp_path)
    with np.load(FORMAT_1 / "resumed.npz") as pinned:
        assert found.keys() == pinned.keys()
        for key, expected in pinned.items():
            # A step moves a weight by about 1e-3. Adam's moments have no such scale.
            limit = 1e-5 if key.startswith("weight/") else 1e-4 * np.abs(expected).max()
            np.testing.assert_allclose(found[key], expected, 0, limit, err_msg=key)


def test_a_run_of_format_2_ends_where_it_ended(tmp_path):
    """Each array is held to its own change, since another processor's kernels can tip a ReLU."""
    found = resumed(FORMAT_2, tmp_path)
    with np.load(FORMAT_2 / "resumed.npz") as pinned, np.load(FORMAT_2 / "state.npz") as before:
        assert found.keys() == pinned.keys()
        for key, expected in pinned.items():
            change = np.linalg.norm(expected - before[key]) if key in before else 0
            limit = 1e-4 * np.abs(expected).max() if key.startswith("log/") else 0.02 * change
            assert np.linalg.norm(found[key] - expected) <= limit, key
