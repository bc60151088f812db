import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.training.stepping import muon
from rcnn_deploy.training.stepping.optimiser import Optimiser
from tests.networks import SMALL


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([(3, 3, 8, 16), (16, 40), (1, 1, 16, 16)]))
def test_the_direction_keeps_the_singular_vectors_and_evens_their_values(seed, shape):
    random = np.random.default_rng(seed)
    left, _, right = np.linalg.svd(random.normal(size=shape).reshape(-1, shape[-1]), False)
    values = 10 ** random.uniform(-2, 0, 16) * 10.0 ** random.integers(-8, 8)
    found = muon.direction(tf.constant((left * values @ right).reshape(shape), tf.float32))
    size = muon.STEP_SIZE * np.sqrt(max(len(left), shape[-1]))
    within = left.T @ found.numpy().reshape(-1, shape[-1]) @ right.T / size
    assert within.diagonal().min() > 0.68 and within.diagonal().max() < 1.21
    np.testing.assert_allclose(within, np.diag(within.diagonal()), atol=0.01)


def test_no_gradient_or_one_of_rank_1_gives_a_bounded_step():
    assert not muon.direction(tf.zeros([64, 32])).numpy().any()
    thin = np.outer(*np.random.default_rng(0).normal(size=(2, 256))).astype(np.float32)
    assert np.linalg.norm(muon.direction(tf.constant(thin)), 2) < 1.21 * muon.STEP_SIZE * 16


def test_it_takes_hidden_kernels_after_the_backbone_that_are_not_too_wide():
    spec = SMALL.replace(stem_width=32, pyramid_width=32, rpn_width=32, mask_width=32)
    layers = spec.replace(box_width=512, class_names=list("abcdefghij")).layer_table().layers()
    taken = [layer for layer in layers if muon.suits(layer)]
    assert {layer.stage for layer in taken} == {"pyramid", "rpn", "mask_head"}
    assert {"rpn/hidden", "mask_head/upsample"} <= {layer.name for layer in taken}


@pytest.mark.parametrize("scale_loss", [False, True])
def test_a_step_follows_the_momentum_and_leaves_other_weights_to_adam(scale_loss):
    first, second = np.random.default_rng(0).normal(size=(2, 6, 4)).astype(np.float32)
    weights = [tf.Variable(tf.zeros([6, 4])) for _ in range(2)]
    optimiser = Optimiser(weights, scale_loss, [2.0, 0.0])
    apply = tf.function(lambda g: optimiser.apply([optimiser.scaled(g)] * 2, 0.1), autograph=False)
    apply(first)
    np.testing.assert_allclose(weights[1], -0.1 * np.sign(first), atol=1e-4)
    apply(second)
    steps = muon.direction(first) + muon.direction(1.9 * second + 0.81 * first)
    np.testing.assert_allclose(weights[0], -0.2 * steps, atol=1e-5)
