"""A convolution whose taps each read the map at a place of their own, between its pixels."""

from __future__ import annotations

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.layers import Layer
from rcnn_deploy.network.blending import blend
from rcnn_deploy.network.units import Unit, apply_kernel, tag


class DeformableUnit(Unit):
    """It blends what each tap reads, as ROIAlign does, and multiplies that by its kernel."""

    def call(self, x: tf.Tensor, offsets: tf.Tensor) -> tf.Tensor:  # type: ignore[override]
        """x: [batch, height, width, channels]. offsets: the result of the row `layer.offsets`."""
        layer, x = self.layer, self.watched(x)
        channels, taps = x.shape[-1], layer.shape[0] ** 2
        kernel, bias = (tf.cast(weight, x.dtype) for weight in self.folded())
        size = tf.unstack(tf.shape(offsets)[:3])
        indices, weights = _neighbours(layer, tf.cast(offsets, tf.float32), tf.shape(x)[1:3])
        read = blend(tf.reshape(x, [-1, channels // layer.offset_groups]), indices, weights, 4)
        if layer.groups == 1:
            y = apply_kernel(tf.reshape(read, [-1, taps * channels]), kernel)
        else:
            # Only a convolution has groups. Its map has a row for each pixel, and the taps across.
            flat = tf.reshape(kernel, [1, taps, *kernel.shape[2:]])
            y = apply_kernel(tf.reshape(read, [1, -1, taps, channels]), flat)
        y, shape = tag(tf.nn.bias_add(y, bias), Tag.LAYER), [*size, layer.width]
        if layer.norm == "group":
            return self._activate(self._group_norm(tf.reshape(y, shape)))
        # The passes look for a layer's ReLU straight after its bias.
        return tf.reshape(self._activate(y), shape)


def _neighbours(layer: Layer, offsets: tf.Tensor, sides: tf.Tensor) -> list[tf.Tensor]:
    """The four rows of the input's table around each tap, and their weights.

    Both are [batch, pixels, taps × groups × (above, below) × (left, right)]. A neighbour off the
    map weighs nothing. sides: the input's int32 [(height, width)].
    """
    groups, side = layer.offset_groups, layer.shape[0]
    tap, group = np.indices([side**2, groups], np.int32).reshape(2, -1)
    channel, count = group * side**2 + tap, len(tap)
    batch, height, width = tf.unstack(tf.shape(offsets)[:3])
    # The pixels come last until the end, because runtimes are slow on a short innermost axis.
    planes = tf.reshape(tf.transpose(offsets, [0, 3, 1, 2]), [batch, offsets.shape[-1], -1])

    # From here the axes are [batch, taps × groups, (y, x), (before, after), pixels].
    moves = tf.gather(planes, 2 * channel[:, None, None] + [[0], [1]], axis=1)
    whole = tf.floor(moves)
    in_kernel = np.stack(np.divmod(tap, side), 1)[..., None] - side // 2 + [0, 1]
    pixel = tf.range(height * width)
    row = pixel // width
    centres = tf.stack([row, pixel - row * width])[:, None] * layer.stride
    wanted = tf.cast(whole, tf.int32) + centres + in_kernel[..., None]
    cells = tf.maximum(tf.minimum(wanted, sides[:, None, None] - 1), 0)
    shares = (moves - whole) * [[-1.0], [1.0]] + [[1.0], [0.0]]
    shares *= tf.cast(tf.equal(cells, wanted), tf.float32)

    (rows, columns), (down, across) = (tf.unstack(each, 2, axis=2) for each in (cells, shares))
    if offsets.shape[-1] > 2 * count:
        down *= tf.sigmoid(tf.gather(planes, 2 * count + channel[:, None], axis=1))
    first = tf.range(batch)[:, None, None, None] * (sides[0] * sides[1] * groups)
    rows = rows * (sides[1] * groups) + (first + group[:, None, None])
    indices = rows[:, :, :, None] + (columns * groups if groups > 1 else columns)[:, :, None]
    weights = down[:, :, :, None] * across[:, :, None]
    return [
        tf.transpose(tf.reshape(each, [batch, 4 * count, -1]), [0, 2, 1])
        for each in (indices, weights)
    ]
