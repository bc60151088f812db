"""`serve` as a process, as a function, and in the Dockerfile."""

import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading

import pytest

import rcnn_deploy
from rcnn_deploy.core import errors, interrupts
from tests.conftest import ROOT
from tests.serving.clients import GIVE_UP_SECONDS, PHOTO, Client, answer_on, until


def is_closed(client):
    try:
        client.connect().close()
    except ConnectionError:
        return True
    return False


def test_sigterm_finishes_the_requests_that_have_begun(toy, predictor):
    command = [sys.executable, "-c", "from rcnn_deploy.cli.app import main; main()", "serve", toy]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--port", "0"], cwd=ROOT, **pipes) as process:
        try:
            client = Client(int(re.search(r"http://127.0.0.1:(\d+)", process.stdout.readline())[1]))
            with client.begin(PHOTO[:9], len(PHOTO)) as begun, client.connect():
                client.await_queue(1)
                process.terminate()
                until(lambda: is_closed(client))
                begun.sendall(PHOTO[9:])
                assert answer_on(begun) == (200, predictor(PHOTO).to_dict())
                printed = process.communicate(timeout=GIVE_UP_SECONDS)
            assert (process.returncode, *printed) == (0, "Stopped. Pictures answered: 1.\n", "")
        finally:
            process.kill()


def test_the_function_serves_inside_a_notebooks_loop_until_ctrl_c(toy):
    clients, before = [], signal.getsignal(signal.SIGINT)

    def when_ready(event):
        clients.append(client := Client(event.values["port"]))
        assert len(client.post(Host="masks.example")[1]["detections"]) == 1
        assert client.get("/model")["score_threshold"] == 0.9
        os.kill(os.getpid(), signal.SIGINT)

    async def cell():
        options = {"score_threshold": 0.9, "allow_host": "masks.example"}
        return rcnn_deploy.serve(toy, port=0, progress=when_ready, **options)

    result = asyncio.run(cell())
    assert (result.url, result.pictures) == (clients[0].url, 1) and is_closed(clients[0])
    assert signal.getsignal(signal.SIGINT) == before


def test_a_second_ctrl_c_drops_the_requests_quietly(toy, monkeypatch, caplog):
    monkeypatch.setattr(interrupts, "_REPEAT_SECONDS", 0)
    begun = []

    def press_again(client):
        until(lambda: is_closed(client))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def when_ready(event):
        client = Client(event.values["port"])
        begun.append(client.begin(PHOTO[:9], len(PHOTO)))
        client.await_queue(1)
        os.kill(os.getpid(), signal.SIGINT)
        threading.Thread(target=press_again, args=[client]).start()

    with pytest.raises(KeyboardInterrupt):
        rcnn_deploy.serve(toy, port=0, progress=when_ready)
    with begun[0] as connection:
        assert connection.recv(1) == b"" and not caplog.records


def test_a_busy_port_is_a_short_error(cli, toy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("serve", toy, "--port", taken.getsockname()[1])
    assert done.status == 2 and done.err.count("\n") == 1
    assert "already in use. Choose another --port" in done.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"host": ""}, "--host takes"),  # as from an unset variable, which must not mean "all"
        ({"host": "a..b"}, "--host takes"),
        ({"port": 70000}, "port can't"),
        ({"max_queue": 0}, "max_queue can't"),
        ({"max_megabytes": float("nan")}, "max_megabytes can't"),
        ({"max_megapixels": 161}, "max_megapixels can't"),
        ({"model": "absent.onnx"}, "Can't read the model"),
    ],
)
def test_a_wrong_option_is_named(toy, options, cause):
    with pytest.raises(rcnn_deploy.InputError, match=cause):
        rcnn_deploy.serve(**{"model": toy, "port": 0} | options)


def test_a_missing_extra_is_named(cli, toy, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda _: None)
    assert 'pip install ".[serve]"' in cli("serve", toy).err


def test_the_dockerfile_copies_what_exists_and_gives_options_that_exist(cli):
    text, allowed = (ROOT / "Dockerfile").read_text(), (ROOT / ".dockerignore").read_text().split()
    copied = " ".join(re.findall(r"^COPY (?!--from)(.*) \S+$", text, re.MULTILINE)).split()
    assert copied and all((ROOT / name).exists() and f"!{name}" in allowed for name in copied)
    program, *arguments = json.loads(re.search(r"^ENTRYPOINT (.*)", text, re.MULTILINE)[1])
    assert program == "rcnn-deploy" and cli(*arguments, "--help").status == 0
