from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes
from rcnn_deploy.training.batching.batches import Batches
from rcnn_deploy.training.objective.forward import compute_losses
from rcnn_deploy.training.repeats import WINDOW, FrozenFeatures, source_of
from rcnn_deploy.training.settings import resolve_settings
from tests.networks import SMALL, random_network


@given(st.integers(1, 5), st.integers(0, 999))
def test_each_batch_comes_as_often_and_within_its_window(repeats, seed):
    sources = [source_of(step, repeats, seed) for step in range(3 * repeats * WINDOW)]
    assert Counter(sources) == dict.fromkeys(range(3 * WINDOW), repeats)
    windows = [source // WINDOW for source in sources]
    assert windows == sorted(windows) and (sources == sorted(sources)) == (repeats == 1)


@pytest.mark.parametrize("frozen_stages", [4, 5])
def test_kept_features_are_those_of_the_steps_own_images(tmp_path, frozen_stages):
    write_shapes(tmp_path, 5, seed=0, size=64)
    network = random_network(SMALL.replace(class_names=CLASS_NAMES))
    settings = resolve_settings({"repeats": 2, "frozen_stages": frozen_stages})
    batches = Batches(load_dataset(tmp_path), network.spec, settings)
    kept, fresh = (FrozenFeatures(network, tf.float32, settings) for _ in range(2))
    kept._compute = Mock(wraps=kept._compute)
    for step in range(4 * WINDOW):
        batch = batches.batch(step)
        features = kept.of(batches.source(step), 0, batch.canvases)
        name, expected = fresh._compute(tf.constant(batch.canvases)).popitem()
        np.testing.assert_array_equal(features[name], expected)
    assert (kept._compute.call_count, len(kept._kept)) == (2 * WINDOW, WINDOW)
    assert len(features) == frozen_stages - 1

    blank = batch._replace(canvases=np.zeros_like(batch.canvases))
    given_features = compute_losses(network, settings, blank, features=features)
    # The RPN's losses, since rounding the features may change which ROIs are drawn.
    expected = compute_losses(network, settings, batch)[:2]
    np.testing.assert_allclose(given_features[:2], expected, rtol=0.02)
