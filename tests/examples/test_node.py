"""The Node example pastes masks itself, for a file that was exported without --paste."""

import pytest
from PIL import Image

from rcnn_deploy import Predictor
from tests.examples.programs import as_detections
from tests.inference import toy_model
from tests.inference.photos import assert_same_objects, photo, with_fuller_masks


def test_node_equals_the_predictor_on_a_rotated_photo(node, small_onnx, tmp_path):
    model = with_fuller_masks(small_onnx, tmp_path / "model.onnx")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo(0, 101, 150)).save(tmp_path / "photo.png", exif=exif)
    expected = Predictor(model, "cpu")(tmp_path / "photo.png")
    assert expected.mask.any()
    found = as_detections(node(model, tmp_path / "photo.png"), expected.class_names)
    assert_same_objects(found, expected)


@pytest.mark.parametrize("mask_paste", ["continuous", "rounded", "sampled", "bordered"])
def test_node_pastes_the_same_pixels(node, tmp_path, mask_paste):
    model = toy_model.write(tmp_path / "toy.onnx", mask_paste=mask_paste)
    scene = Image.fromarray(toy_model.scene(blue=(30, 3, 61, 40))).convert("RGBA")
    scene.paste((0, 0, 255, 0), (50, 0, 64, 48))  # Erased, and still blue underneath.
    scene.save(tmp_path / "scene.png")
    expected = Predictor(model, "cpu")(tmp_path / "scene.png")
    found = as_detections(node(model, tmp_path / "scene.png"), expected.class_names)
    assert found.rle == expected.rle
