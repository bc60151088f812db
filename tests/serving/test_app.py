"""What the service answers, to good requests and bad."""

import gc
import json
import struct
import weakref
import zlib
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy import Predictor, SetupError, load_image
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.serving import detector
from tests.conftest import ROOT
from tests.core.pictures.files import by_tifffile
from tests.inference import toy_model
from tests.serving.clients import PHOTO, encoded, until

FORM = {"Content_Type": "multipart/form-data; boundary=cut"}


def form(*parts):
    head = b"--cut\r\nContent-Disposition: form-data; %s\r\n\r\n%s\r\n"
    return b"".join(head % part for part in parts) + b"--cut--\r\n"


FILE = (b'name="any"; filename="../<b>x</b>.png"', PHOTO)
SHRINKING = toy_model.build(
    short_side=32, long_side=64, least_trained_scale=0.5
).SerializeToString()
LARGE = encoded(toy_model.scene(150, 300, blue=(30, 10, 60, 40)))


def claiming(width, height):
    """A PNG whose header has this size, though its pixels are those of a small one."""
    header = b"IHDR" + struct.pack(">II", width, height) + PHOTO[24:29]
    return PHOTO[:12] + header + struct.pack(">I", zlib.crc32(header)) + PHOTO[33:]


def test_many_clients_get_what_stream_gives(start):
    predictor = Predictor(ROOT / "models/shapes.onnx", "cpu", threads=1)
    shapes = load_image(ROOT / "models/shapes.png")
    photos = [encoded(np.rot90(shapes[i:], i).copy(), "JPEG") for i in range(16)]
    expected = [(200, found.to_dict()) for found in predictor.stream(photos)]
    assert all(report["detections"] for _, report in expected)
    with ThreadPoolExecutor(16) as clients:
        assert list(clients.map(start(predictor).post, photos)) == expected


def test_an_image_may_come_whole_in_chunks_or_in_a_form(client, predictor):
    expected = (200, predictor(PHOTO).to_dict())
    assert len(expected[1]["detections"]) == 2
    assert client.post(Content_Type="application/x-www-form-urlencoded") == expected  # as curl
    assert client.post(iter([PHOTO[:9], PHOTO[9:]])) == expected
    assert client.post(form((b'name="note"', b"hello"), FILE), **FORM) == expected
    surer = predictor(PHOTO, score_threshold=0.9).to_dict()
    assert client.post(query="?score_threshold=0.9") == (200, surer) != expected


