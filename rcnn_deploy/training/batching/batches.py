"""The input pipeline. A batch depends on the seed and its step alone, so a run resumes exactly."""

from __future__ import annotations

import functools
import math
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.network.anchors import anchors_at, count_anchors
from rcnn_deploy.training.batching.anchor_targets import NEUTRAL, label_anchors, sample_anchors
from rcnn_deploy.training.batching.augment import Example, Load, make_example
from rcnn_deploy.training.batching.compact_masks import COMPACT_MASK
from rcnn_deploy.training.batching.crops import class_weights
from rcnn_deploy.training.batching.decoded import DecodedPhotos
from rcnn_deploy.training.batching.near_boxes import near_boxes
from rcnn_deploy.training.batching.resizing import padding_colour
from rcnn_deploy.training.repeats import source_of
from rcnn_deploy.training.settings import TrainSettings

STEPS_AHEAD = 4


class Batch(NamedTuple):
    """Arrays or tensors. Boxes are (x1, y1, x2, y2) in canvas pixels, less `corner_offset`."""

    canvases: tf.Tensor  # uint8 [batch, height, width, 3], padded at the bottom and right
    boxes: tf.Tensor  # float32 [batch, G, 4]
    class_ids: tf.Tensor  # int32 [batch, G]; -1 is padding
    masks: tf.Tensor  # uint8 [batch, G, COMPACT_MASK, COMPACT_MASK]
    mask_extents: tf.Tensor  # float32 [batch, G, 4], without the corner offset
    crowds: tf.Tensor  # float32 [batch, K, 4], zero-padded
    anchor_ids: tf.Tensor  # int32 [batch, rpn_samples]
    anchor_labels: tf.Tensor  # int32 [batch, rpn_samples]
    anchor_objects: tf.Tensor  # int32 [batch, rpn_samples], indices along G
    seed: tf.Tensor  # int32 [2], for sampling ROIs
    near_boxes: tf.Tensor  # float32 [batch, near_boxes, 4]; zeros for an image with no object


BATCH_SIGNATURE = Batch(
    tf.TensorSpec([None, None, None, 3], tf.uint8),
    tf.TensorSpec([None, None, 4], tf.float32),
    tf.TensorSpec([None, None], tf.int32),
    tf.TensorSpec([None, None, COMPACT_MASK, COMPACT_MASK], tf.uint8),
    tf.TensorSpec([None, None, 4], tf.float32),
    tf.TensorSpec([None, None, 4], tf.float32),
    tf.TensorSpec([None, None], tf.int32),
    tf.TensorSpec([None, None], tf.int32),
    tf.TensorSpec([None, None], tf.int32),
    tf.TensorSpec([2], tf.int32),
    tf.TensorSpec([None, None, 4], tf.float32),
)


class Batches:
    def __init__(
        self, dataset: Dataset, spec: ModelSpec, settings: TrainSettings, replicas: int = 1
    ) -> None:
        self.dataset, self.spec, self.settings, self.replicas = dataset, spec, settings, replicas
        self.steps_per_epoch = math.ceil(len(dataset) / (settings.batch_size * replicas))
        self.class_weights = class_weights(dataset)

    def source(self, step: int) -> int:
        """Steps with the same source have the same images, but other anchors and ROIs."""
        return source_of(step, self.settings.repeats, self.settings.seed)

    def examples(self, step: int, replica: int = 0, load: Load | None = None) -> list[Example]:
        epoch, position = divmod(self.source(step), self.steps_per_epoch)
        size = self.settings.batch_size
        first = (position * self.replicas + replica) * size
        order = _shuffled(len(self.dataset), self.settings.seed, epoch)
        return [
            make_example(
                self.spec,
                self.settings,
                self.dataset.samples[order[slot % len(order)]],
                np.random.default_rng([self.settings.seed, 1, epoch, slot]),
                self.class_weights,
                load,
            )
            for slot in range(first, first + size)
        ]

    def batch(self, step: int, replica: int = 0, load: Load | None = None) -> Batch:
        random = np.random.default_rng([self.settings.seed, 2, step, replica])
        examples = self.examples(step, replica, load)
        return collate(self.spec, self.settings, examples, self.class_weights, random)

    def stream(
        self, steps: range, replicas: Sequence[int], scratch: Path
    ) -> Generator[dict[int, Batch], None, None]:
        """Each step's batches for these replicas, read from disk a few steps ahead.

        scratch: a folder on a disk with room for large photos' pixels.
        """
        waiting: deque[dict[int, Future[Batch]]] = deque()
        with (
            closing(
                DecodedPhotos(self.dataset.samples, scratch, Rendering.of(self.spec))
            ) as photos,
            ThreadPoolExecutor(STEPS_AHEAD * len(replicas)) as pool,
        ):
            batch = functools.partial(self.batch, load=photos.load)
            for index in range(len(steps) + STEPS_AHEAD):
                if index < len(steps):
                    waiting.append({r: pool.submit(batch, steps[index], r) for r in replicas})
                if index >= STEPS_AHEAD:
                    yield {replica: job.result() for replica, job in waiting.popleft().items()}


def collate(
    spec: ModelSpec,
    settings: TrainSettings,
    examples: Sequence[Example],
    weights: np.ndarray,
    random: np.random.Generator,
) -> Batch:
    """weights: of each class, as `class_weights` gives them."""
    fill = padding_colour(spec)
    canvases = _stack([example.image for example in examples], spec.canvas_multiple, fill)
    anchors = all_anchors(spec, canvases.shape[1], canvases.shape[2])
    offset = np.array([0, 0, spec.corner_offset, spec.corner_offset], np.float32)
    boxes = [example.boxes - offset for example in examples]

    sampled = np.zeros((3, len(examples), settings.rpn_samples), np.int32)
    sampled[1] = NEUTRAL
    for index, example in enumerate(examples):
        size = (example.image.shape[0], example.image.shape[1])
        labels, matches = label_anchors(
            anchors, boxes[index], example.crowds, size, settings.anchor_iou
        )
        chosen = sample_anchors(labels, settings.rpn_samples, random)
        sampled[:, index, : len(chosen)] = chosen, labels[chosen], matches[chosen]
    near = [
        near_boxes(own, weights[example.class_ids], settings.near_boxes, random)
        for own, example in zip(boxes, examples, strict=True)
    ]
    return Batch(
        canvases,
        _stack(boxes),
        _stack([example.class_ids + 1 for example in examples]) - 1,
        _stack([example.masks for example in examples]),
        _stack([example.mask_extents for example in examples]),
        _stack([example.crowds for example in examples]),
        sampled[0],
        sampled[1],
        sampled[2],
        random.integers(2**31, size=2, dtype=np.int32),
        np.stack(near),
    )


def _stack(
    arrays: Sequence[np.ndarray], multiple: int = 1, fill: np.ndarray | int = 0
) -> np.ndarray:
    """Pad to a common shape, never empty, whose first two sides are a `multiple`."""
    shape = np.maximum(np.max([array.shape for array in arrays], 0), 1)
    shape[:2] += -shape[:2] % multiple
    stacked = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for slot, array in zip(stacked, arrays, strict=True):
        slot[tuple(slice(side) for side in array.shape)] = array
    return stacked


@functools.lru_cache(maxsize=32)
def all_anchors(spec: ModelSpec, height: int, width: int) -> np.ndarray:
    """float32 [anchors, 4], stored by column, which is how labelling reads it."""
    indices = tf.range(count_anchors(spec, height, width))
    return np.asfortranarray(anchors_at(spec, indices, tf.constant([height, width])))


@functools.lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, 0, epoch]).permutation(count)
