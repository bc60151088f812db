"""The parts of a transformer that have weights but no kernel. All take and give tokens."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.transformer import Attention, Positions, ShiftedWindows, relative_steps
from rcnn_deploy.network.layers.windows import WindowLayout
from rcnn_deploy.network.units import Weights, tag

# The slope of the bicubic filter at its first zero, as PyTorch has it.
CUBIC = -0.75


class LayerNormUnit(Weights):
    def call(self, tokens: tf.Tensor) -> tf.Tensor:
        x = tf.cast(tokens, tf.float32)
        centred = x - tf.reduce_mean(x, -1, keepdims=True)
        variance = tf.reduce_mean(centred * centred, -1, keepdims=True)
        scaled = centred / tf.sqrt(variance + self.norms.layer_norm_epsilon)
        return tf.cast(tag(scaled * self.gamma + self.beta, Tag.LAYER_NORM), tokens.dtype)


class PositionsUnit(Weights):
    layer: Positions

    def __call__(self, tokens: tf.Tensor, layout: WindowLayout) -> tf.Tensor:
        side, width = self.layer.grid_side, self.layer.width
        grid = _stretching(side, layout.down.side) @ tf.reshape(self.grid, [side, side * width])
        grid = _stretching(side, layout.across.side)[None] @ tf.reshape(grid, [-1, side, width])
        added = tf.concat([tf.reshape(self.first, [1, width]), tf.reshape(grid, [-1, width])], 0)
        windows = tf.reshape(tokens, [-1, layout.places, width])
        return tf.reshape(windows + tf.cast(added, tokens.dtype), [-1, width])


def _stretching(old: int, new: tf.Tensor) -> tf.Tensor:
    """float32 [new, old]: bicubic resampling, which repeats the values at both ends."""
    centres = (tf.cast(tf.range(new), tf.float32) + 0.5) * (old / tf.cast(new, tf.float32)) - 0.5
    taps = np.arange(-2, old + 2)
    offsets = centres[:, None] - taps.astype(np.float32)
    distance = tf.maximum(offsets, 0.0 - offsets)
    # Each piece of the filter is zero at the ends to which it is held here.
    near, far = tf.minimum(distance, 1.0), tf.minimum(tf.maximum(distance, 1.0), 2.0)
    weights = ((CUBIC + 2) * near - (CUBIC + 3)) * near * near + 1
    weights += CUBIC * (((far - 5) * far + 8) * far - 4)
    return weights @ np.eye(old, dtype=np.float32)[np.clip(taps, 0, old - 1)]


class AttentionUnit(Weights):
    layer: Attention

    def __call__(self, qkv: tf.Tensor, layout: WindowLayout) -> tf.Tensor:
        heads, width, windows = self.layer.heads, self.layer.width, self.layer.windows
        by_head = tf.reshape(qkv, [-1, layout.places, 3 * heads, width // heads])
        queries, keys, values = tf.split(tf.transpose(by_head, [0, 2, 1, 3]), 3, 1)
        scores = tf.matmul(queries * (width // heads) ** -0.5, keys, transpose_b=True)
        scores = tag(scores, Tag.ATTENTION)
        if self.layer.relative:
            by_step = tf.gather(tf.transpose(self.by_step), relative_steps(windows.side), axis=1)
            scores += tf.cast(by_step, qkv.dtype)
        if isinstance(windows, ShiftedWindows) and windows.shift:
            square = [layout.places] * 2
            by_image = tf.reshape(scores, [-1, layout.count, heads, *square])
            scores = tf.reshape(by_image + tf.cast(layout.apart, qkv.dtype), [-1, heads, *square])
        mixed = tag(tf.nn.softmax(scores) @ values, Tag.ATTENTION)
        return tf.reshape(tf.transpose(mixed, [0, 2, 1, 3]), [-1, width])
