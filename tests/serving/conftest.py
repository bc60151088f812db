from contextlib import ExitStack

import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.serving.schema import Limits
from rcnn_deploy.serving.server import listen, running
from tests.inference import toy_model
from tests.serving.clients import Client


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    return toy_model.write(tmp_path_factory.mktemp("private") / "toy.onnx")


@pytest.fixture
def predictor(toy):
    return Predictor(toy, "cpu", threads=1)


def _start(stack, predictor, names=(), **changes):
    limits = Limits(**{"max_megabytes": 1, "max_megapixels": 1, "max_queue": 16} | changes)
    listener = stack.enter_context(listen("127.0.0.1", 0))
    return Client(stack.enter_context(running(predictor, listener, limits, names)).port)


@pytest.fixture
def start():
    """Serves a predictor until the test ends, and gives a client."""
    with ExitStack() as stack:
        yield lambda *arguments, **limits: _start(stack, *arguments, **limits)


@pytest.fixture(scope="module")
def client(toy):
    with ExitStack() as stack:
        yield _start(stack, Predictor(toy, "cpu", threads=1))
