import pytest

from rcnn_deploy import Predictor
from tests.inference import toy_model
from tests.serving.page.visitor import NAMES, Visitor


@pytest.fixture
def visit(browser, start, tmp_path):
    """Serves a toy model with these settings, and opens its page."""

    def visit(**spec):
        file = toy_model.write(tmp_path / "<i>.onnx", class_names=NAMES, **spec)
        predictor = Predictor(file, "cpu", threads=1)
        return Visitor(browser, start(predictor, max_megapixels=4), predictor, tmp_path)

    yield visit
    assert not [error for error in browser.errors if "exceptionDetails" in error]
    assert not browser.run("document.querySelector('b, i, img')")  # Names have stayed text.
