"""Predicting with the Keras network itself."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.network.model import MaskRCNN


class KerasDetector:
    """Called on an RGB uint8 array, like a `Predictor`. It follows the network's live weights."""

    def __init__(self, network: MaskRCNN, score_threshold: float | None = None) -> None:
        self.spec = network.spec
        threshold = self.spec.score_threshold if score_threshold is None else score_threshold
        self._detect = tf.function(
            lambda images: network.detect(images, tf.constant(threshold, tf.float32)),
            input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)],
            autograph=False,
        )

    def run(self, images: np.ndarray) -> dict[str, np.ndarray]:
        place(self.spec, images.shape[1], images.shape[2])
        return {name: value.numpy() for name, value in self._detect(images).items()}

    def __call__(self, image: np.ndarray) -> Detections:
        size = (image.shape[0], image.shape[1])
        return Detections.from_outputs(self.run(image[None]), 0, self.spec, size)
