"""Augmented crops of the photos, each with the original network's outputs for it."""

from __future__ import annotations

import random
from dataclasses import replace

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.narrowing.imitation import CANVAS_SIGNATURE, Targets, record_targets, residuals
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.batching.augment import make_example
from rcnn_deploy.training.batching.crops import class_weights
from rcnn_deploy.training.batching.resizing import padding_colour
from rcnn_deploy.training.planning.cost import Hardware
from rcnn_deploy.training.settings import TrainSettings
from rcnn_deploy.training.stepping.devices import compute_dtype

# A crop grows to hold its object whole.
AUGMENTING = TrainSettings.model_validate(
    {"crop": 256, "scale_jitter": (0.7, 1.3), "colour_jitter": 0.3}
)
# A few shapes are faster than many, since TensorFlow prepares its kernels for each.
SIDE_STEP = 64
MOST_BYTES = 1_500_000_000


class Views:
    """photos: with the original's objects as their labels, around which most crops are cut."""

    def __init__(self, original: MaskRCNN, photos: Dataset) -> None:
        samples = tuple(sample.with_objects(instance_masks=None) for sample in photos.samples)
        self._photos, self._made = replace(photos, samples=samples, has_masks=False), 0
        self._order: list[Sample] = []  # Of the photos, in this pass over them.
        self._crop_weights = class_weights(self._photos)
        # AP is a mean over the classes, so a rare one's objects count for more. The mean is 1.
        weights = self._crop_weights / np.average(
            self._crop_weights, weights=self._crop_weights**-2
        )
        self._class_weights = tf.constant(weights, tf.float32)
        # A GPU's float16 would need its losses scaled, and narrow networks gain little from it.
        self.dtype = compute_dtype(Hardware.detect(), not tf.config.list_logical_devices("GPU"))
        self._record = tf.function(
            lambda canvas: record_targets(original, canvas, self._class_weights, self.dtype),
            input_signature=[CANVAS_SIGNATURE],
            autograph=False,
        ).get_concrete_function()
        self.signature = tf.nest.map_structure(
            tf.TensorSpec.from_tensor, self._record.structured_outputs
        )
        self.stored: list[Targets] = []

    def add(self, spec: ModelSpec) -> Targets:
        """A new view at `spec`'s scale. Once memory is full, it takes the place of the oldest."""
        generator = np.random.default_rng(self._made)
        epoch, position = divmod(self._made, len(self._photos))
        if not position:
            self._order = random.Random(epoch).sample(self._photos.samples, len(self._photos))
        photo = self._order[position]
        image = make_example(spec, AUGMENTING, photo, generator, self._crop_weights).image
        targets = self._record(_on_canvas(spec, image, generator))
        self._made += 1
        self.stored.append(targets)
        if len(self.stored) * sum(part.numpy().nbytes for part in targets) > MOST_BYTES:
            del self.stored[0]
        return targets

    def residuals(self, network: MaskRCNN, targets: Targets) -> list[tf.Tensor]:
        return residuals(network, targets, self._class_weights, self.dtype)


def _on_canvas(spec: ModelSpec, image: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """uint8 [1, height, width, 3]: the image, trimmed or padded at random to the nearest shape."""
    size = np.array(image.shape[:2])
    sides = SIDE_STEP * np.maximum(np.floor(size / SIDE_STEP + 0.6).astype(int), 1)
    shared = np.minimum(size, sides)
    (y, x), (top, left) = (generator.integers(each - shared + 1) for each in (size, sides))
    canvas = np.full((*sides, 3), padding_colour(spec), np.uint8)
    canvas[top:, left:][: shared[0], : shared[1]] = image[y:, x:][: shared[0], : shared[1]]
    return canvas[None]
