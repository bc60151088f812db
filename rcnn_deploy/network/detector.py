"""Predicting with the Keras network itself."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.network.model import MaskRCNN


class DivergedError(CheckFailedError):
    """The network's weights are finite, but what it computes from them is not."""


class KerasDetector:
    """Called on an RGB uint8 array, like a `Predictor`. It follows the network's live weights."""

    def __init__(self, network: MaskRCNN, score_threshold: float | None = None) -> None:
        self.spec = network.spec
        threshold = self.spec.score_threshold if score_threshold is None else score_threshold
        self._threshold = threshold
        self._detect = tf.function(
            lambda images: _checked(network, images, threshold),
            input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)],
            autograph=False,
        )

    def run(self, images: np.ndarray) -> dict[str, np.ndarray]:
        place(self.spec, images.shape[1], images.shape[2])
        outputs, is_finite = self._detect(images)
        if not is_finite:
            raise DivergedError(
                "The network computes NaN, so its training diverged. Use an earlier checkpoint."
            )
        return {name: value.numpy() for name, value in outputs.items()}

    def __call__(self, image: np.ndarray) -> Detections:
        size = (image.shape[0], image.shape[1])
        return Detections.from_outputs(self.run(image[None]), 0, self.spec, size, self._threshold)


def _checked(
    network: MaskRCNN, images: tf.Tensor, threshold: float
) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
    """The network's outputs, and whether every stage's results were finite.

    The outputs alone don't tell: on some processors a fused ReLU turns NaN into 0.
    """
    finite = []

    def check(_name: str, value: tf.Tensor) -> tf.Tensor:
        if not value.dtype.is_floating:
            return value
        finite.append(tf.math.is_finite(tf.reduce_sum(value)))
        # The stages after it still run. They sort scores and index by boxes, so NaN is kept out.
        return tf.where(finite[-1], value, 0.0)

    outputs = network.detect(images, tf.constant(threshold, tf.float32), check)
    return outputs, tf.reduce_all(finite)
