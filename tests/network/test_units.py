import numpy as np
import pytest
import tensorflow as tf

from rcnn_deploy.core.spec.layers import Layer
from rcnn_deploy.network.layers.backbone import Backbone
from rcnn_deploy.network.units import Unit
from tests.networks import IMPORTED, SMALL


def convolution(shape, stride):
    return Unit(Layer("backbone", "conv", (), shape[-1], 1, shape, stride=stride), SMALL)


@pytest.mark.parametrize("stride", [1, 2])
def test_groups_give_the_results_and_gradients_of_a_block_diagonal_kernel(stride):
    random = np.random.default_rng(0)
    x = tf.constant(random.standard_normal((2, 6, 8, 6), np.float32))
    kernel = random.standard_normal((3, 3, 2, 6), np.float32)
    blocks = np.kron(np.eye(3), np.ones((2, 2)))

    def run(weights):
        unit = convolution(weights.shape, stride)
        unit.kernel.assign(weights)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = unit(x)
            loss = tf.reduce_sum(tf.sin(y))
        return y, *tape.gradient(loss, [x, unit.kernel.value])

    y, by_input, by_kernel = run(np.tile(kernel, (1, 1, 3, 1)) * blocks)
    expected = y, by_input, (by_kernel.numpy() * blocks).reshape(3, 3, 3, 2, 6).sum(2)
    for ours, dense in zip(run(kernel), expected, strict=True):
        np.testing.assert_allclose(ours, dense, atol=1e-4)


@pytest.mark.parametrize("spec", [SMALL, IMPORTED], ids=["shortcuts", "bottlenecks"])
def test_no_gradient_kernel_gets_a_strided_1x1_convolution(spec):
    backbone = Backbone("backbone", spec, spec.layer_table())

    @tf.function(input_signature=[tf.TensorSpec([None, None, None, 3])], autograph=False)
    def gradients(canvases):
        with tf.GradientTape() as tape:
            last = backbone(canvases)[-1]
        return tape.gradient(last, [weight.value for weight in backbone.trainable_weights])

    def strided_kernel_sides(kind, kernel):
        operations = gradients.get_concrete_function().graph.get_operations()
        strided = [op for op in operations if op.type == kind and op.get_attr("strides")[1] > 1]
        return {kernel(op).shape[0] for op in strided}

    assert 1 in strided_kernel_sides("Conv2D", lambda op: op.inputs[1])  # One node in a file.
    assert strided_kernel_sides("Conv2DBackpropFilter", lambda op: op.outputs[0]) - {3} == {7}
    assert 1 not in strided_kernel_sides("Conv2DBackpropInput", lambda op: op.inputs[1])


@pytest.mark.parametrize("size", [(32, 48), (5, 7)])
def test_a_strided_1x1_convolution_has_the_gradients_of_a_matrix_product(size):
    random = np.random.default_rng(0)
    x = tf.constant(random.standard_normal((1, *size, 8), np.float32))
    unit = convolution((1, 1, 8, 4), stride=2)
    unit.kernel.assign(random.standard_normal((1, 1, 8, 4), np.float32))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = unit(x)
    back = random.standard_normal(y.shape, np.float32)
    by_input, by_kernel = tape.gradient(y, [x, unit.kernel.value], tf.constant(back))

    read, kernel = x.numpy()[:, ::2, ::2], unit.kernel.numpy()[0, 0]
    expected = np.zeros(x.shape)
    expected[:, ::2, ::2] = back @ kernel.T
    np.testing.assert_allclose(y, read @ kernel, atol=1e-4)
    np.testing.assert_allclose(by_input, expected, atol=1e-4)
    np.testing.assert_allclose(by_kernel[0, 0], np.einsum("bhwi,bhwo->io", read, back), atol=1e-3)
