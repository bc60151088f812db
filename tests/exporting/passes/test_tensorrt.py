"""What can be known of a file's fate in TensorRT without a GPU."""

import functools
import math

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.graph.editing import serialise
from rcnn_deploy.exporting.passes.cuda.integer_sizes import resized
from rcnn_deploy.exporting.passes.cuda.tie_order import unique_keys
from tests.exporting.passes.tensorrt_operators import MOST_SHAPE_ELEMENTS, not_taken, shape_tensors
from tests.graphs import built
from tests.networks import SMALL


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("kind", ["small", "imported", "varying", "cascade"])
def test_all_but_the_sorting_goes_into_engines_and_has_a_shape(cuda_file, kind, precision):
    model = onnx.load_model_from_string(cuda_file(kind, precision))
    assert {node.op_type for node in not_taken(model)} <= {"TopK", "NonMaxSuppression", "CumSum"}
    for node in ir.from_proto(model).graph:
        for value in node.outputs:
            assert value.shape is not None, value.name
            assert all(isinstance(side, int) or side.value for side in value.shape), value.name


@pytest.mark.parametrize("kind", ["small", "imported", "varying", "cascade"])
def test_the_tensors_that_shapes_depend_on_are_short(cuda_file, kind):
    tensors = shape_tensors(onnx.load_model_from_string(cuda_file(kind)))
    sizes = {v.name: math.prod(v.shape.numpy()) for v in tensors if v.shape.is_static()}
    assert 53 in sizes.values()  # The powers of two that the resized size is worked out with.
    assert {name: size for name, size in sizes.items() if size > MOST_SHAPE_ELEMENTS} == {}


def test_the_table_declines_what_a_cpu_file_holds(small_onnx):
    model = onnx.shape_inference.infer_shapes(onnx.load(small_onnx))
    declined = {(node.op_type, node.inputs[0].dtype.name) for node in not_taken(model)}
    assert {("Gather", "UINT8"), ("Round", "DOUBLE"), ("CumSum", "INT32")} <= declined


@functools.cache
def sizer(spec):
    model = built(lambda build, sides: [resized(build, spec, sides)], np.zeros(2, np.int64))
    session = onnxruntime.InferenceSession(serialise(model))
    return lambda *sides: tuple(session.run(None, {"0": np.array(sides)})[0].clip(1))


SCALINGS = [
    SMALL.replace(short_side=15, long_side=0),
    SMALL.replace(short_side=800, long_side=1333),
    SMALL.replace(short_side=800, long_side=1024, shrink=False),
    SMALL.replace(short_side=0, long_side=45, min_scale=1.1),
    SMALL.replace(short_side=0, long_side=0, min_scale=1.3),
    SMALL.replace(short_side=8, long_side=0, min_scale=1.1 * 7 / 8),
    SMALL.replace(short_side=8, long_side=0, min_scale=np.nextafter(0.7, 1)),
    *(
        SMALL.replace(short_side=short, long_side=long, size_rounding=rounding)
        for rounding in ("down", "half_up", "scaled_half_up")
        for short, long in ((800, 1333), (16, 0))
    ),
]


@given(st.sampled_from(SCALINGS), st.integers(40, 4000), st.integers(40, 4000))
def test_integer_sizes_are_pythons(spec, height, width):
    assert sizer(spec)(height, width) == place(spec, height, width).resized


def test_integer_sizes_are_pythons_at_halfway_points():
    tipped = 0
    for spec in SCALINGS:
        for height in (*range(2, 60, 2), 192, 384, 448, 2666, 4096):
            for width in range(max(height - 50, 1), height + 200):
                expected = place(spec, height, width).resized
                assert sizer(spec)(height, width) == expected, (spec, height, width)
                if spec is SCALINGS[0] and width > height:
                    tipped += expected[1] != round(width * 15 / height)
    assert tipped > 0


# Neighbouring floats, at any scale that scores reach.
scores = st.tuples(st.floats(2**-47, 1, width=32), st.integers(0, 2)).map(
    lambda drawn: (np.float32(drawn[0]).view(np.int32) - drawn[1]).view(np.float32)
)


@given(st.lists(scores | st.sampled_from([-1, 0, 1]), min_size=1, max_size=12))
def test_keys_sort_as_scores_do_and_then_by_index(values):
    values = np.array([values + np.nextafter(np.float32(values), -1).tolist() + values], np.float32)
    values[(values < 0) & (values > -1)] = 0
    model = built(lambda build, x: [unique_keys(build, x)], values)
    (keys,) = onnxruntime.InferenceSession(serialise(model)).run(None, {"0": values})[0]
    assert len(set(keys)) == len(keys)
    np.testing.assert_array_equal(np.argsort(-keys), np.argsort(-values[0], kind="stable"))
