"""A very long, thin picture takes memory by its pixels, in new files and in released ones."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from rcnn_deploy import Detections, Predictor
from rcnn_deploy.inference.runtime.session import Session
from tests.conftest import ROOT
from tests.networks import scene

RELEASED = [ROOT / "tests/released/format_1" / name for name in ("shapes.onnx", "imported.onnx")]


def largest_tensor(model, image, folder):
    """The most numbers that any node gave while the predictor ran."""
    predictor = Predictor(model, "cpu")
    predictor.session = Session(model, "cpu", profile_prefix=str(folder / "trace"))
    predictor(image)
    events = json.loads(Path(predictor.session.end_profiling()).read_text())
    outputs = (o for event in events for o in event.get("args", {}).get("output_type_shape", []))
    return max(math.prod(shape) for output in outputs for shape in output.values())


@pytest.mark.parametrize("size", [(1, 100_000), (100_000, 1), (1, 300_000), (300_000, 1)])
@pytest.mark.parametrize("kind", ["imported", "varying", *RELEASED], ids=lambda x: Path(x).name)
def test_no_tensor_is_many_times_the_picture(cuda_file, tmp_path, kind, size):
    model = kind if isinstance(kind, Path) else cuda_file(kind)
    usual = largest_tensor(model, scene(90, 120), tmp_path)
    image = np.zeros((*size, 3), np.uint8)
    assert largest_tensor(model, image, tmp_path) <= max(usual, 4 * image.size)


@pytest.mark.parametrize("size", [(2, 300_000), (300_000, 2)])
@pytest.mark.parametrize("kind", ["small", "imported", "varying"])
def test_a_new_file_gets_a_long_line_ready_resized(cuda_file, kind, size):
    """Its tables for the line would take many times the picture's own memory."""
    predictor = Predictor(cuda_file(kind), "cpu")
    # Both rows are alike, as Pillow rounds a tall picture's two passes in the other order.
    line = scene(2, 30)[[0, 0]].repeat(10_000, 1)
    image = line if size[0] == 2 else line.swapaxes(0, 1)
    outputs = predictor.session.run(image[None], 0.0)
    expected = Detections.from_outputs(outputs, 0, predictor.spec, size)
    run, fed = predictor.session.run_in_parts, []
    predictor.session.run_in_parts = lambda batch, least: fed.append(batch) or run(batch, least)
    found = predictor(image, score_threshold=0.0)
    assert max(fed[0].shape) == predictor.spec.long_side and len(found) == len(expected)
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=1e-3 * 300_000)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-3)


@pytest.mark.parametrize("model", RELEASED, ids=lambda path: path.name)
def test_a_released_file_finds_what_its_own_graph_does(model):
    predictor, image = Predictor(model, "cpu"), scene(3, 240).repeat(12, 1)
    outputs = predictor.session.run(image[None], 0.0)
    expected = Detections.from_outputs(outputs, 0, predictor.spec, image.shape[:2])
    run, fed = predictor.session.run_in_parts, []
    predictor.session.run_in_parts = lambda batch, least: fed.append(batch) or run(batch, least)
    found = predictor(image, score_threshold=0.0)
    assert fed[0].shape[2] == predictor.spec.long_side and len(found) == len(expected) > 0
    np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=0.5)
    np.testing.assert_allclose(found.confidence, expected.confidence, atol=1e-3)
