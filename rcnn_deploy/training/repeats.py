"""Training on each augmented image several times, so that frozen stages see it only once."""

import numpy as np
import tensorflow as tf

from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.preprocess import normalise

# So many fresh batches are followed by their repeats. It bounds the features that are kept.
WINDOW = 32


def source_of(step: int, repeats: int, seed: int) -> int:
    """Which of the run's fresh batches `step` trains on. Each lap of a window has its own order."""
    lap, position = divmod(step, WINDOW)
    window, repeat = divmod(lap, repeats)
    if repeat:
        position = int(np.random.default_rng([seed, 3, lap]).permutation(WINDOW)[position])
    return window * WINDOW + position


class FrozenFeatures:
    """The frozen stages' maps for the current window, in bfloat16 to halve their memory."""

    def __init__(self, network: MaskRCNN, dtype: tf.DType, frozen_stages: int) -> None:
        count = frozen_stages - 1  # The stem gives no map.

        def compute(canvases: tf.Tensor) -> list[tf.Tensor]:
            maps = network.backbone(tf.cast(normalise(network.spec, canvases), dtype))
            return [tf.cast(each, tf.bfloat16) for each in maps[:count]]

        canvases = tf.TensorSpec([None, None, None, 3], tf.uint8)
        self._compute = tf.function(compute, input_signature=[canvases], autograph=False)
        self.signature = [
            tf.TensorSpec([None, None, None, output.width], tf.bfloat16)
            for output in network.table.backbone_outputs[:count]
        ]
        self._kept: dict[tuple[int, int], tuple[int, list[tf.Tensor]]] = {}

    def of(self, source: int, replica: int, canvases: tf.Tensor) -> list[tf.Tensor]:
        """C2 and up of `canvases`, which are that replica's part of fresh batch `source`."""
        slot = source % WINDOW, replica
        if slot not in self._kept or self._kept[slot][0] != source:
            self._kept[slot] = source, self._compute(canvases)
        return self._kept[slot][1]
