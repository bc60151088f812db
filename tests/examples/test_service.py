import json
import runpy
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pytest

from rcnn_deploy import Predictor, save_image
from tests.inference.photos import photo

uvicorn = pytest.importorskip("uvicorn")
pytest.importorskip("fastapi")

EXAMPLE = Path(__file__).parents[2] / "examples" / "service" / "app.py"


@pytest.fixture
def post(small_onnx, monkeypatch):
    monkeypatch.setenv("MODEL", str(small_onnx))
    server = uvicorn.Server(uvicorn.Config(runpy.run_path(EXAMPLE)["app"], log_config=None))

    def send(path, body):
        with closing(HTTPConnection(*listener.getsockname(), timeout=120)) as connection:
            connection.request("POST", path, body)
            response = connection.getresponse()
            return response.status, json.load(response)

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as thread:
        serving = thread.submit(server.run, [listener])
        yield send
        server.should_exit = True
        serving.result()


def test_the_service_equals_the_predictor_and_refuses_bad_uploads(post, small_onnx, tmp_path):
    uploads = []
    for seed in range(4):
        save_image(tmp_path / "photo.jpg", photo(seed))
        uploads.append((tmp_path / "photo.jpg").read_bytes())
    expected = [
        (200, found.to_dict()) for found in Predictor(small_onnx).stream(uploads, batch_size=1)
    ]
    assert all(report["detections"] for _, report in expected)
    with ThreadPoolExecutor(4) as clients:
        assert list(clients.map(post, ["/detect"] * 4, uploads)) == expected
    assert post("/detect?score_threshold=1", uploads[0])[1]["detections"] == []
    status, reply = post("/detect", b"junk")
    assert status == 400
    assert "damaged" in reply["detail"]
    assert post("/detect", bytes(32 * 1024**2 + 1))[0] == 413
