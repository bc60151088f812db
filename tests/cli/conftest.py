import pytest

from rcnn_deploy import save_image
from tests.cli.predictions import BUSY
from tests.inference import toy_model


@pytest.fixture
def predict(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    toy_model.write("toy.onnx")
    save_image("in/a.png", BUSY)
    return lambda *arguments: cli("predict", "toy.onnx", *arguments)
