"""What `Predictor` and its `batch` make of paths and of wrong types."""

from pathlib import Path

import numpy as np
import pytest

from rcnn_deploy import InputError, Predictor, save_image
from tests.inference import toy_model

RGB = np.arange(8 * 9 * 3, dtype=np.uint8).reshape(8, 9, 3)


@pytest.fixture
def predictor(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    toy_model.write(tmp_path / "m.onnx")
    return Predictor("~/m.onnx")


def test_a_model_is_a_path_or_bytes(predictor):
    assert Predictor(Path("~/m.onnx")).spec == predictor.spec
    with pytest.raises(InputError, match="path or bytes, not NoneType"):
        Predictor(None)


def test_a_batch_takes_any_images_of_one_size(predictor):
    save_image("~/a.png", RGB)
    alone = predictor(RGB)
    for images in (["~/a.png", RGB], (RGB, RGB), np.stack([RGB, RGB])):
        assert predictor.batch(images) == [alone, alone]
    assert predictor.batch([]) == []


@pytest.mark.parametrize(
    ("images", "words"),
    [
        (RGB, r"predictor\(image\)"),
        ("a.png", "list of images, not str"),
        (None, "list of images"),
        (iter([RGB]), "stream"),
        ([None], "not NoneType"),
        ([RGB, RGB / 255], "astype"),
        ([RGB, RGB[1:]], "one size, not 9×7, 9×8"),
    ],
)
def test_a_wrong_batch_is_named(predictor, images, words):
    with pytest.raises(InputError, match=words):
        predictor.batch(images)
