"""`cvat-cli` runs the function against a stand-in for the few requests that it makes."""

import io
import json
import runpy
import zipfile
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest
from cvat_cli.__main__ import main as cvat_cli
from cvat_sdk.masks import decode_mask
from cvat_sdk.version import VERSION
from PIL import Image

from rcnn_deploy import Detections, Predictor
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.labels.outlines import overlap
from tests.conftest import ROOT
from tests.examples.local_server import serving
from tests.inference import toy_model

FUNCTION = ROOT / "examples/cvat_function.py"
MODEL, PHOTO = ROOT / "models/shapes.onnx", ROOT / "models/shapes.png"
# In another order than the models' classes, so that only the names can match them.
LABELS = dict(enumerate(["triangle", "blue", "circle", "red", "rectangle", "green"], start=20))


def task_replies(photos):
    """The reply to a GET of each path, for a task of these photos."""
    chunk = io.BytesIO()
    with zipfile.ZipFile(chunk, "w") as archive:
        for number, photo in enumerate(photos):
            archive.write(photo, f"{number:06}{photo.suffix}")
    labels = [
        {"id": number, "name": name, "type": "any", "attributes": [], "sublabels": []}
        for number, name in LABELS.items()
    ]
    frames = [{"name": photo.name, "related_files": 0} for photo in photos]
    chunks = {"data_chunk_size": len(photos), "data_original_chunk_type": "imageset"}
    needless = {"image_quality": 70, "chunks_updated_date": "2020-01-01T00:00:00Z"}
    links = {"jobs": {"url": "", "completed": 0, "validation": 0}, "labels": {"url": ""}}
    return {
        "/api/server/about": dict.fromkeys(["name", "description", "logo_url", "subtitle"], "")
        | {"version": VERSION},
        "/api/tasks/1": {"id": 1, "organization": None, "size": len(photos), **chunks, **links},
        "/api/labels": {"count": len(labels), "next": None, "results": labels},
        "/api/tasks/1/data/meta": {"frames": frames, "deleted_frames": [], **needless},
        "/api/tasks/1/data/": chunk.getvalue(),
    }


@pytest.fixture
def annotate(tmp_path, monkeypatch):
    """Gives the shapes that were uploaded."""
    monkeypatch.setenv("CVAT_ACCESS_TOKEN", "made-up")
    for name in ("XDG_CACHE_HOME", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(tmp_path / name))

    def run(model, photos, *options):
        replies, shapes = task_replies(photos), []

        class Cvat(BaseHTTPRequestHandler):
            def do_GET(self):
                self.reply(replies[self.path.partition("?")[0]])

            def do_PATCH(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                shapes.extend(json.loads(body)["shapes"])
                self.reply({})

            def reply(self, content):
                self.send_response(200)
                self.end_headers()
                is_file = isinstance(content, bytes)
                self.wfile.write(content if is_file else json.dumps(content).encode())

        function = ["--function-file", str(FUNCTION), "-p", f"model=str:{model}"]
        with serving(Cvat) as address:
            command = ["--server-host", address, "task", "auto-annotate", "1", *function]
            assert cvat_cli([*command, "-p", "device=str:cpu", *options]) == 0
        return shapes

    return run


def described(shapes):
    return [(shape["frame"], shape["type"], LABELS[shape["label_id"]]) for shape in shapes]


def test_masks_are_the_predictors_in_each_frame(annotate, tmp_path):
    Image.new("RGB", (50, 40), "grey").save(tmp_path / "empty.jpg")
    shapes = annotate(MODEL, [tmp_path / "empty.jpg", PHOTO])
    expected = Predictor(MODEL, "cpu")(PHOTO)
    assert len(expected) >= 3
    assert described(shapes) == [(1, "mask", name) for name in expected.class_name]
    height, width = expected.image_size
    masks = [decode_mask(s["points"], image_width=width, image_height=height) for s in shapes]
    np.testing.assert_array_equal(masks, expected.mask)


def test_polygons_follow_the_masks_with_few_points(annotate):
    shapes = annotate(MODEL, [PHOTO], "--conv-mask-to-poly")
    expected = Predictor(MODEL, "cpu")(PHOTO)
    assert described(shapes) == [(0, "polygon", name) for name in expected.class_name]
    for shape, rle in zip(shapes, expected.rle, strict=True):
        ring = np.reshape(shape["points"], (-1, 2))
        assert len(ring) < 40
        assert overlap([ring], RleMask.from_coco(rle)) >= 0.95


@pytest.mark.parametrize("masks, options", [(False, []), (True, ["-p", "boxes=bool:true"])])
def test_boxes(annotate, tmp_path, masks, options):
    model = toy_model.write(tmp_path / "toy.onnx", masks=masks)
    Image.fromarray(toy_model.scene(blue=(30, 3, 61, 40))).save(tmp_path / "scene.png")
    shapes = annotate(model, [tmp_path / "scene.png"], *options)
    assert described(shapes) == [(0, "rectangle", "red"), (0, "rectangle", "blue")]
    assert [shape["points"] for shape in shapes] == [[4, 6, 24, 30], [30, 3, 61, 40]]


@pytest.mark.parametrize("own, cvats, count", [(0.9, None, 1), (0.9, 0.7, 2), (0.5, 0.9, 1)])
def test_cvats_threshold_replaces_the_models(annotate, tmp_path, own, cvats, count):
    model = toy_model.write(tmp_path / "toy.onnx", score_threshold=own)
    Image.fromarray(toy_model.scene(blue=(30, 3, 61, 40))).save(tmp_path / "scene.png")
    options = ["--conf-threshold", str(cvats)] if cvats else []
    assert len(annotate(model, [tmp_path / "scene.png"], *options)) == count


@pytest.mark.parametrize("as_polygon", [False, True])
def test_parts_and_holes_stay_one_shape_and_an_empty_mask_is_none(monkeypatch, as_polygon):
    masks = np.zeros((2, 60, 90), bool)
    masks[1, 5:45, 5:45] = masks[1, 30:60, 60:90] = True
    masks[1, 15:35, 15:35] = False
    rle = [RleMask.from_mask(mask).coco() for mask in masks]
    found = Detections.from_labels([[0, 0, 90, 60]] * 2, [0, 1], ["a", "b"], (60, 90), rle)
    monkeypatch.setattr(Predictor, "__call__", lambda *_, **__: found)
    function = runpy.run_path(str(FUNCTION))["create"](MODEL, device="cpu")
    context = SimpleNamespace(conf_threshold=None, conv_mask_to_poly=as_polygon)
    (shape,) = function.detect(context, None)
    assert shape.label_id == 1
    if as_polygon:
        assert overlap([np.reshape(shape.points, (-1, 2))], found.instance_masks[1]) == 1
    else:
        assert (decode_mask(shape.points, image_width=90, image_height=60) == masks[1]).all()
