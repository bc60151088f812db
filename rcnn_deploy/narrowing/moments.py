"""What each layer reads on the photos, and how much an error in that would move the outputs."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec.layers import Layer
from rcnn_deploy.narrowing.bases import Moments
from rcnn_deploy.narrowing.groups import ChannelGroup
from rcnn_deploy.narrowing.imitation import Targets
from rcnn_deploy.narrowing.views import Views
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.units import watching_inputs

ROWS_A_VIEW, VIEWS_AT_ONCE = 256, 8
# This share of each channel is taken to be noise that no other predicts. It keeps the refitted
# kernels small, and stops a fit to few pixels from looking better than it is.
LEAST_NOISE, NOISE_PER_CHANNEL = 0.002, 0.05


def measure_moments(
    network: MaskRCNN, groups: Sequence[ChannelGroup], views: Views, chosen: Sequence[Targets]
) -> dict[str, Moments]:
    """By the name of each layer that reads a group, if it runs and has any effect."""
    widths = {layer.name: group.width for group in groups for layer in group.readers}
    probe = tf.function(
        lambda targets: _probe(network, widths, views, targets),
        input_signature=[views.signature],
        autograph=False,
    )
    sums: defaultdict[str, _Sums] = defaultdict(_Sums)
    for start in range(0, len(chosen), VIEWS_AT_ONCE):
        samples = [probe(targets) for targets in chosen[start : start + VIEWS_AT_ONCE]]
        for name in samples[0]:
            sums[name].add(
                *map(np.concatenate, zip(*(each[name] for each in samples), strict=True))
            )
    return {name: each.moments(len(chosen)) for name, each in sums.items() if each.weight}


class _Sums:
    """Over the pixels drawn so far for one layer."""

    def __init__(self) -> None:
        self.values: Any = 0
        self.gradients: Any = 0
        self.weight = self.rows = self.together = self.apart = 0.0

    def add(
        self, values: np.ndarray, gradients: np.ndarray, weights: np.ndarray, effects: np.ndarray
    ) -> None:
        values, gradients = (rows * np.sqrt(weights)[:, None] for rows in (values, gradients))
        self.values += values.T @ values
        self.gradients += gradients.T @ gradients
        self.weight += float(weights.sum())
        self.rows += int(np.count_nonzero(weights))
        together, apart = effects.sum(0).tolist()
        self.together, self.apart = self.together + together, self.apart + apart

    def moments(self, views: int) -> Moments:
        noise = LEAST_NOISE + NOISE_PER_CHANNEL * len(self.values) / self.rows
        # Errors in nearby pixels are alike, so they add up to more than chance would have it. What
        # least squares leaves is less alike than the values that this was measured on.
        coherence = math.sqrt(max(self.together / (self.apart or 1), 1))
        return Moments(
            _with_noise(self.values / self.weight, noise),
            _with_noise(self.gradients * (coherence / views), LEAST_NOISE),
        )


def _with_noise(moments: np.ndarray, noise: float) -> np.ndarray:
    sizes = np.diag(moments)
    return moments + np.diag(noise * (sizes + 1e-4 * sizes.mean()) + 1e-20)


def _probe(
    network: MaskRCNN, widths: dict[str, int], views: Views, targets: Targets
) -> dict[str, tuple[tf.Tensor, ...]]:
    """The gradients of a random sum of the errors have the loss's curvature as their moments."""
    inputs: defaultdict[str, list[tf.Tensor]] = defaultdict(list)
    with tf.GradientTape(watch_accessed_variables=False) as tape:

        def watch(layer: Layer, x: tf.Tensor) -> tf.Tensor:
            if layer.name in widths:  # A copy, whose gradient is this layer's share alone.
                inputs[layer.name].append(x := tf.identity(x))
                tape.watch(x)
            return x

        with watching_inputs(watch):
            errors = views.residuals(network, targets)
        joined = tf.concat([tf.reshape(each, [-1]) for each in errors], 0)
        total = tf.reduce_sum(joined * tf.random.normal(tf.shape(joined), seed=4))
    gradients = tape.gradient(total, dict(inputs))

    def rows(parts: list[tf.Tensor], name: str) -> tf.Tensor:
        steps = network.table.steps
        whole = steps[steps[name].sources[0]].width
        return tf.concat([tf.reshape(part, [-1, whole]) for part in parts], 0)[:, : widths[name]]

    return {
        name: _sampled(rows(inputs[name], name), rows(gradients[name], name)) for name in inputs
    }


def _sampled(values: tf.Tensor, gradients: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """Some pixels' values, unit gradients and weights, and two sums that give the coherence.

    A pixel is drawn in proportion to its squared gradient, by priority sampling.
    """
    gradients = tf.cast(gradients, tf.float32)
    squares = tf.reduce_sum(gradients**2, 1)
    priorities = squares / tf.random.uniform(tf.shape(squares), 1e-9, 1.0, seed=3)
    # The zero is the threshold where there are few enough pixels to take them all.
    count = tf.minimum(tf.shape(squares)[0], ROWS_A_VIEW)
    best = tf.math.top_k(tf.concat([priorities, [-1.0]], 0), count + 1)
    drawn, threshold = best.indices[:-1], best.values[-1]
    values = tf.cast(tf.gather(values, drawn), tf.float32)
    squares, gradients = tf.gather(squares, drawn), tf.gather(gradients, drawn)
    weights = tf.maximum(squares, threshold)
    effects = (values - tf.reduce_mean(values, 0)) * gradients
    together = tf.reduce_sum(tf.reduce_sum(effects, 0) ** 2)
    directions = tf.math.divide_no_nan(gradients, tf.sqrt(squares)[:, None])
    return values, directions, weights, tf.stack([together, tf.reduce_sum(effects**2)])[None]
