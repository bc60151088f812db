import functools
from collections import Counter

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.contract import OPSET, ModelInfo
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.graph.editing import add_constant, serialise, tag_of
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.passes.cpu import roi_parts
from rcnn_deploy.exporting.passes.cpu.winograd import use_winograd
from rcnn_deploy.exporting.passes.layers import is_layer, is_merge
from rcnn_deploy.exporting.passes.tidy import tidy
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.inference.runtime.session import Session
from tests.graphs import built, probe
from tests.networks import IMPORTED, SMALL, random_network, scene

CHANNELS = 256


def convolutions(narrowing, stride=1):
    """A 3×3 convolution and a ReLU, and perhaps a 1×1 down to five channels."""
    random, width = np.random.default_rng(0), CHANNELS
    x = ir.val("x", ir.DataType.FLOAT, ["n", width, "h", "w"])
    graph = ir.Graph([x], [], nodes=[], opset_imports={"": OPSET}, name="test")

    def add(op_type, *inputs, **attributes):
        name = f"rpn/{len(graph)}"
        constants = [
            add_constant(graph, f"{name}/{i}", random.standard_normal(shape, np.float32))
            for i, shape in enumerate(inputs[1:])
        ]
        graph.append(ir.node(op_type, [inputs[0], *constants], attributes, name=name))
        graph[-1].outputs[0].name = f"{name}:0"
        return graph[-1].outputs[0]

    y = add("Conv", x, (width + 8, width, 3, 3), width + 8, pads=[1] * 4, strides=[stride] * 2)
    y = add("Relu", y)
    y = add("Conv", y, (5, width + 8, 1, 1), 5) if narrowing else y
    y.name, y.dtype = "y", ir.DataType.FLOAT
    graph.outputs.append(y)
    return ir.Model(graph, ir_version=8)


@functools.cache
def before_and_after(narrowing, canvas):
    model = convolutions(narrowing)
    before = serialise(model)
    use_winograd(model, (canvas, canvas))
    assert "Conv" not in {node.op_type for node in model.graph}
    return [onnxruntime.InferenceSession(content) for content in (before, serialise(model))]


# These canvases give 4×4 tiles in one part, and 5×5 tiles in eight.
@given(st.booleans(), st.sampled_from([32, 320]), st.integers(1, 3), *[st.integers(1, 19)] * 2)
def test_winograd_equals_the_convolution_at_any_size(narrowing, canvas, batch, height, width):
    x = np.random.default_rng(1).standard_normal((batch, CHANNELS, height, width), np.float32)
    direct, fast = (s.run(None, {"x": x})[0] for s in before_and_after(narrowing, canvas))
    np.testing.assert_allclose(fast, direct, atol=1e-5 * np.abs(direct).max())


@pytest.mark.parametrize(("stride", "canvas"), [(2, 128), (1, 8)])
def test_winograd_leaves_strided_and_small_convolutions(stride, canvas):
    model = convolutions(False, stride)
    use_winograd(model, (canvas, canvas))
    assert [node.op_type for node in model.graph] == ["Conv", "Relu"]


@pytest.mark.parametrize(
    ("changes", "fixed_shape"),
    [({}, None), ({"stride_on": "spatial", "canvas": "fit", "rpn_levels": (3, 4)}, (2, 60, 90))],
)
def test_bands_change_nothing(changes, fixed_shape):
    spec = IMPORTED.replace(stage_blocks=(2, 1, 1, 1), **changes)
    plain = convert(random_network(spec), fixed_shape)
    whole = checked_bytes(labelled(plain, ModelInfo(spec=spec)))
    banded = rewritten(plain, ModelInfo(spec=spec))
    assert {node.outputs[0].shape[0] for node in banded.graph if is_merge(node)} == {"bands"}
    images = np.stack([scene(60, 90, seed) for seed in range(2)])
    expected, got = (probe(m, spec, "cpu").run(images) for m in (whole, checked_bytes(banded)))
    for name in ("pyramid/p2", "pyramid/p3", "pyramid/p5", "scores"):
        np.testing.assert_allclose(got[name], expected[name], atol=1e-5 * expected[name].max())


