import numpy as np
import pytest
import tensorflow as tf

from rcnn_deploy.network.units import Unit


@pytest.mark.parametrize("stride", [1, 2])
def test_groups_give_the_results_and_gradients_of_a_block_diagonal_kernel(stride):
    random = np.random.default_rng(0)
    x = tf.constant(random.standard_normal((2, 6, 8, 6), np.float32))
    kernel = random.standard_normal((3, 3, 2, 6), np.float32)
    blocks = np.kron(np.eye(3), np.ones((2, 2)))

    def run(weights):
        unit = Unit("conv", weights.shape, stride=stride)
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