@pytest.mark.parametrize(
    ("body", "options", "status", "cause"),
    [
        (b"", {}, 400, "empty"),
        (b"hello", {}, 400, "not in a format"),
        (PHOTO[:-60], {}, 400, "truncated"),
        (str(ROOT / "models/shapes.png").encode(), {}, 400, "own bytes"),
        (bytes(1_000_001), {}, 413, "limit is 1 MB"),
        ([bytes(100_000)] * 11, {}, 413, "limit is 1 MB"),
        (bytes(30_000_000), {"Connection": "close"}, 413, "limit is 1 MB"),  # as urllib
        (form((FILE[0], bytes(1_000_000))), FORM, 413, "limit is 1 MB"),
        (claiming(1001, 1000), {}, 413, "1001×1000; the limit is 1 megapixels"),
        (claiming(13_000, 13_000), {}, 413, "limit is 1 megapixels"),
        (claiming(10**6, 10**6), {}, 413, "limit is 1 megapixels"),
        (form(FILE, FILE), FORM, 400, "Too many files"),
        (form((b'name="file"', b"photo.jpg")), FORM, 400, "no file"),
        (form(FILE)[:-20], FORM, 400, "cut short"),
        (form(FILE, (b'name="score_threshold"', b"1")), FORM, 400, "in the URL's query"),
        (PHOTO, FORM, 400, "form can't be read"),
        (PHOTO, {"Content_Type": "multipart/form-data"}, 400, "boundary"),
        (PHOTO, {"query": "?score_threshold=nan"}, 422, "score_threshold"),
        (PHOTO, {"query": "?score_threshold=70"}, 422, "less than or equal to 1"),
        (PHOTO, {"query": "?threshold=0.1"}, 422, "parameters are score_threshold"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_bad_request_is_told_its_cause(client, body, options, status, cause):
    got, problem = client.post(body, **options)
    assert got == status and cause in problem["detail"]
    assert client.metrics()["rcnn_queue"] == 0


def test_each_answer_for_a_picture_shrunk_too_far_has_the_warning(start):
    predictor = Predictor(SHRINKING)
    client = start(predictor)
    for _ in range(2):
        _, answer = client.post(LARGE)
        (warning,) = answer.pop("warnings")
        assert "300×150 picture at 21%" in warning and warning.endswith("service with --tile 64.")
        assert answer == predictor(LARGE).to_dict()
        assert client.post() == (200, predictor(PHOTO).to_dict())
    assert "warnings" not in start(Predictor(SHRINKING, tile=64)).post(LARGE)[1]


def test_each_answer_for_a_deep_picture_cut_to_its_top_bits_has_the_warning(start, tmp_path):
    samples = toy_model.scene().astype(np.uint16) * 257
    deep = by_tifffile(tmp_path / "deep.tif", samples, photometric="rgb").read_bytes()
    older, newer = (
        start(Predictor(toy_model.build(brightness=rule).SerializeToString()))
        for rule in ("top_bits", "percentiles")
    )
    for _ in range(2):
        (warning,) = older.post(deep)[1]["warnings"]
        assert "top 8 bits" in warning
    for status, answer in (older.post(), newer.post(deep)):
        assert status == 200 and "warnings" not in answer


def test_a_picture_too_large_to_run_whole_is_answered_in_tiles(start, monkeypatch):
    model = toy_model.build(short_side=0, long_side=0, canvas="fit", tile=64).SerializeToString()
    predictor = Predictor(model)
    monkeypatch.setattr("rcnn_deploy.core.canvas.MAX_CANVAS_PIXELS", 150 * 300 - 1)
    assert start(predictor).post(LARGE) == (200, predictor(LARGE).to_dict())


def test_the_untiled_threshold_leaves_tiles_alone(start, toy):
    client = start(Predictor(toy, tile=64))
    for body, threshold, tiled in ((PHOTO, 0.1, False), (LARGE, 0.9, True)):
        _, expected = client.post(body, f"?score_threshold={threshold}")
        _, answer = client.post(body, "?score_threshold=0.9&untiled_threshold=0.1")
        assert answer == expected | {"tiled": tiled}
        assert len(answer["detections"]) == (1 if tiled else 2)


def test_a_url_is_not_fetched(client):
    url, asked = f"{client.url}/health", 'rcnn_requests_total{route="/health",status="200"}'
    before = client.metrics().get(asked)
    assert client.post(url.encode())[0] == client.post(json.dumps({"url": url}).encode())[0] == 400
    assert client.post(b"", f"?url={url}")[0] == 422
    assert client.metrics().get(asked) == before


@given(st.data(), st.booleans())
def test_damage_is_never_our_error(client, data, in_form):
    body = bytearray(form(FILE) if in_form else PHOTO)
    at = data.draw(st.integers(0, len(body)))
    body[at : at + data.draw(st.integers(0, 40))] = data.draw(st.binary(max_size=8))
    assert client.post(bytes(body), **(FORM if in_form else {}))[0] in (200, 400, 413)


def test_no_answer_holds_a_path(start, tmp_path, caplog):
    predictor = Predictor(toy_model.write(tmp_path / "m.onnx", (2, 48, 64)), "cpu")
    client = start(predictor)
    assert client.post()[0] == 200
    answers = [client.get("/model"), client.post(encoded(toy_model.scene(50, 50)))]
    assert answers[0]["name"] == "m.onnx" and answers[0]["fixed_shape"] == [2, 48, 64]
    assert answers[1][0] == 400 and "64 wide and 48 high" in answers[1][1]["detail"]

    def fail(*_, stopped):
        raise SetupError(f"{tmp_path} ran out of memory")

    predictor.batch = fail
    answers.append(client.post())
    assert answers[2][0] == 500 and "ran out of memory" in caplog.text
    assert tmp_path.name not in str(answers)
    del predictor.batch
    assert client.post()[0] == 200


def test_a_refused_picture_is_freed_at_once(start, tmp_path, monkeypatch):
    decoded = []

    def decode(*given):
        view = open_view(*given)
        decoded.append(weakref.ref(view.whole()))
        return view

    monkeypatch.setattr(detector, "open_view", decode)
    client = start(Predictor(toy_model.write(tmp_path / "m.onnx", (1, 8, 8))))
    gc.disable()
    try:
        assert client.post()[0] == 400
        until(lambda: decoded[0]() is None)
    finally:
        gc.enable()


def test_openapi_describes_the_real_answers(client, start):
    api = client.get("/openapi.json")
    assert set(api["paths"]) == {"/predict", "/health", "/model", "/metrics"}
    for shape in api["components"]["schemas"].values():
        shape["additionalProperties"] = False
    responses = api["paths"]["/predict"]["post"]["responses"]
    for status, answer in (
        client.post(),
        client.post(query="?preview=true&untiled_threshold=0.1"),
        start(Predictor(SHRINKING)).post(LARGE),
        client.post(b""),
        client.post(query="?preview=2"),
    ):
        jsonschema.validate(
            answer, api | responses[str(status)]["content"]["application/json"]["schema"]
        )
    assert client.get("/health") == {"status": "ok"}
    assert client.get("/model")["class_names"] == ["red", "green", "blue"]
    assert client.ask("GET", "/redoc")[0] == 404


def test_metrics_count_and_take_no_label_from_a_client(start, predictor):
    client = start(predictor)
    for path in ("/a", "/b", "/predict/x"):
        client.ask("BREW", path)
    client.post(), client.post(), client.post(b"")
    metrics = client.metrics()
    assert {name: n for name, n in metrics.items() if name.startswith("rcnn_requests_total")} == {
        'rcnn_requests_total{route="other",status="404"}': 3,
        'rcnn_requests_total{route="/predict",status="200"}': 2,
        'rcnn_requests_total{route="/predict",status="400"}': 1,
    }
    assert metrics['rcnn_objects_total{class_name="blue"}'] == 2
    assert metrics["rcnn_predict_seconds_count"] == metrics["rcnn_batch_size_sum"] == 2


def test_a_tiff_is_read_with_the_chosen_channels_and_they_count_towards_its_size(
    start, toy, tmp_path
):
    stack = np.zeros((40, 48, 64), np.uint8)
    stack[6, 10:20, 5:30] = 255
    body = by_tifffile(tmp_path / "a.ome.tif", stack, "CYX").read_bytes()
    predictor = Predictor(toy, channels=7)
    status, answer = start(predictor).post(body)
    assert status == 200 and answer["detections"][0]["xyxy"] == [5, 10, 30, 20]
    assert start(Predictor(toy)).post(body)[0] == 400
    assert start(predictor, max_megapixels=0.01).post(body)[0] == 413


def test_a_stack_is_refused_and_not_answered_by_its_first_frame(start, predictor, tmp_path):
    stack = by_tifffile(tmp_path / "a.tif", np.zeros((5, 48, 64), np.uint8), "ZYX", imagej=True)
    status, answer = start(predictor).post(stack.read_bytes())
    assert status == 400 and "5 frames" in str(answer)
