"""The queue, the batches, and clients that are slow or gone."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from rcnn_deploy import Predictor, load_image
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.serving import detector, uploads
from tests.inference.toy_model import scene
from tests.serving.clients import GIVE_UP_SECONDS, PHOTO, Gate, answer_on, encoded, until


@pytest.fixture
def sockets():
    """Keeps a socket until the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(uploads, "PATIENCE_SECONDS", 0.5)


@pytest.fixture
def ready(monkeypatch):
    """Grows by one as each picture has been decoded and is about to wait for the model."""
    pictures, detect = [], detector.Detector._detect

    def counted(self, request):
        pictures.append(request.image.shape)
        return detect(self, request)

    monkeypatch.setattr(detector.Detector, "_detect", counted)
    return pictures


def test_ten_times_the_queue_is_answered_with_results_or_503(start, predictor, sockets):
    expected, gate = (200, predictor(PHOTO).to_dict()), Gate(predictor)
    client = start(predictor, max_queue=4, max_megabytes=32)
    held = [sockets(client.begin()) for _ in range(4)]
    client.await_queue(4)

    def send(_):  # urllib's way: all of a large body first, on a connection that is to close.
        status, _, headers = client.ask("POST", "/predict", bytes(4_000_000), Connection="close")
        return status, headers["Retry-After"]

    with ThreadPoolExecutor(36) as others:
        assert set(others.map(send, range(36))) == {(503, "1")}
    assert client.get("/health")
    gate.open()
    assert [answer_on(one) for one in held] == [expected] * 4
    assert client.post() == expected


def test_a_refusal_comes_before_the_body(start, predictor, sockets):
    client = start(predictor, max_queue=1)
    assert answer_on(sockets(client.begin(b"", 10**12)))[0] == 413
    unfinished = sockets(client.begin(PHOTO[:9], len(PHOTO)))
    client.await_queue(1)
    polite = sockets(client.begin(b"", len(PHOTO), more="Expect: 100-continue\r\n"))
    assert polite.recv(12) == b"HTTP/1.1 503"
    unfinished.sendall(PHOTO[9:])
    assert answer_on(unfinished)[0] == 200


def test_a_body_that_ends_early_is_told_so(client, sockets, caplog):
    connection = sockets(client.begin(PHOTO[:40], len(PHOTO)))
    connection.shutdown(socket.SHUT_WR)
    status, problem = answer_on(connection)
    assert status == 400 and "truncated" in problem["detail"]
    client.await_queue(0)
    assert not caplog.records


def test_a_connection_serves_on_after_a_refusal(client, sockets):
    connection = sockets(client.begin(bytes(2_000_000)))
    assert answer_on(connection)[0] == 413
    connection.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
    assert answer_on(connection)[0] == 200


def test_clients_that_leave_free_their_places_and_cost_no_run(start, predictor, ready, caplog):
    gate, client = Gate(predictor), start(predictor)
    with ExitStack() as leaving:
        leaving.enter_context(client.begin())
        until(lambda: gate.sizes)
        for sent in (PHOTO[:9], *[PHOTO] * 5):  # Uploading, decoded, and waiting to be decoded.
            leaving.enter_context(client.begin(sent, len(PHOTO)))
        client.await_queue(7)
        until(lambda: len(ready) == 3)
    client.await_queue(0)
    gate.open()
    assert client.post()[0] == 200 and gate.sizes == [1, 1] and not caplog.records


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_tiled_picture_stops_when_its_client_leaves(start, toy, monkeypatch, caplog, on_gpu):
    predictor = Predictor(toy, "cpu", threads=1, tile=64)
    monkeypatch.setattr(Session, "on_gpu", on_gpu)
    runs, gone, run = [], threading.Event(), predictor.session.run_in_parts

    def held(images, threshold):
        runs.append(len(images))
        assert gone.wait(GIVE_UP_SECONDS)
        return run(images, threshold)

    predictor.session.run_in_parts, client = held, start(predictor)
    with client.begin(encoded(scene(500, 500))):
        until(lambda: runs)
    client.await_queue(0)
    gone.set()
    assert client.post()[0] == 200 and not caplog.records
    assert runs == [predictor.batch_size(), 1]


