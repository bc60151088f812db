import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rcnn_deploy import Detections, Predictor
from tests.inference import toy_model
from tests.inference.photos import assert_same_objects, photo, with_fuller_masks

EXAMPLE = Path(__file__).parents[2] / "examples" / "node"

pytestmark = pytest.mark.skipif(not shutil.which("npm"), reason="needs Node.js and npm")


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    for name in ("package.json", "predict.js"):
        shutil.copy(EXAMPLE / name, folder)
    quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--no-package-lock"]
    install = ["npm", "install", "--ignore-scripts", "--prefer-offline", *quiet]
    subprocess.run(install, cwd=folder, check=True, timeout=600)

    def run(model, image, class_names):
        command = ["node", folder / "predict.js", model, image]
        report = json.loads(subprocess.check_output(command, timeout=120))
        rows = report["detections"]
        boxes, ids, rle = ([row[key] for row in rows] for key in ("xyxy", "class_id", "rle"))
        size = (report["height"], report["width"])
        found = Detections.from_labels(boxes, ids, class_names, size, rle)
        found.confidence = np.float32([row["confidence"] for row in rows])
        assert [row["class_name"] for row in rows] == found.class_name.tolist()
        return found

    yield run
    shutil.rmtree(folder)


def test_node_equals_the_predictor_on_a_rotated_photo(node, small_onnx, tmp_path):
    model = with_fuller_masks(small_onnx, tmp_path / "model.onnx")
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(photo(0, 101, 150)).save(tmp_path / "photo.png", exif=exif)
    expected = Predictor(model, "cpu")(tmp_path / "photo.png")
    assert expected.mask.any()
    assert_same_objects(node(model, tmp_path / "photo.png", expected.class_names), expected)


@pytest.mark.parametrize("mask_paste", ["continuous", "rounded", "sampled", "bordered"])
def test_node_pastes_the_same_pixels(node, tmp_path, mask_paste):
    model = toy_model.write(tmp_path / "toy.onnx", mask_paste=mask_paste)
    scene = Image.fromarray(toy_model.scene(blue=(30, 3, 61, 40))).convert("RGBA")
    scene.paste((0, 0, 255, 0), (50, 0, 64, 48))  # Erased, and still blue underneath.
    scene.save(tmp_path / "scene.png")
    expected = Predictor(model, "cpu")(tmp_path / "scene.png")
    assert node(model, tmp_path / "scene.png", expected.class_names).rle == expected.rle
