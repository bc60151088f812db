"""ROIAlign with one sample for each cell in a bin, so that the count differs from box to box.

A bin with n samples along a side reads at most n + 1 cells there. Each cell of that window is a
tap, and is gathered once, with the weight that all the samples together give it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

# Samples lie over half a cell apart, so no more than this many are within one cell of a tap.
_NEAR_SAMPLES = np.arange(4, dtype=np.float32).reshape(-1, 1, 1, 1)


class Span(NamedTuple):
    """Boxes along one axis of their levels, in cells. Each field is float32 [N, 1]."""

    start: tf.Tensor
    length: tf.Tensor
    cells: tf.Tensor

    def samples(self, size: int) -> tf.Tensor:
        return tf.maximum(0.0 - tf.floor((0.0 - self.length) / size), 1.0)


def count_taps(across: Span, down: Span, size: int) -> tf.Tensor:
    """float32 [N, 1]: how many cells each of a box's bins reads."""
    return (across.samples(size) + 1) * (down.samples(size) + 1)


def window(
    across: Span, down: Span, size: int, taps: tf.Tensor
) -> tuple[tuple[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]:
    """The columns with their weights, and the rows with theirs, each [N, size, taps].

    taps: float32, counting from 0 to at least any box's number. Those to spare weigh nothing.
    """
    width = across.samples(size) + 1
    row = tf.floor((taps + 0.5) / width)
    return _weigh(across, size, taps - row * width), _weigh(down, size, row)


def _weigh(span: Span, size: int, offsets: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    count, side = span.samples(size), span.length / size
    first = (span.start + side * np.arange(size, dtype=np.float32) + 0.5 * side / count)[..., None]
    spacing, count = tf.maximum(side / count, 0.5)[..., None], count[..., None]
    cell, cells = tf.floor(first) + offsets[:, None], span.cells[..., None]

    sample = tf.maximum(tf.floor((cell - 1 - first) / spacing) + 1, 0.0) + _NEAR_SAMPLES
    position = first + sample * spacing
    distance = position - cell
    share = tf.maximum(tf.minimum(1 - distance, 1 + distance), 0.0)
    share *= tf.cast((sample < count) & (cells >= position), tf.float32)
    index = tf.cast(tf.maximum(tf.minimum(cell, cells - 1), 0.0), tf.int32)
    return index, tf.reduce_sum(share, 0) / count
