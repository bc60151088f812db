from collections import Counter
from functools import partial

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import tensorflow as tf

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import constant_of, is_constant, stage_of, tagged
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.passes.precision.calibration import SAMPLES, Statistics, calibrate
from rcnn_deploy.exporting.passes.precision.int8 import fit_quantiser
from rcnn_deploy.exporting.photos import photo_batches
from rcnn_deploy.exporting.tracing.convert import convert
from tests.graphs import probe
from tests.networks import IMPORTED, random_network, scene

INFOS = {
    "fp32": ModelInfo(spec=IMPORTED, target="cuda"),
    "fp16": ModelInfo(spec=IMPORTED, target="cuda", precision="fp16"),
    "int8": ModelInfo(spec=IMPORTED, precision="int8"),
}


@pytest.fixture(scope="module")
def statistics(imported_graph, scenes):
    plain = labelled(imported_graph.clone(), INFOS["fp32"])
    return calibrate(plain, photo_batches(IMPORTED, scenes, None), len(scenes), 0.05)


def typed(model):
    inferred = onnx.shape_inference.infer_shapes(ir.to_proto(model), strict_mode=True)
    return ir.from_proto(inferred).graph


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.005), ("int8", 0.08)])
def test_the_rpn_stays_close_to_float32(imported_graph, statistics, precision, tolerance):
    images = np.stack([scene(100, 77, seed) for seed in (20, 21)])
    exact, rough = (
        probe(checked_bytes(rewritten(imported_graph, INFOS[p], statistics)), IMPORTED, "cpu").run(
            images
        )["rpn/deltas"]
        for p in ("fp32", precision)
    )
    assert 0 < np.std(rough - exact) / np.std(exact) < tolerance


def test_int8_masks_with_context_and_detail_stay_close(outlines_network, outlines_graph):
    spec, images = outlines_network.spec, scene(100, 77, 20)[None]
    info = ModelInfo(spec=spec, precision="int8")
    seen = calibrate(labelled(outlines_graph.clone(), info), [images], 1, 0.05)
    rough = probe(checked_bytes(rewritten(outlines_graph, info, seen)), spec, "cpu").run(images)
    exact = {}

    def with_the_same_objects(name, value):
        if name.startswith(("proposals/", "selection/")) and name in rough:
            value = tf.cast(rough[name], value.dtype)
        return exact.setdefault(name, value)

    outlines_network.detect(images, np.float32(spec.score_threshold), with_the_same_objects)
    masks = exact["mask_head/masks"].numpy()
    assert 0 < np.std(rough["mask_head/masks"] - masks) / np.std(masks) < 0.08


def test_int8_products_cannot_saturate_sixteen_bits(imported_graph, statistics):
    graph = rewritten(imported_graph, INFOS["int8"], statistics).graph
    weights = [n.inputs[1] for n in graph if n.op_type in ("Conv", "MatMulInteger")]
    kernels = [constant_of(w if is_constant(w) else w.producer().inputs[0]) for w in weights]
    assert len(kernels) > 30
    assert all(
        k.dtype == np.int8 and 2 * 255 * np.abs(k.astype(int)).max() < 2**15 for k in kernels
    )


def test_onnxruntime_runs_every_int8_layer_on_integers(imported_graph, statistics, tmp_path):
    model = rewritten(imported_graph, INFOS["int8"], statistics)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    onnxruntime.InferenceSession(checked_bytes(model), options)
    written, run = (
        Counter(node.op_type for node in each.graph)
        for each in (model, ir.load(tmp_path / "optimised.onnx"))
    )
    assert run["QLinearConv"] == written["Conv"] > 30
    assert run["QLinearAdd"] == len(tagged(imported_graph.graph, Tag.MERGE))
    assert run["DequantizeLinear"] <= 2  # Before the predictors of the box and mask heads.


def test_fp16_holds_features_only(imported_graph, statistics):
    graph = typed(rewritten(imported_graph, INFOS["fp16"], statistics))
    half = [node for node in graph if node.outputs[0].dtype == ir.DataType.FLOAT16]
    assert not {stage_of(node) for node in half} & {
        "preprocess",
        "proposals",
        "selection",
        "outputs",
    }
    in_float32 = {stage_of(n) for n in graph if n.op_type == "Conv" and n not in half}
    assert in_float32 == {"rpn"}
    # ROIAlign's only arithmetic in fp16 is the blend of four neighbours.
    aligning = {node.op_type for node in half if stage_of(node).endswith("align")}
    assert aligning <= {"Cast", "Concat", "Gather", "MatMul", "Reshape"}
    assert all(value.dtype != ir.DataType.FLOAT16 for value in graph.outputs)


def test_a_layer_that_would_overflow_stays_in_float32(imported_graph, statistics):
    name = next(name for name in statistics if name.startswith("backbone/stage3_block0_conv1"))
    huge = statistics | {name: Statistics(high=70_000)}
    graph = typed(rewritten(imported_graph, INFOS["fp16"], huge))
    kept = [
        node.name.split("/")[1]
        for node in graph
        if node.op_type == "Conv" and stage_of(node) == "backbone"
        if is_constant(node.inputs[1]) and node.inputs[1].dtype == ir.DataType.FLOAT
    ]
    assert kept == ["stage3_block0_conv1", "stage3_block0_conv2"]


def test_calibration_keeps_a_bounded_sample(statistics):
    sizes = [sum(map(len, seen.samples)) for seen in statistics.values()]
    assert SAMPLES / 2 < max(sizes) <= 2 * SAMPLES


def test_calibration_sees_the_values_that_keras_computes():
    # Wide and large enough for the rewrite that speeds calibration up.
    spec = IMPORTED.replace(pyramid_width=128, rpn_width=128, short_side=128, long_side=128)
    network, images, maps = random_network(spec), scene(128, 100)[None], {}
    network.detect(images, np.float32(0.05), maps.setdefault)
    plain = labelled(convert(network), ModelInfo(spec=spec))
    statistics = calibrate(plain, [images], 1, 0.05)
    levels = (statistics[node.outputs[0].name] for node in tagged(plain.graph, Tag.LEVEL))
    seen = max(levels, key=lambda level: level.samples[0].size)
    finest = maps["pyramid/p2"].numpy().transpose(0, 3, 1, 2)
    close = partial(np.testing.assert_allclose, atol=1e-4 * finest.max())
    close([seen.low, seen.high], [finest.min(), finest.max()])
    close(seen.means, [finest.mean((0, 2, 3))])
    close(seen.samples, [finest.ravel()])


def test_a_quantiser_holds_zero_exactly_and_gives_up_rare_extremes():
    values = np.random.default_rng(0).standard_normal(100_000, np.float32)
    quantiser = fit_quantiser([Statistics(-10.0, 10.0, [values])])
    assert quantiser.zero in (127, 128)
    assert 3 < 128 * quantiser.scale < 6
