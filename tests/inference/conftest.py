import pytest

from rcnn_deploy import Predictor
from tests.inference import toy_model
from tests.inference.photos import with_fuller_masks


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return toy_model.write(tmp_path_factory.mktemp("toy") / "toy.onnx")


@pytest.fixture(scope="session")
def exported(small_onnx, tmp_path_factory):
    return with_fuller_masks(small_onnx, tmp_path_factory.mktemp("exported") / "model.onnx")


@pytest.fixture
def predictor(toy):
    return Predictor(toy, device="cpu")


@pytest.fixture
def batches(monkeypatch):
    """Call it on a predictor to get a list that grows by the size of each batch it runs."""

    def watch(predictor):
        sizes, run = [], predictor.session.run_in_parts

        def counted(images, threshold):
            sizes.append(len(images))
            return run(images, threshold)

        monkeypatch.setattr(predictor.session, "run_in_parts", counted)
        return sizes

    return watch
