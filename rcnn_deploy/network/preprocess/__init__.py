"""From uint8 images to the network's canvas, and from canvas boxes back to the image."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.canvas import fit_side, shared_side
from rcnn_deploy.core.spec.stages import PreprocessSpec
from rcnn_deploy.network.geometry import as_point, both_corners
from rcnn_deploy.network.preprocess import fixed_point
from rcnn_deploy.network.preprocess.antialiasing import resample
from rcnn_deploy.network.preprocess.integers import (
    FLOAT_STEPS,
    as_float,
    at_least,
    divide,
    leading_bit,
    nearest_float,
)
from rcnn_deploy.network.preprocess.sizes import resized_size

# Resizes [batch, lines, N] to another number of lines, given what `_steps` returns.
_Pass = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]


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
    resized = tf.maximum(tf.cast(resized_size(spec, tf.cast(image, tf.int64)), tf.int32), 1)
    canvas = fit_side(spec, resized) if spec.canvas == "fit" else tf.constant([spec.long_side] * 2)
    origin = (canvas - resized) // 2 if spec.placement == "centre" else tf.zeros(2, tf.int32)
    # A shared canvas grows after that, so the image stays where it is, and so do its anchors.
    return Layout(image, resized, shared_side(spec, canvas, tf), origin)


def to_canvas(spec: PreprocessSpec, images: tf.Tensor, layout: Layout) -> tf.Tensor:
    """uint8 [batch, height, width, 3] to normalised float32 [batch, *layout.canvas, 3]."""
    batch = tf.shape(images)[0]
    # A row is kept as width × 3 numbers: runtimes are slow on an innermost axis of three.
    flat = tf.reshape(images, [batch, layout.image[0], -1])
    if spec.resize_filter == "antialiased":
        pixels = _in_two_passes(flat, batch, layout, resample, resample)
    elif spec.resize_filter == "fixed_point":
        pixels = _in_two_passes(flat, batch, layout, fixed_point.across, fixed_point.down)
    else:
        pixels = _bilinear(spec, flat, layout)

    if spec.padding == "mean":
        pixels = _padded(_normalised_rows(spec, pixels, layout.resized[1]), layout)
    else:
        # In quarters of a row. With whole rows of a fixed length, OpenVINO gives an int8 file's
        # green and blue the mean of its red.
        quarter = layout.canvas[1] // 4
        rows = tf.reshape(_padded(pixels, layout), [batch, -1, 4, quarter * 3])
        pixels = _normalised_rows(spec, rows, quarter)
    canvas = [spec.long_side] * 2 if spec.canvas == "square" else tf.unstack(layout.canvas)
    return tf.reshape(pixels, [batch, *canvas, 3])


def _normalised_rows(spec: PreprocessSpec, pixels: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
    mean, std = (
        tf.tile(np.array(values, np.float32), [width])
        for values in (spec.pixel_mean, spec.pixel_std)
    )
    return pixels - mean if spec.pixel_std == (1, 1, 1) else (pixels - mean) / std


def _padded(pixels: tf.Tensor, layout: Layout) -> tf.Tensor:
    """This comes after resizing, or each row of padding would be as long as the input's rows."""
    margins = tf.stack([layout.origin, layout.canvas - layout.resized - layout.origin], 1)
    return tf.pad(pixels, tf.concat([[[0, 0]], margins * [[1], [3]]], 0))


def _in_two_passes(
    flat: tf.Tensor, batch: tf.Tensor, layout: Layout, across: _Pass, down: _Pass
) -> tf.Tensor:
    """Across and then down, which matters because each pass rounds."""
    columns = tf.reshape(tf.transpose(flat, [0, 2, 1]), [batch, layout.image[1], -1])
    columns = tf.reshape(across(columns, *_steps(layout, 1)), [batch, -1, layout.image[0]])
    return down(tf.transpose(columns, [0, 2, 1]), *_steps(layout, 0))