@pytest.mark.parametrize("canvas", ["square", "fit"])
def test_onnxruntime_fuses_every_sum_into_a_convolution(canvas, tmp_path):
    spec = IMPORTED.replace(stem_width=32, stage_blocks=(1, 1, 2, 1), canvas=canvas)
    spec = spec.replace(short_side=384, long_side=512)
    model = rewritten(convert(random_network(spec)), ModelInfo(spec=spec))
    assert any(n.op_type == "MatMul" and n.name.startswith("backbone/") for n in model.graph)
    sums = {node.name for node in model.graph if is_merge(node)}
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(serialise(model), options)
    left = {n.name for n in ir.load(tmp_path / "optimised.onnx").graph if n.op_type == "Add"}
    assert len(sums) == 8 and not sums & left


def test_a_resize_that_the_network_did_not_tag_keeps_its_size():
    x = np.ones((1, 1, 2, 2), np.float32)
    model = built(lambda build, x: [build("Resize", x, None, None, [1, 1, 6, 10])], x)
    tidy(model)
    session = onnxruntime.InferenceSession(serialise(model))
    assert session.run(None, {"0": x})[0].shape == (1, 1, 6, 10)


def test_every_layer_and_sum_is_tagged(small_graph, varying_graph, dinov2_graph):
    tags = Counter(tag_of(node) for node in small_graph.graph)
    # Only a network whose shapes depend on the image has the tags of those counts.
    others = (*varying_graph.graph, *dinov2_graph.graph)
    assert {*tags, *map(tag_of, others)} == {None, *Tag}
    assert (tags[Tag.MERGE], tags[Tag.LEVEL]) == (4 + 3, 4)
    assert all(is_layer(node) for node in small_graph.graph if node.op_type == "Conv")


def test_roi_align_in_parts_changes_nothing(small_graph, small_onnx, monkeypatch):
    monkeypatch.setattr(roi_parts, "PART_BYTES", 33_000)
    model = rewritten(small_graph, ModelInfo(spec=SMALL))
    assert sum(n.op_type == "MatMul" and "box_align" in n.name for n in model.graph) == 11
    images = np.stack([scene(60, 90, seed) for seed in range(2)])
    whole, parts = (Session(m, "cpu").run(images) for m in (small_onnx, checked_bytes(model)))
    np.testing.assert_equal(parts, whole)


def test_a_gpu_file_runs_the_mask_head_in_few_sizes_and_a_cpu_file_on_real_objects(imported_graph):
    image = scene(90, 120)[None]
    for target, expected in (("cpu", [1, 1, 4, 5, 9]), ("cuda", [4, 4, 4, 8, 10])):
        content = checked_bytes(rewritten(imported_graph, ModelInfo(spec=IMPORTED, target=target)))
        session = probe(content, IMPORTED, "cpu")
        scores = [1.0, *session.run(image)["scores"][0].tolist()]
        runs = [session.run(image, scores[count]) for count in (0, 1, 4, 5, 9)]
        assert [len(outputs["mask_head/masks"]) for outputs in runs] == expected


def test_a_gpu_file_ranks_without_ties_and_chooses_the_same(small_graph, small_onnx):
    model = rewritten(small_graph, ModelInfo(spec=SMALL, target="cuda"))
    keys = next(n for n in model.graph if n.op_type == "TopK").inputs[0]
    keys.name = "proposals/keys"
    flat = np.zeros((1, 96, 128, 3), np.uint8)
    files = (small_onnx.read_bytes(), checked_bytes(model))
    cpu, gpu = (probe(content, SMALL, "cpu").run(flat) for content in files)
    assert len(np.unique(gpu["rpn/objectness"])) < gpu["proposals/keys"].size
    assert len(np.unique(gpu["proposals/keys"])) == gpu["proposals/keys"].size
    for name in ("proposals/choices", "selection/choices"):
        np.testing.assert_array_equal(gpu[name], cpu[name])


def test_a_graph_that_holds_float64_is_refused():
    x = np.ones(2, np.float32)
    model = built(lambda build, x: [build("Cast", x, to=ir.DataType.DOUBLE)], x)
    with pytest.raises(CheckFailedError, match="holds float64"):
        checked_bytes(model)
