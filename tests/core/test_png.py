import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rcnn_deploy.core.images import load_image, save_image


def read_back(path):
    """By Pillow and by libpng, which also checks every checksum."""
    by_libpng = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    with Image.open(path) as image:
        return np.asarray(image), by_libpng[..., ::-1] if by_libpng.ndim == 3 else by_libpng


@given(
    st.sampled_from([("u1", (3,)), ("u1", ()), ("<u2", ()), (">u2", ())]),
    st.integers(1, 40),
    st.integers(1, 40),
    st.booleans(),
)
def test_other_readers_get_the_very_pixels(tmp_path_factory, form, height, width, mirrored):
    noise = np.random.default_rng(0).integers(0, 1 << 16, (height, width, *form[1]))
    pixels = noise.astype(form[0])[:, :: -1 if mirrored else 1]
    path = tmp_path_factory.getbasetemp() / "any.PNG"
    save_image(path, pixels)
    for read in read_back(path):
        np.testing.assert_array_equal(read, pixels)


@pytest.mark.parametrize("size", [(1800, 1700), (3, 400_000)])
def test_a_picture_of_several_bands_is_written_and_read_whole(tmp_path, size):
    pixels = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    save_image(tmp_path / "a.png", pixels)
    for read in (*read_back(tmp_path / "a.png"), load_image(tmp_path / "a.png")):
        assert np.array_equal(read, pixels)


def test_a_flat_picture_is_small(tmp_path):
    save_image(tmp_path / "a.png", np.full((1000, 1000), 300, np.uint16))
    assert (tmp_path / "a.png").stat().st_size < 20_000
