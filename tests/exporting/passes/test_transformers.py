"""The rewrites on both families of transformer: for float32 on a CPU, and for int8."""

from collections import Counter

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import expose, input_of, serialise, stage_of, tagged
from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.transformer import LayerNorm
from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
from rcnn_deploy.exporting.passes.layers import input_strides, is_merge
from rcnn_deploy.exporting.passes.precision.calibration import calibrate
from rcnn_deploy.exporting.passes.precision.int8_tokens import round_in_pairs
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.network.model import MaskRCNN
from tests.networks import scene
from tests.runtimes import in_onnxruntime

IMAGES = np.stack([scene(100, 77, seed) for seed in (20, 21)])


@pytest.fixture(scope="module", params=["dinov2", "swin"])
def family(request):
    return [request.getfixturevalue(f"{request.param}_{part}") for part in ("network", "graph")]


def in_int8(plain, spec):
    info = ModelInfo(spec=spec, precision="int8")
    photos = [scene(90, 120, seed)[None] for seed in range(4)]
    return rewritten(plain, info, calibrate(labelled(plain.clone(), info), photos, 4, 0.05))


def deltas(model, images=IMAGES):
    model = model.clone()
    expose(model.graph, [ir.convenience.create_value_mapping(model.graph)["rpn/deltas"]])
    return in_onnxruntime(serialise(model))(images)["rpn/deltas"]


def error(rough, exact):
    return np.std(deltas(rough) - deltas(exact)) / np.std(deltas(exact))


def fused_operators(model, folder):
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    onnxruntime.InferenceSession(checked_bytes(model), options)
    return Counter(node.op_type for node in ir.load(folder / "optimised.onnx").graph)


def test_each_layer_norm_and_gelu_runs_as_one_operator(family, tmp_path):
    network, plain = family
    counts = fused_operators(rewritten(plain, ModelInfo(spec=network.spec)), tmp_path)
    norms = [step for step in network.table.weighted() if isinstance(step, LayerNorm)]
    assert len(tagged(plain.graph, Tag.LAYER_NORM)) == counts["LayerNormalization"] == len(norms)
    assert counts["Gelu"] == sum(layer.gelu for layer in network.table.layers())
    assert not any(n.op_type == "Sqrt" and stage_of(n) == "backbone" for n in plain.graph)


def test_strides_are_known_after_the_tokens(family):
    network, plain = family
    strides = input_strides(plain.graph, network.table)
    assert sorted(strides[node] for node in tagged(plain.graph, Tag.LEVEL)) == [4, 8, 16, 32]


def test_a_sum_in_the_adapter_has_a_shape_of_its_own(dinov2_network, dinov2_graph):
    graph = rewritten(dinov2_graph, ModelInfo(spec=dinov2_network.spec)).graph
    sums = [node for node in graph if is_merge(node) and stage_of(node) == "backbone"]
    assert len({input_of(node).shape[2] for node in sums}) == len(sums) == 3


def test_int8_is_close_and_runs_in_integers(family, tmp_path):
    network, plain = family
    lowered = in_int8(plain, network.spec)
    assert 0 < error(lowered, plain) < 0.08
    counts = fused_operators(lowered, tmp_path)
    dense = [layer for layer in network.table.layers("backbone") if len(layer.shape) == 2]
    assert counts["MatMulIntegerToFloat"] == len(dense) - 1  # All but the embedding.
    assert not counts["Conv"] + counts["FusedConv"]
    np.testing.assert_allclose(deltas(lowered, IMAGES[1:])[0], deltas(lowered)[1], atol=1e-5)


def test_int8_is_not_upset_by_a_few_huge_channels(dinov2_network):
    """Each norm's first channels grow, and their readers' weights shrink to match."""
    table, arrays = dinov2_network.table, dinov2_network.arrays()
    for step in table.weighted():
        if isinstance(step, LayerNorm):
            arrays[f"{step.name}/gamma"][:2] *= 40
            arrays[f"{step.name}/beta"][:2] *= 40
            readers = [each for each in table.layers() if each.sources == (step.name,)]
            for reader in readers:
                arrays[f"{reader.name}/kernel"][:2] /= 40
    mix = arrays["backbone/adapter/mix/kernel"]
    mix.reshape(-1, dinov2_network.spec.vit_width, mix.shape[-1])[:, :2] /= 40
    plain = convert(MaskRCNN.from_arrays(dinov2_network.spec, arrays))
    assert error(in_int8(plain, dinov2_network.spec), plain) < 0.08


@given(st.integers(0, 2**32 - 1), st.integers(1, 40))
def test_no_two_neighbouring_products_can_saturate_sixteen_bits(seed, inputs):
    kernel = np.random.default_rng(seed).standard_t(3, (inputs, 50)).astype(np.float32)
    kernel[:, 0] = 0
    integers, steps = round_in_pairs(kernel)
    assert (np.abs(integers * steps - kernel) <= 0.5001 * steps).all()
    for same_sign in (integers.astype(int).clip(0), -integers.astype(int).clip(max=0)):
        assert 255 * (same_sign[1:] + same_sign[:-1]).max(initial=0) < 2**15
