"""Files of format 1 give what their release computed from them, to within float32 rounding.

A failure here means that users' models have changed. Never answer it by running `make.py` again.
"""

import numpy as np
import pytest

from tests.released.results import FILES, MODELS, detections, resumed

LIMITS = {"boxes": 2e-3, "scores": 2e-5, "probabilities": 1e-4, "class_ids": 0}
# Of an image's pasted masks. Rounding can tip a pixel whose probability is a half.
TIPPED_PIXELS = 2


@pytest.mark.parametrize("name", MODELS)
def test_a_model_finds_what_it_found(name):
    found = detections(MODELS[name])
    with np.load(FILES / f"{name}.npz") as pinned:
        assert found.keys() == pinned.keys()
        for key, expected in pinned.items():
            assert found[key].shape == expected.shape, key
            kind = key.partition("/")[2]
            if kind == "masks":
                assert expected.any() and (found[key] != expected).sum() <= TIPPED_PIXELS, key
            else:
                np.testing.assert_allclose(found[key], expected, 0, LIMITS[kind], err_msg=key)


def test_a_stopped_run_ends_where_it_ended(tmp_path):
    found = resumed(tmp_path)
    with np.load(FILES / "resumed.npz") as pinned:
        assert found.keys() == pinned.keys()
        for key, expected in pinned.items():
            # A step moves a weight by about 1e-3. Adam's moments have no such scale.
            limit = 1e-5 if key.startswith("weight/") else 1e-4 * np.abs(expected).max()
            np.testing.assert_allclose(found[key], expected, 0, limit, err_msg=key)
