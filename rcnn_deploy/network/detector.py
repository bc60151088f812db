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
        self._detect = tf.function(
            lambda images: network.detect(images, tf.constant(threshold, tf.float32)),
            input_signature=[tf.TensorSpec([None, None, None, 3], tf.uint8)],
            autograph=False,
        )

    def run(self, images: np.ndarray) -> dict[str, np.ndarray]:
        place(self.spec, images.shape[1], images.shape[2])
        try:
            outputs = self._detect(images)
        except tf.errors.InvalidArgumentError as error:
            # ROIAlign's Gather refuses an index, which happens only for a box of NaN.
            if "is not in [0, " not in error.message:
                raise
            raise DivergedError(
                "The network computes NaN, so its training diverged. Use an earlier checkpoint."
            ) from None
        return {name: value.numpy() for name, value in outputs.items()}

    def __call__(self, image: np.ndarray) -> Detections:
        size = (image.shape[0], image.shape[1])
        return Detections.from_outputs(self.run(image[None]), 0, self.spec, size)
