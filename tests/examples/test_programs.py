"""What the Node, web and C++ examples must all do."""

import numpy as np
import onnx
import pytest

from rcnn_deploy.core.masks import RleMask
from tests.examples import pixels
from tests.examples.programs import RefusedError
from tests.inference import toy_model

CPP = pytest.param("cpp", marks=pytest.mark.runtimes)
every_example = pytest.mark.parametrize("example", ["node", "wasm", CPP], indirect=True)


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    return pixels.write_echo_model(tmp_path_factory.mktemp("echo") / "echo.onnx")


@pytest.fixture
def photo(tmp_path):
    return pixels.write_file(tmp_path, "turned-1.jpg")


@every_example
@pytest.mark.parametrize("name", pixels.FILES)
def test_the_model_gets_the_pixels_that_the_predictor_would_give_it(example, echo, tmp_path, name):
    path = pixels.write_file(tmp_path, name)
    pixels.assert_same_pixels(example(echo, path), path)


@every_example
def test_any_instance_map_becomes_cocos_run_lengths(example, tmp_path):
    names = ("猫", 'a "b" \\', "<i>")
    model = pixels.write_map_model(tmp_path / "map.onnx", names)
    noise = np.random.default_rng(0).integers(0, 4, (9, 14))
    for numbers in (noise, np.zeros((3, 2)), np.full((2, 3), 2), [[1]], [[1, 0], [0, 3]]):
        report = example(model, pixels.write_map(tmp_path / "map.png", numbers))
        rows = report["detections"]
        assert report["truncated"]
        assert [row["class_name"] for row in rows] == [names[2], names[0], names[1]]
        expected = [RleMask.from_mask(np.equal(numbers, number)) for number in (1, 2, 3)]
        assert [RleMask.from_coco(row["rle"]) for row in rows] == expected


@every_example
def test_a_full_list_loses_its_rows_under_the_threshold(example, tmp_path):
    # The first score is 0.9 as a float32, which is under 0.9 as a float64.
    model = pixels.write_map_model(tmp_path / "map.onnx", threshold=0.9)
    report = example(model, pixels.write_map(tmp_path / "map.png", [[1, 3, 2]]))
    assert report["truncated"]
    assert [row["rle"]["counts"] for row in report["detections"]] == [[0, 1, 2]]


@every_example
def test_a_model_of_boxes_needs_no_pasting(example, tmp_path):
    model = toy_model.write(tmp_path / "toy.onnx", masks=False)
    report = example(model, pixels.write_map(tmp_path / "scene.png", toy_model.scene()))
    red = {"class_id": 0, "class_name": "red", "confidence": 1, "xyxy": [4, 6, 24, 30]}
    assert report == {"height": 48, "width": 64, "truncated": False, "detections": [red]}


@pytest.mark.parametrize("example", ["wasm", CPP], indirect=True)
def test_a_file_that_does_not_paste_says_how_to_make_one(example, photo, tmp_path):
    with pytest.raises(RefusedError, match="again with `rcnn-deploy export --paste`"):
        example(toy_model.write(tmp_path / "toy.onnx"), photo)


@every_example
def test_another_tools_model_is_refused(example, photo, tmp_path):
    model = toy_model.build()
    del model.metadata_props[:]
    onnx.save(model, tmp_path / "other.onnx")
    with pytest.raises(RefusedError, match="Expected a model from `rcnn-deploy export`"):
        example(tmp_path / "other.onnx", photo)


@every_example
@pytest.mark.parametrize("setting", ["tile", "channels"])
def test_what_only_the_predictor_can_do_is_refused(example, photo, tmp_path, setting):
    settings = {setting: 16 if setting == "tile" else (3,)}
    with pytest.raises(RefusedError, match=f"{setting}.*`rcnn-deploy predict`"):
        example(pixels.write_echo_model(tmp_path / "echo.onnx", **settings), photo)


@every_example
def test_a_photo_that_the_predictor_would_not_tile_runs(example, photo, tmp_path):
    model = pixels.write_echo_model(tmp_path / "echo.onnx", tile=21)
    pixels.assert_same_pixels(example(model, photo), photo)


@every_example
@pytest.mark.parametrize("name", ["turned-1.jpg", "alpha.png"])
@pytest.mark.parametrize("length", [0, 30])
def test_a_damaged_photo_is_named(example, echo, tmp_path, name, length):
    path = pixels.write_file(tmp_path, name)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(RefusedError, match=name):
        example(echo, path)
