"""Holding a replayed file to the same file on the CPU."""

import numpy as np

from rcnn_deploy.inference.runtime.session import Session
from tests.networks import scene

GRADED = np.broadcast_to(np.arange(120, dtype=np.uint8)[:, None] * 2, (90, 120, 3))
PICTURES = [scene(90, 120), scene(181, 243, 1), np.zeros((90, 120, 3), np.uint8), GRADED]


def assert_as_the_file(session, plain, images, threshold=None):
    """Every number, up to rounding: the same shapes may pick other CPU kernels."""
    got, expected = (each.run(images, threshold) for each in (session, plain))
    assert list(got) == list(expected)
    for name, values in expected.items():
        assert got[name].dtype == values.dtype
        np.testing.assert_allclose(
            got[name], values, rtol=0, atol=1e-3 if name == "boxes" else 1e-5
        )
    return expected["num_detections"].tolist()


def pair(content):
    return Session(content, "cuda"), Session(content, "cpu")