def _bilinear(spec: PreprocessSpec, flat: tf.Tensor, layout: Layout) -> tf.Tensor:
    """Only the rows that it reads become floats, so a large photo costs little more."""
    rows, down = _neighbours(spec, layout, 0)
    columns, across = _neighbours(spec, layout, 1)
    columns = [tf.reshape(3 * index[:, None] + [0, 1, 2], [-1]) for index in columns]
    across = [_for_each_colour(weight) for weight in across]

    above, below = (tf.cast(tf.gather(flat, index, axis=1), tf.float32) for index in rows)
    tall = above * down[0][:, None] + below * down[1][:, None]
    # With the columns first, a Gather copies whole lines, not single numbers.
    lines = tf.transpose(tall, [0, 2, 1])
    left, right = (tf.gather(lines, index, axis=1) for index in columns)
    pixels = left * across[0][:, None] + right * across[1][:, None]
    if spec.resize_border == "zero":
        # The zeros may darken the rim of an enlarged image, but not past its darkest value.
        darkest = tf.minimum(tf.reduce_min(above, [1, 2]), tf.reduce_min(below, [1, 2]))
        pixels = tf.maximum(pixels, darkest[:, None, None])
    if spec.resize_rounding != "none":
        # The margin keeps a flat area, whose weights sum to just under 1, at its own grey level.
        pixels = tf.floor(pixels + (0.5 if spec.resize_rounding == "nearest" else 1e-4))
    return tf.transpose(pixels, [0, 2, 1])


def _steps(layout: Layout, axis: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """In int64: the image's side, its resized side, and each position along that."""
    source, target = (tf.cast(size[axis], tf.int64) for size in (layout.image, layout.resized))
    return source, target, tf.cast(tf.range(layout.resized[axis]), tf.int64)


def _for_each_colour(values: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.tile(values[:, None], [1, 3]), [-1])


def normalise(spec: PreprocessSpec, canvases: tf.Tensor) -> tf.Tensor:
    """For uint8 canvases that are laid out already, as training's are."""
    return (tf.cast(canvases, tf.float32) - spec.pixel_mean) / spec.pixel_std


def _neighbours(
    spec: PreprocessSpec, layout: Layout, axis: int
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """For each resized position along `axis`, the two image positions it mixes, and how much."""
    source, target, steps = _steps(layout, axis)
    locate = _float_positions if spec.resize_rounding == "none" else _exact_positions
    after, share = locate(source, target, steps)
    weights = [1 - share, share]
    if spec.resize_border == "zero":
        weights[0] *= as_float(at_least(after, 1))
        weights[1] *= as_float(at_least(source - 1, after))
    return [tf.maximum(tf.minimum(index, source - 1), 0) for index in (after - 1, after)], weights


def _exact_positions(
    source: tf.Tensor, target: tf.Tensor, steps: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """(step + ½) × source / target − ½, as the next whole number and the share that goes to it."""
    after, rest = divide(2 * steps + 1, source, 2 * target, target)
    return after, nearest_float(0, rest, 2 * target)


def _float_positions(
    source: tf.Tensor, target: tf.Tensor, steps: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """The same from a float32 ratio, with the one rounding of a fused multiply-add.

    That is PyTorch's arithmetic, and where pixels stay floats its last digits reach the outputs.
    """
    above, below = tf.unstack(as_float(leading_bit(tf.stack([source, target]))), 2)
    unit = FLOAT_STEPS * below / above  # A power of two that makes the ratio a whole number.
    ratio = tf.cast(nearest_float(*divide(source, 1, target), target) * unit, tf.int64)
    high, low = (as_float(part) for part in divide(2 * steps + 1, ratio, FLOAT_STEPS))
    position = (high * FLOAT_STEPS - unit + low) / (2 * unit)
    return tf.cast(tf.floor(position), tf.int64) + 1, position - tf.floor(position)


def to_image(spec: PreprocessSpec, boxes: tf.Tensor, layout: Layout) -> tf.Tensor:
    """Canvas boxes to the input image's pixels, with the far corner where it truly is."""
    offset = spec.corner_offset
    image, resized = as_point(layout.image), as_point(layout.resized)
    scale = (image - offset) / tf.maximum(resized - offset, 1.0)
    boxes = (boxes - both_corners(layout.near)) * both_corners(scale) + [0, 0, offset, offset]
    return tf.minimum(boxes, both_corners(image))
