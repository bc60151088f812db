"""What can be known of a file's fate in TensorRT without a GPU."""

import math

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.graph.editing import serialise
from rcnn_deploy.exporting.passes.cuda.tie_order import unique_keys
from tests.exporting.passes.tensorrt_operators import MOST_SHAPE_ELEMENTS, not_taken, shape_tensors
from tests.graphs import built
from tests.runtimes import in_openvino


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(
    "kind", ["small", "imported", "varying", "cascade", "dinov2", "swin", "outlines"]
)
def test_all_but_the_sorting_goes_into_engines_and_has_a_shape(cuda_file, kind, precision):
    model = onnx.load_model_from_string(cuda_file(kind, precision))
    assert {node.op_type for node in not_taken(model)} <= {"TopK", "NonMaxSuppression", "CumSum"}
    for node in ir.from_proto(model).graph:
        for value in node.outputs:
            assert value.shape is not None, value.name
            assert all(isinstance(side, int) or side.value for side in value.shape), value.name


@pytest.mark.parametrize(
    "kind", ["small", "imported", "varying", "cascade", "dinov2", "swin", "outlines"]
)
def test_the_tensors_that_shapes_depend_on_are_short(cuda_file, kind):
    tensors = shape_tensors(onnx.load_model_from_string(cuda_file(kind)))
    sizes = {v.name: math.prod(v.shape.numpy()) for v in tensors if v.shape.is_static()}
    assert any(
        name.startswith("preprocess/") for name in sizes
    )  # The sums on sizes are among them.
    assert {name: size for name, size in sizes.items() if size > MOST_SHAPE_ELEMENTS} == {}


def test_the_table_declines_what_a_cpu_file_holds(small_onnx):
    model = onnx.shape_inference.infer_shapes(onnx.load(small_onnx))
    declined = {(node.op_type, node.inputs[0].dtype.name) for node in not_taken(model)}
    assert {("Gather", "UINT8"), ("CumSum", "INT32")} <= declined


# Neighbouring floats, at any scale that scores reach.
scores = st.tuples(st.floats(2**-47, 1, width=32), st.integers(0, 2)).map(
    lambda drawn: (np.float32(drawn[0]).view(np.int32) - drawn[1]).view(np.float32)
)


def with_neighbours(values):
    values = np.array([values + np.nextafter(np.float32(values), -1).tolist() + values], np.float32)
    values[(values < 0) & (values > -1)] = 0
    return values


rankings = st.lists(scores | st.sampled_from([-1, 0, 1]), min_size=1, max_size=12).map(
    with_neighbours
)


@pytest.fixture(scope="module")
def keys_in_openvino():
    model = built(lambda build, x: [unique_keys(build, x)], np.zeros((1, 1), np.float32))
    model.graph.inputs[0].shape = ir.Shape([1, "count"])
    return in_openvino(serialise(model))


@given(rankings)
def test_keys_sort_as_scores_do_in_32_bits_too(keys_in_openvino, values):
    (keys,) = keys_in_openvino(values)[0]
    np.testing.assert_array_equal(
        *(np.unique(x, return_inverse=True)[1] for x in (keys, values[0]))
    )


@given(rankings)
def test_keys_sort_as_scores_do_and_then_by_index(values):
    model = built(lambda build, x: [unique_keys(build, x)], values)
    (keys,) = onnxruntime.InferenceSession(serialise(model)).run(None, {"0": values})[0]
    assert len(set(keys)) == len(keys)
    np.testing.assert_array_equal(np.argsort(-keys), np.argsort(-values[0], kind="stable"))
