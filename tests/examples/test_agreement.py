"""Each example against `Predictor`, on real exports."""

import itertools

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from PIL import Image

from rcnn_deploy import Predictor
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.evaluation.agreement import agreement
from rcnn_deploy.exporting.graphs import checked_bytes, rewritten
from rcnn_deploy.exporting.passes.paste import add_pasting
from rcnn_deploy.exporting.proof.limits import shortfalls
from tests.examples.programs import Page, as_detections, visible_parts
from tests.inference.photos import assert_same_objects, photo, with_fuller_masks

EXAMPLES = ["node", "wasm", "cpp", "webgpu"]
# Between them, the seeded networks have every backbone, resizing and rule of pasting.
KINDS = ["small", "imported", "varying", "cascade", "dinov2", "swin", "outlines"]
QUICK = [("node", "small"), ("wasm", "small")]


def run_both(example, model, photos):
    """For each photo, the example's objects and the predictor's."""
    predictor = Predictor(model, "cpu")
    pairs = [
        (as_detections(example(model, path), predictor.class_names), visible_parts(predictor(path)))
        for path in photos
    ]
    print(measured(pairs))
    if isinstance(example, Page):
        print(f"{example.shader_runs()} shader runs. {example.status}")
    return pairs


def measured(pairs):
    counts = np.sum([[len(found), len(expected)] for found, expected in pairs], axis=0)
    box = score = wrong = pixels = 0
    for found, expected in (pair for pair in pairs if all(map(len, pair))):
        found = found[abs(found.xyxy - expected.xyxy[:, None]).max(axis=2).argmin(axis=1)]
        box = max(box, abs(found.xyxy - expected.xyxy).max())
        score = max(score, abs(found.confidence - expected.confidence).max())
        wrong += np.count_nonzero(found.mask != expected.mask)
        pixels += np.count_nonzero(expected.mask)
    return (
        f"{counts[0]} objects for the predictor's {counts[1]}; boxes within {box:.2g} px, "
        f"scores within {score:.2g}; {wrong} of {pixels} mask pixels differ"
    )


def assert_the_predictors_objects(example, model, photos):
    pairs = run_both(example, model, photos)
    assert pairs
    for found, expected in pairs:
        assert expected.mask.any()
        assert_same_objects(found, expected)
    if isinstance(example, Page) and example.has_webgpu:
        assert "by WebGPU" in example.status
        convolutions = sum(node.op_type == "Conv" for node in onnx.load(model).graph.node)
        assert example.shader_runs() >= convolutions * len(photos) > 0


def write_seeded(graph, spec, path):
    """As with --paste, but the masks are made fuller before they are pasted."""
    path.write_bytes(checked_bytes(rewritten(graph, ModelInfo(spec=spec))))
    model = ir.load(with_fuller_masks(path, path))
    add_pasting(model, spec)
    model.metadata_props.update(ModelInfo(spec=spec, paste=True).to_metadata())
    ir.save(model, path)
    return path


@pytest.mark.parametrize(
    "example, kind",
    [
        pytest.param(*case, marks=() if case in QUICK else pytest.mark.runtimes)
        for case in itertools.product(EXAMPLES, KINDS)
    ],
    indirect=["example"],
)
def test_seeded_networks_give_the_predictors_objects(request, example, kind, tmp_path):
    network, graph = (request.getfixturevalue(f"{kind}_{part}") for part in ("network", "graph"))
    model = write_seeded(graph, network.spec, tmp_path / f"{kind}.onnx")
    Image.fromarray(photo(0, 101, 150)).save(tmp_path / "photo.jpg")
    assert_the_predictors_objects(example, model, [tmp_path / "photo.jpg"])


@pytest.fixture
def photos(request, prepared, name):
    if name == "demo":
        return sorted(prepared.glob("demo/data/unseen/*.png"))[:10]
    folder = request.getfixturevalue("shared") / "data/pedestrians/val"
    return sorted(folder.rglob("*.jpg"))[:2]


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["demo", "reference"])
@pytest.mark.parametrize("example", EXAMPLES, indirect=True)
def test_fp32_gives_the_predictors_objects(prepared, example, name, photos):
    assert_the_predictors_objects(example, prepared / f"{name}-fp32.onnx", photos)


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["demo"])
@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize("example", EXAMPLES, indirect=True)
def test_lower_precisions_pass_the_gate_of_export(prepared, example, precision, name, photos):
    """Runtimes may round these differently, so they are held to the limits that export sets."""
    found, expected = zip(
        *run_both(example, prepared / f"{name}-{precision}.onnx", photos), strict=True
    )
    assert shortfalls(agreement(expected, found, threshold=0)) == []
