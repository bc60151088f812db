"""Sizing and resampling as a file holds them, in 64-bit integers and in OpenVINO's 32."""

import functools

import numpy as np
import pytest
import tensorflow as tf
import tf2onnx
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import OPSET
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures.limits import MAX_IMAGE_PIXELS
from rcnn_deploy.network.preprocess import lay_out, to_canvas
from rcnn_deploy.network.preprocess.sizes import resized_size
from tests.networks import CASCADE, IMPORTED, SAMPLED, SMALL, VARYING
from tests.runtimes import RUNTIMES, in_onnxruntime, in_openvino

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


def converted(function, signature):
    graph = tf.function(function, autograph=False).get_concrete_function(signature).graph
    with tf.Graph().as_default() as plain:
        tf.import_graph_def(graph.as_graph_def(add_shapes=True), name="")
        inputs, outputs = ([t.name for t in side] for side in (graph.inputs, graph.outputs))
        result = tf2onnx.tfonnx.process_tf_graph(
            plain, opset=OPSET, input_names=inputs, output_names=outputs
        )
    return result.make_model("").SerializeToString()


@functools.cache
def sizing_file(spec):
    return converted(lambda sides: resized_size(spec, sides), tf.TensorSpec([2], tf.int64))


@functools.cache
def sizer(spec, runtime):
    run = runtime(sizing_file(spec))
    return lambda *sides: tuple(next(iter(run(np.array(sides)).values())).clip(1))


def any_size():
    """Sides of every order of magnitude, up to the most pixels that a picture may have."""
    random = np.random.default_rng(0)
    for _ in range(200):
        side = int(MAX_IMAGE_PIXELS ** random.uniform())
        yield random.permutation([side, int((MAX_IMAGE_PIXELS // side) ** random.uniform())])
    yield from ((1, 1), (1, MAX_IMAGE_PIXELS), (12_649, 12_649), (2**27, 1), (3, 2**24 + 1))


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_sizes_are_pythons_up_to_the_largest_picture(runtime):
    compared = 0
    for spec in SCALINGS:
        for height, width in np.array([*any_size()]).tolist():
            try:
                expected = place(spec, height, width).resized
            except InputError:  # Its canvas would be too large.
                continue
            assert sizer(spec, runtime)(height, width) == expected, (spec, height, width)
            compared += 1
    assert compared > 1500


def is_halfway(spec, *sides):
    """Whether some scale puts a side where float64's rounding decides."""
    scales = (spec.short_side / min(sides), spec.long_side / max(sides), spec.min_scale)
    if spec.size_rounding == "down":
        return max(sides) * spec.short_side % min(sides) == 0 or spec.long_side > 0
    return any(abs(side * scale % 1 - 0.5) < 1e-9 for side in sides for scale in scales)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_sizes_are_pythons_at_halfway_points(runtime):
    tipped = 0
    for spec in SCALINGS:
        for height in (*range(2, 60, 2), 192, 384, 448, 2666, 4096):
            for width in range(max(height - 50, 1), height + 200):
                if is_halfway(spec, height, width):
                    expected = place(spec, height, width).resized
                    assert sizer(spec, runtime)(height, width) == expected, (spec, height, width)
                    if spec is SCALINGS[0] and width > height:
                        tipped += expected[1] != round(width * 15 / height)
    assert tipped > 0


@functools.cache
def resizers(spec):
    spec = spec.replace(short_side=300, long_side=500, canvas="fit", pixel_std=(1, 1, 1))
    signature = tf.TensorSpec([1, None, None, 3], tf.uint8)
    content = converted(lambda images: to_canvas(spec, images, lay_out(spec, images)), signature)
    return in_onnxruntime(content), in_openvino(content)


@pytest.mark.parametrize("spec", [SMALL, IMPORTED, SAMPLED, VARYING, CASCADE], ids=range(5))
@settings(max_examples=15)
@given(st.integers(1, 700), st.integers(1, 700))
@example(1, 1_000_000)
@example(210, 343)
def test_openvino_resizes_as_onnxruntime_does(spec, height, width):
    images = np.random.default_rng(0).integers(0, 256, (1, height, width, 3), np.uint8)
    expected, got = (next(iter(run(images).values())) for run in resizers(spec))
    assert got.shape == expected.shape
    assert (abs(got - expected) > 1e-3).mean() < 1e-3
