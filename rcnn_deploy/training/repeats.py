"""Training on each augmented image several times, so that frozen stages see it only once."""

import numpy as np
import tensorflow as tf

from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.preprocess import normalise
from rcnn_deploy.training.settings import TrainSettings

# So many fresh batches are followed by their repeats. It bounds the features that are kept.
WINDOW = 32
# The results of some of the backbone's steps, by name.
Features = dict[str, tf.Tensor]


def source_of(step: int, repeats: int, seed: int) -> int:
    """Which of the run's fresh batches `step` trains on. Each lap of a window has its own order."""
    lap, position = divmod(step, WINDOW)
    window, repeat = divmod(lap, repeats)
    if repeat:
        position = int(np.random.default_rng([seed, 3, lap]).permutation(WINDOW)[position])
    return window * WINDOW + position


class FrozenFeatures:
    """The frozen stages' results for the current window, in bfloat16 to halve their memory."""

    def __init__(self, network: MaskRCNN, dtype: tf.DType, settings: TrainSettings) -> None:
        steps = network.table.frozen_results(settings.trains)

        def compute(canvases: tf.Tensor) -> Features:
            normalised = tf.cast(normalise(network.spec, canvases), dtype)
            results = zip(steps, network.backbone.results(steps, normalised), strict=True)
            return {step.name: tf.cast(result, tf.bfloat16) for step, result in results}

        canvases = tf.TensorSpec([None, None, None, 3], tf.uint8)
        self._compute = tf.function(compute, autograph=False).get_concrete_function(canvases)
        results = self._compute.structured_outputs
        self.signature = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in results.items()}
        self._kept: dict[tuple[int, int], tuple[int, Features]] = {}

    def of(self, source: int, replica: int, canvases: tf.Tensor) -> Features:
        """`canvases` are that replica's part of fresh batch `source`."""
        slot = source % WINDOW, replica
        if slot not in self._kept or self._kept[slot][0] != source:
            self._kept[slot] = source, self._compute(tf.convert_to_tensor(canvases))
        return self._kept[slot][1]
