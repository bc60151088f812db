import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from rcnn_deploy.benchmark.profiling import peak
from rcnn_deploy.benchmark.profiling.peak import Peak
from rcnn_deploy.benchmark.profiling.profile import profile_model, summarise
from rcnn_deploy.benchmark.profiling.trace import Kernel
from rcnn_deploy.core.images import save_image
from tests.inference import toy_model

# Each stage has one kind of product, on the 3×8×8 picture or on 16 channels made from it.
LAYERS = """
<ir_version: 8, opset_import: ["": 17]>
layers (float[n,8,8,3] pixels) => (float[] flipped, float[] up, float[] dense, float[] low,
                                   float[] low_product, float[] grouped)
<float scale = {0.5}, uint8 zero = {128}, int8 weight_zero = {0}> {
    ["preprocess/planes"] planes = Transpose<perm=[0, 3, 1, 2]>(pixels)
    ["backbone/conv"] deep = Conv<pads=[1, 1, 1, 1]>(planes, first)
    ["box_align/depthwise"] grouped = Conv<group=16, strides=[2, 2]>(deep, each)
    ["pyramid/product"] product = MatMul(deep, across)
    ["selection/turn"] turned = Transpose<perm=[0, 1, 3, 2]>(product)
    ["selection/product"] flipped = MatMul(turned, deep)
    ["mask_head/up"] up = ConvTranspose<strides=[2, 2]>(deep, spread)
    ["box_head/flat"] flat = Flatten(deep)
    ["box_head/dense"] linear = Gemm<transB=1>(flat, rows)
    ["box_head/relu"] dense = Relu(linear)
    ["rpn/q"] q = QuantizeLinear(deep, scale, zero)
    ["rpn/dq"] dq = DequantizeLinear(q, scale, zero)
    ["rpn/w"] w = DequantizeLinear(low_weights, scale, weight_zero)
    ["rpn/conv"] c = Conv<pads=[1, 1, 1, 1]>(dq, w)
    ["rpn/cq"] cq = QuantizeLinear(c, scale, zero)
    ["rpn/low"] low = DequantizeLinear(cq, scale, zero)
    ["proposals/w"] v = DequantizeLinear(low_across, scale, weight_zero)
    ["proposals/product"] p = MatMul(low, v)
    ["proposals/q"] pq = QuantizeLinear(p, scale, zero)
    ["proposals/dq"] low_product = DequantizeLinear(pq, scale, zero)
}"""
WEIGHTS = {
    "first": np.ones((16, 3, 3, 3), np.float32),
    "each": np.ones((16, 1, 2, 2), np.float32),
    "across": np.ones((8, 5), np.float32),
    "spread": np.ones((16, 4, 2, 2), np.float32),
    "rows": np.ones((7, 1024), np.float32),
    "low_weights": np.ones((32, 16, 3, 3), np.int8),
    "low_across": np.ones((8, 6), np.int8),
}


def test_multiply_adds_equal_a_count_by_hand_for_every_kind_of_layer(tmp_path):
    model, layers = toy_model.build(), parser.parse_model(LAYERS).graph
    model.graph.node.extend(layers.node)
    model.graph.initializer.extend(layers.initializer)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in WEIGHTS.items())
    model.graph.output.extend(layers.output)
    # As in an exported file, tensors carry their stage too: fused nodes may be named after them.
    names = {node.output[0]: f"{node.name}:0" for node in layers.node}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    for output in model.graph.output:
        output.name = names.get(output.name, output.name)
    onnx.save(model, tmp_path / "m.onnx")
    save_image(tmp_path / "a.png", toy_model.scene(8, 8))

    profile = profile_model(tmp_path / "m.onnx", 1, 3, [tmp_path / "a.png"] * 2, Peak(1, 1))
    counts = {
        stage: (round(cost.fp32_gmac * 1e9), round(cost.int8_gmac * 1e9))
        for stage, cost in profile.by_stage.items()
        if cost.fp32_gmac or cost.int8_gmac
    }
    assert counts == {
        "backbone": (64 * 16 * 3 * 9, 0),
        "box_align": (16 * 16 * 4, 0),
        "pyramid": (16 * 8 * 8 * 5, 0),
        "selection": (16 * 5 * 8 * 8, 0),
        "mask_head": (64 * 16 * 4 * 4, 0),
        "box_head": (1024 * 7, 0),
        "rpn": (0, 64 * 32 * 16 * 9),
        "proposals": (0, 32 * 8 * 8 * 6),
    }
    assert sum(cost.share_of_time for cost in profile.by_operator.values()) == pytest.approx(1)


def test_each_precision_is_set_against_its_own_peak():
    cube = ((1000, 1000),), (1000, 1000)
    kernels = [
        Kernel("rpn/a", "MatMul", 0.2, "float", *cube),
        Kernel("backbone/b", "QLinearMatMul", 0.1, "uint8", *cube),
        Kernel("Transpose_7", "Transpose", 0.2, "float", *cube),
    ]
    profile = summarise(kernels, {}, images=2, peak=Peak(fp32=10, int8=40))
    shares = {stage: cost.share_of_peak for stage, cost in profile.by_stage.items()}
    assert list(shares.items()) == [("backbone", 0.25), ("rpn", 0.5), ("runtime", 0)]
    assert (profile.total.ms, profile.total.share_of_peak) == pytest.approx((250, 0.25))


def test_the_peak_is_the_best_run_of_the_best_shape(monkeypatch):
    def fake_interleave(jobs, rounds, warmup):
        for job in jobs.values():
            _, product = job(0)
            assert product.any()
        return {name: [1.0, 1e-6 if name.startswith("fp32") else 0.25e-6] for name in jobs}

    monkeypatch.setattr(peak, "SHAPES", ((10, 10, 10), (20, 10, 10)))
    monkeypatch.setattr(peak, "interleave", fake_interleave)
    measured = peak.measure_peak(1)
    assert (measured.fp32, measured.int8) == pytest.approx((2, 8))


def test_all_the_arithmetic_of_a_real_export_is_put_down_to_a_stage(small_onnx, tmp_path):
    save_image(tmp_path / "a.png", toy_model.scene())
    stages = profile_model(small_onnx, 1, 1, [tmp_path / "a.png"], Peak(1, 1)).by_stage
    working = {stage for stage, cost in stages.items() if cost.fp32_gmac}
    assert {"backbone", "pyramid", "rpn", "box_head", "mask_head"} <= working
    assert "runtime" not in working
