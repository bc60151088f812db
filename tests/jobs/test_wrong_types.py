"""What is easily given to `draw` and `save_image` by mistake."""

import numpy as np
import pytest
from PIL import Image

from rcnn_deploy import InputError, Predictor, draw, load_image, save_image
from tests.inference import toy_model

RGB = np.arange(8 * 9 * 3, dtype=np.uint8).reshape(8, 9, 3)


def test_draw(tmp_path):
    toy_model.write(tmp_path / "m.onnx")
    found = Predictor(tmp_path / "m.onnx")(RGB)
    for image, detections in [(found, RGB), (RGB, [found]), (RGB, found.to_dict()), (RGB, None)]:
        with pytest.raises(InputError, match=r"draw\(image, predictor\(image\)\)"):
            draw(image, detections)
    with pytest.raises(InputError, match="not NoneType"):
        draw(None, found)


@pytest.mark.parametrize(
    ("name", "pixels", "words"),
    [
        ("a.png", RGB / 255, "astype"),
        ("a.png", RGB[..., 0].astype(np.int64), "astype"),
        ("a.png", RGB.astype(np.uint16), "16 bits"),
        ("a.png", RGB.transpose(2, 0, 1), "channels last"),
        ("a.png", RGB[None], "for each"),
        ("a.png", RGB[:0], "empty"),
        ("a.png", RGB.ravel(), "shape"),
        ("a.png", RGB.tolist(), "not list"),
        ("a.png", None, "not NoneType"),
        ("a.png", "b.png", "load_image"),
        ("a.png", RGB[..., 0].astype(np.float32), "Give RGB uint8"),
        ("a.jpg", RGB[..., [0, 1, 2, 2]], "Give RGB uint8"),
    ],
)
def test_save_image_keeps_the_file_that_was_there(tmp_path, name, pixels, words):
    (tmp_path / name).write_bytes(b"earlier")
    with pytest.raises(InputError, match=words):
        save_image(tmp_path / name, pixels)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_save_image_takes_the_path_first():
    with pytest.raises(InputError, match="path first"):
        save_image(RGB, "a.png")


@pytest.mark.parametrize("pixels", [Image.fromarray(RGB), RGB[..., :1], RGB[..., 0] > 99])
def test_save_image_takes_what_is_a_picture(tmp_path, pixels):
    save_image(tmp_path / "a.png", pixels)
    assert load_image(tmp_path / "a.png").shape == RGB.shape
