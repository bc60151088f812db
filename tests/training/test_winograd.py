import numpy as np
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.winograd import convolve, use_winograd
from tests.networks import SMALL, random_network


@settings(max_examples=12)
@given(st.integers(1, 3), st.integers(1, 11), st.integers(1, 11))
def test_it_and_its_gradients_equal_the_convolution(batch, height, width):
    random = np.random.default_rng(0)
    x, kernel, upstream = (
        tf.constant(random.standard_normal(shape, np.float32))
        for shape in ((batch, height, width, 3), (3, 3, 3, 5), (batch, height, width, 5))
    )
    results = []
    for function in (convolve, lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME")):
        with tf.GradientTape() as tape:
            tape.watch([x, kernel])
            y = function(x, kernel)
        results.append([y, *tape.gradient(y, [x, kernel], upstream)])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())


def test_it_takes_the_wide_3x3_layers_of_stride_1():
    network = MaskRCNN(SMALL.replace(pyramid_width=128, rpn_width=128, anchor_stride=2))
    use_winograd(network)
    taken = {
        name
        for stage in (network.backbone, network.pyramid, network.rpn)
        for name, unit in stage.units.items()
        if unit.convolve is convolve
    }
    assert taken == {"output2", "output3", "output4", "output5"}


def test_the_pyramid_gives_the_same_maps():
    network, random = random_network(SMALL.replace(pyramid_width=128)), np.random.default_rng(0)
    features = network.backbone(random.standard_normal((2, 64, 96, 3), np.float32))
    expected = network.pyramid(features)
    use_winograd(network)
    assert all(unit.convolve for unit in network.pyramid.units.values())
    for ours, theirs in zip(network.pyramid(features), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5 * np.abs(theirs).max())
