import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.network.geometry import take
from rcnn_deploy.network.model import StageOutputs
from rcnn_deploy.training.objective.sampled_anchors import predictions_at
from tests.networks import SMALL, random_network


@pytest.fixture(
    scope="module",
    params=[
        {},
        {"rpn_levels": (3, 5), "anchor_scales": (1, 2)},
        {"rpn_convs": 2},
        {"anchor_stride": 2},
    ],
    ids=str,
)
def rpn(request):
    return random_network(SMALL.replace(**request.param)).rpn


@settings(max_examples=4)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 3))
def test_it_and_its_gradients_equal_those_of_the_whole_maps(rpn, batch, height, width):
    random = np.random.default_rng(0)
    maps = [
        tf.constant(random.standard_normal((batch, height << n, width << n, 16), np.float32))
        for n in (3, 2, 1, 0)
    ]
    watched = [maps[1], maps[3], *(weight.value for weight in rpn.weights)]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(maps)
        whole = rpn(maps)
        # Every anchor, so every border too, in another order for each image.
        ids = np.int32([random.permutation(whole[0].shape[1]) for _ in range(batch)])
        expected = [take(each, ids) for each in whole]
        got = list(predictions_at(rpn, StageOutputs(maps, *whole, None, None), ids))
    upstream = [tf.constant(random.standard_normal(each.shape, np.float32)) for each in got]
    results = ([*values, *tape.gradient(values, watched, upstream)] for values in (got, expected))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(
            tf.convert_to_tensor(ours), theirs, atol=1e-5 * np.abs(theirs).max()
        )