def test_a_thin_picture_is_limited_by_the_work_of_its_tiles(start, toy, predictor):
    line = encoded(np.zeros((1, 100_000, 3), np.uint8))
    tiled = start(Predictor(toy, "cpu", threads=1, tile=64))
    status, answer = tiled.post(line)
    assert status == 413 and "its tiles cover 6 megapixels" in answer["detail"]
    assert tiled.post(encoded(scene(20, 300)))[0] == start(predictor).post(line)[0] == 200


def test_stalled_and_trickling_clients_are_dropped(start, predictor, impatient, sockets):
    client = start(predictor)
    silent, headless = sockets(client.connect()), sockets(client.connect())
    headless.sendall(b"POST /predict HTTP/1.1\r\n")
    stalled = sockets(client.begin(bytes(900_000), 1_000_000))
    trickling = sockets(client.begin(b"", 1_000_000))

    def is_answered():
        trickling.sendall(b"x")
        try:
            return trickling.recv(1, socket.MSG_PEEK)
        except BlockingIOError:
            return False

    trickling.setblocking(False)
    until(is_answered)
    trickling.setblocking(True)
    for connection in (stalled, trickling):
        status, problem = answer_on(connection)
        assert status == 408 and "too slowly" in problem["detail"]
    assert silent.recv(1) == headless.recv(1) == b""
    assert client.metrics()["rcnn_queue"] == 0


def test_a_slow_model_is_waited_for_but_not_a_client_that_never_reads(
    start, predictor, impatient, sockets, monkeypatch
):
    monkeypatch.setattr(detector, "_as_json", lambda *_: " " * 20_000_000)
    gate, client = Gate(predictor), start(predictor)
    deaf = sockets(client.begin())
    for _ in range(2):  # Each of these lasts as long as the service's patience.
        assert sockets(client.connect()).recv(1) == b""
    gate.open()
    assert deaf.recv(12) == b"HTTP/1.1 200"
    for _ in range(3):
        assert sockets(client.connect()).recv(1) == b""
    assert sum(map(len, iter(lambda: deaf.recv(1 << 20), b""))) < 20_000_000


def test_only_a_few_pictures_are_held_decoded(start, predictor, ready, sockets, monkeypatch):
    monkeypatch.setattr(detector, "DECODED_PIXELS", 3 * 48 * 64)
    gate, client = Gate(predictor), start(predictor)
    held = [sockets(client.begin(encoded(scene(200, 200))))]
    until(lambda: gate.sizes)
    held += [sockets(client.begin()) for _ in range(5)]
    client.await_queue(6)
    assert client.post(b"junk")[0] == 400  # It waits behind none of them.
    assert ready == [(200, 200, 3)]
    gate.open()
    assert [answer_on(one)[0] for one in held] == [200] * 6


def test_on_a_gpu_requests_of_one_size_and_threshold_share_a_batch(
    start, predictor, ready, sockets, monkeypatch
):
    photos = [encoded(scene(red=(i, 6, 24, 30), blue=(30, 9, 60, 40))) for i in range(12)]
    requests = [(photo, 0.5) for photo in photos]
    requests[2:2] = [(encoded(scene(50, 50)), 0.5), (PHOTO, 0.9)]
    expected = [predictor(load_image(p), score_threshold=t).to_dict() for p, t in requests]
    monkeypatch.setattr(Session, "on_gpu", True)
    gate, client, held = Gate(predictor), start(predictor), []
    for photo, threshold in requests:
        held.append(sockets(client.begin(photo, query=f"?score_threshold={threshold}")))
        until(lambda: gate.sizes and len(ready) == len(held))
    client.await_queue(len(held))
    gate.open()
    assert [answer_on(one)[1] for one in held] == expected
    assert gate.sizes == [1, 8, 1, 1, 2, 1]
