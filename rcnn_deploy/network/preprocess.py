"""From uint8 images to the network's canvas, and from canvas boxes back to the image."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import PreprocessSpec
from rcnn_deploy.network.geometry import as_point, both_corners
from rcnn_deploy.network.units import tag


class Layout(NamedTuple):
    """Where the image lies on the canvas. Each field is int32 [(vertical, horizontal)]."""

    image: tf.Tensor
    resized: tf.Tensor
    canvas: tf.Tensor
    origin: tf.Tensor

    @property
    def near(self) -> tf.Tensor:
        """The image's top left corner on the canvas, float32 [(x, y)]."""
        return as_point(self.origin)

    @property
    def far(self) -> tf.Tensor:
        return as_point(self.origin + self.resized)


def lay_out(spec: PreprocessSpec, images: tf.Tensor) -> Layout:
    image = tf.shape(images)[1:3]
    sides = tf.cast(image, tf.float64)  # As in Python, so that sizes round the same way.
    scale = tf.constant(max(spec.min_scale, 0.0 if spec.shrink else 1.0), tf.float64)
    scale = tf.maximum(scale, spec.short_side / tf.reduce_min(sides) if spec.short_side else 1.0)
    if spec.long_side:
        longest = tf.reduce_max(sides)
        scale = tf.where(
            tf.round(longest * scale) > spec.long_side, spec.long_side / longest, scale
        )
    resized = tf.maximum(tag(tf.cast(tf.round(sides * scale), tf.int32), Tag.RESIZED_SIZE), 1)
    if spec.canvas == "square":
        canvas = tf.constant([spec.long_side] * 2)
    else:
        canvas = (resized + (spec.canvas_multiple - 1)) // spec.canvas_multiple
        canvas *= spec.canvas_multiple
    origin = (canvas - resized) // 2 if spec.placement == "centre" else tf.zeros(2, tf.int32)
    return Layout(image, resized, canvas, origin)


def to_canvas(spec: PreprocessSpec, images: tf.Tensor, layout: Layout) -> tf.Tensor:
    """uint8 [batch, height, width, 3] to normalised float32 [batch, *layout.canvas, 3].

    Resizing and padding are one bilinear lookup, in which the padding's weights are zero. Only
    the rows that it reads become floats, so a large photo costs little more than a small one.
    """
    rows, down = _neighbours(spec, layout, 0)
    columns, across = _neighbours(spec, layout, 1)
    # A row is kept as width × 3 numbers: runtimes are slow on an innermost axis of three.
    columns = [tf.reshape(3 * index[:, None] + [0, 1, 2], [-1]) for index in columns]
    across = [tf.reshape(tf.tile(weight[:, None], [1, 3]), [-1]) for weight in across]
    batch = tf.shape(images)[0]
    flat = tf.reshape(images, [batch, layout.image[0], -1])

    above, below = (tf.cast(tf.gather(flat, index, axis=1), tf.float32) for index in rows)
    tall = above * down[0][:, None] + below * down[1][:, None]
    # With the columns first, a Gather copies whole lines, not single numbers.
    lines = tf.transpose(tall, [0, 2, 1])
    left, right = (tf.gather(lines, index, axis=1) for index in columns)
    pixels = left * across[0][:, None] + right * across[1][:, None]
    if spec.resize_border == "zero":
        # The zeros may darken the rim of an enlarged image, but not past its darkest value.
        darkest = tf.minimum(tf.reduce_min(above, [1, 2]), tf.reduce_min(below, [1, 2]))
        on_row, on_column = (tf.cast(a + b > 0, tf.float32) for a, b in (down, across))
        pixels = tf.maximum(pixels, darkest[:, None, None] * on_column[:, None] * on_row)
    # The margin keeps a flat area, whose weights sum to just under 1, at its own grey level.
    pixels = tf.floor(pixels + (0.5 if spec.resize_rounding == "nearest" else 1e-4))
    pixels = tf.transpose(pixels, [0, 2, 1])

    mean, std = (
        tf.tile(np.array(values, np.float32), layout.canvas[1:])
        for values in (spec.pixel_mean, spec.pixel_std)
    )
    pixels = pixels - mean if spec.pixel_std == (1, 1, 1) else (pixels - mean) / std
    canvas = [spec.long_side] * 2 if spec.canvas == "square" else tf.unstack(layout.canvas)
    return tf.reshape(pixels, [batch, *canvas, 3])


def normalise(spec: PreprocessSpec, canvases: tf.Tensor) -> tf.Tensor:
    """For uint8 canvases that are laid out already, as training's are."""
    return (tf.cast(canvases, tf.float32) - spec.pixel_mean) / spec.pixel_std


def _neighbours(
    spec: PreprocessSpec, layout: Layout, axis: int
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """For each canvas position along `axis`, the two image positions it mixes, and how much."""
    source, target = (tf.cast(size[axis], tf.int64) for size in (layout.image, layout.resized))
    steps = tf.cast(tf.range(layout.canvas[axis]) - layout.origin[axis], tf.int64)
    inside = tf.cast((steps >= 0) & (steps < target), tf.float32)
    # (step + ½) × source / target − ½ as an exact fraction, one too high so as to stay positive.
    numerator = (2 * tf.maximum(steps, 0) + 1) * source + target
    after = numerator // (2 * target)
    share = tf.cast(numerator - after * 2 * target, tf.float32) / tf.cast(2 * target, tf.float32)
    weights = [(1 - share) * inside, share * inside]
    if spec.resize_border == "zero":
        weights[0] *= tf.cast(after > 0, tf.float32)
        weights[1] *= tf.cast(after < source, tf.float32)
    return [tf.maximum(tf.minimum(index, source - 1), 0) for index in (after - 1, after)], weights


def to_image(spec: PreprocessSpec, boxes: tf.Tensor, layout: Layout) -> tf.Tensor:
    """Canvas boxes to the input image's pixels, with the far corner where it truly is."""
    offset = spec.corner_offset
    image, resized = as_point(layout.image), as_point(layout.resized)
    scale = (image - offset) / tf.maximum(resized - offset, 1.0)
    boxes = (boxes - both_corners(layout.near)) * both_corners(scale) + [0, 0, offset, offset]
    return tf.minimum(boxes, both_corners(image))
