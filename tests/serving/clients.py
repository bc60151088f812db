"""Talking to a service that a test has started."""

import io
import json
import socket
import threading
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse

from PIL import Image

from tests.inference.toy_model import scene

GIVE_UP_SECONDS = 60


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


PHOTO = encoded(scene(blue=(30, 10, 60, 40)))


def until(condition):
    deadline = time.monotonic() + GIVE_UP_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def answer_on(connection):
    """The status and the JSON that come on a bare socket."""
    with HTTPResponse(connection) as response:
        response.begin()
        return response.status, json.load(response)


class Client:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    def ask(self, method, path, body=None, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, GIVE_UP_SECONDS)) as connection:
            named = {name.replace("_", "-"): value for name, value in headers.items()}
            connection.request(method, path, body, named)
            response = connection.getresponse()
            return response.status, response.read(), response.headers

    def get(self, path):
        status, content, _ = self.ask("GET", path)
        assert status == 200
        return json.loads(content)

    def post(self, body=PHOTO, query="", **headers):
        status, content, _ = self.ask("POST", f"/predict{query}", body, **headers)
        return status, json.loads(content)

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), GIVE_UP_SECONDS)

    def begin(self, sent=PHOTO, length=None, query="", more=""):
        """A socket on which a request has gone out, with this much of its body."""
        connection = self.connect()
        head = f"POST /predict{query} HTTP/1.1\r\nHost: localhost\r\n{more}"
        connection.sendall(f"{head}Content-Length: {length or len(sent)}\r\n\r\n".encode() + sent)
        return connection

    def metrics(self):
        lines = self.ask("GET", "/metrics")[1].decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def await_queue(self, length):
        until(lambda: self.metrics()["rcnn_queue"] == length)


class Gate:
    """Holds a predictor's runs until it is opened, and lists the sizes of their batches."""

    def __init__(self, predictor):
        self.sizes, self._opened, run = [], threading.Event(), predictor.batch
        self.open = self._opened.set

        def held(images, threshold, stopped):
            self.sizes.append(len(images))
            assert self._opened.wait(GIVE_UP_SECONDS)
            return run(images, threshold, stopped)

        predictor.batch = held
