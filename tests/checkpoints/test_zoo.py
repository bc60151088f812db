import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.frameworks.seeds import published_shapes
from rcnn_deploy import inspect
from rcnn_deploy.checkpoints import coco_classes, zoo
from rcnn_deploy.core.errors import InputError, SetupError
from tests.checkpoints.torch_writer import save, save_zoo_pickle, state_dict
from tests.checkpoints.variants import before_0_13

CONTENT = bytes(range(256)) * 3000
FIRST = "torchvision/maskrcnn_resnet50_fpn"
DETECTRON2 = "detectron2/mask_rcnn_R_50_FPN_3x"
MMDETECTION = "mmdetection/mask-rcnn_r50_fpn_1x_coco"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"


@pytest.fixture
def server():
    served = SimpleNamespace(body=CONTENT, length=len(CONTENT), status=200, requests=0)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(served.status)
            if served.length:
                self.send_header("Content-Length", str(served.length))
            self.end_headers()
            self.wfile.write(served.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        served.port = http.server_port
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield served
        http.shutdown()


def on_loopback(port, name="coco", content=CONTENT):
    """The model under its publisher's kind of file name, with the digest of `content`."""
    model = zoo.ready_model(name)
    digest = (hashlib.md5 if name == DETECTRON2 else hashlib.sha256)(content).hexdigest()
    file_name = model.file_name.replace(model.digest, digest[: len(model.digest)])
    return replace(model, url=f"http://127.0.0.1:{port}/{file_name}")


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def test_names(tmp_path):
    (tmp_path / "coco").mkdir()  # The data set is often beside the run.
    assert zoo.ready_model("coco").name == "torchvision/maskrcnn_resnet50_fpn_v2"
    assert zoo.ready_model(DETECTRON2.lower()).digest == "f10217"
    assert zoo.ready_model("detectron2/model_final.pth") is None
    with pytest.raises(InputError, match="Did you mean torchvision/maskrcnn_resnet50_fpn"):
        zoo.ready_model("torchvision/mask_rcnn_resnet50_fpn")
    (tmp_path / "COCO").write_bytes(b"")
    assert zoo.ready_model("COCO") is None


def test_coco_classes():
    names = dict(zip(coco_classes.IDS, coco_classes.NAMES, strict=True))
    assert (len(names), names[1], names[13], names[90]) == (80, "person", "stop sign", "toothbrush")


@pytest.mark.parametrize("name", ["coco", DETECTRON2])
@pytest.mark.parametrize("length", [len(CONTENT), None])
def test_a_model_is_downloaded_once(server, cache, name, length):
    server.length = length
    model, steps = on_loopback(server.port, name), []
    path = zoo.fetch(model, lambda *step: steps.append(step))
    assert path.read_bytes() == CONTENT
    assert len(steps) > 1 and steps == sorted(steps) and steps[-1] == (len(CONTENT), length)
    assert zoo.fetch(model) == path
    assert (server.requests, files_in(cache)) == (1, [path])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"body": CONTENT[:1000]}, "broke off after 1,000"),
        ({"body": CONTENT[::-1]}, "digest"),
        ({"body": b"", "status": 403}, "Forbidden"),
        ({"body": b"x", "length": 2**31}, "is over"),
    ],
)
def test_a_bad_download_leaves_nothing(server, cache, change, words):
    vars(server).update(change)
    with pytest.raises(SetupError, match=words):
        zoo.fetch(on_loopback(server.port))
    assert not files_in(cache)


def test_offline_the_message_says_what_to_put_where():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        model = on_loopback(unheard.getsockname()[1])
        with pytest.raises(SetupError) as caught:
            zoo.fetch(model)
        assert model.url in str(caught.value) and str(model.path) in str(caught.value)
        model.path.write_bytes(b"<html>")
        with pytest.raises(InputError, match="not the published"):
            zoo.fetch(model)
        assert model.path.read_bytes() == b"<html>"
        model.path.write_bytes(CONTENT)
        assert zoo.fetch(model) == model.path


def test_a_renamed_copy_is_known_by_its_digest(tmp_path, monkeypatch):
    (tmp_path / "mine.pth").write_bytes(CONTENT)
    assert zoo.identify(tmp_path / "mine.pth") is None
    model = on_loopback(1, "torchvision/maskrcnn_resnet50_fpn")
    monkeypatch.setitem(zoo.MODELS, model.name, model)
    assert zoo.identify(tmp_path / "mine.pth").norm_epsilon == 0


@pytest.mark.parametrize(
    ("name", "licence"), [(FIRST, "BSD"), (DETECTRON2, "CC BY-SA"), (MMDETECTION, "Apache")]
)
def test_a_file_like_the_published_one_opens_by_name(server, tmp_path, monkeypatch, name, licence):
    arrays = {key: np.ones(shape, np.float32) for key, shape in published_shapes(name).items()}
    path = tmp_path / "published"
    if name == DETECTRON2:
        save_zoo_pickle(arrays, path)
    elif name == MMDETECTION:  # Such a file may hold the config of a release before 2.0.
        meta = {"config": "model = dict(type='MaskRCNN', bbox_head=dict(num_classes=81))"}
        save({"meta": meta, "state_dict": state_dict(arrays)}, path, legacy=True)
    else:
        save(state_dict(before_0_13(arrays)), path, legacy=True)
    server.body, server.length = path.read_bytes(), path.stat().st_size
    path.unlink()
    model, events = on_loopback(server.port, name, server.body), []
    monkeypatch.setitem(zoo.MODELS, name, model)

    by_name = inspect(name, progress=events.append).facts["spec"]
    by_content = inspect(model.path.rename(path)).facts["spec"]
    path.unlink()
    assert by_name == by_content | {"score_threshold": 0.5}
    assert by_name["class_names"] == list(coco_classes.NAMES)
    assert by_name["norm_epsilon"] == (0 if name == FIRST else 1e-5)
    last = [event for event in events if event.kind == "count"][-1]
    assert licence in str(events[0]) and last.done == last.total == server.length // 1000
