"""3×3 convolutions and their gradients by Winograd's method, for float32 on a CPU.

4×4 tiles take a quarter of the multiplications. With the transforms, that halves a layer's time.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.winograd import transforms
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.network.units import Stage

TILE, PATCH = 4, 6
LEAST_CHANNELS = 128
# Their maps are so small that transforming the kernel at each step costs more than is saved.
COARSE_STAGES = ("stage4/", "stage5/")

_patches, _TO_KERNELS, _tiles = transforms(TILE)
_TO_PATCHES, _TO_TILES = np.kron(_patches, _patches), np.kron(_tiles, _tiles)


def use_winograd(network: MaskRCNN) -> None:
    for stage in network.layers:
        for path, unit in stage.units.items() if isinstance(stage, Stage) else ():
            *window, inputs, outputs = unit.kernel.shape
            wide = min(inputs, outputs) >= LEAST_CHANNELS and not path.startswith(COARSE_STAGES)
            if wide and window == [3, 3] and unit.stride == 1:
                unit.convolve = convolve
            elif path.startswith("lateral"):
                unit.convolve = _multiply


def _multiply(x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """A 1×1 convolution as the matrix product that it is, whose gradient TensorFlow does faster."""
    return tf.tensordot(x, kernel[0, 0], 1)


@tf.custom_gradient
def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """x: [batch, height, width, inputs], padded with zeros. kernel: [3, 3, inputs, outputs]."""
    _, _, inputs, outputs = kernel.shape
    patches = _transformed(_TO_PATCHES, x, margin=1)
    wide = tf.reshape(tf.matmul(_TO_KERNELS, tf.reshape(kernel, [9, -1])), [-1, inputs, outputs])
    pixels = tf.matmul(_TO_TILES, tf.reshape(patches @ wide, [PATCH**2, -1]))

    batch, height, width, down, across = _sizes(x)
    image, row, column = _grid(batch, height, width)
    tile = (image * down + row // TILE) * across + column // TILE
    rows = (row % TILE * TILE + column % TILE) * (batch * down * across) + tile

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        tiles = _transformed(_TO_TILES.T, upstream, margin=0)
        by_point = tf.reshape(tf.matmul(patches, tiles, transpose_a=True), [PATCH**2, -1])
        by_patch = tf.reshape(tf.matmul(tiles, wide, transpose_b=True), [PATCH**2, -1])
        by_pixel = tf.reshape(tf.matmul(_TO_PATCHES.T, by_patch), [-1, inputs])
        # Patches overlap, so a pixel's parts are summed. Those of the padding, at -1, are dropped.
        sources = tf.reshape(_sources(x, margin=1), [-1])
        by_input = tf.math.unsorted_segment_sum(by_pixel, sources, batch * height * width)
        by_kernel = tf.matmul(_TO_KERNELS.T, by_point)
        return tf.reshape(by_input, tf.shape(x)), tf.reshape(by_kernel, kernel.shape)

    return tf.gather(tf.reshape(pixels, [-1, outputs]), rows), gradients


def _transformed(matrix: np.ndarray, x: tf.Tensor, margin: int) -> tf.Tensor:
    """`matrix` times the pixels of each tile with its margin: [PATCH², tiles, channels]."""
    zero_then_pixels = tf.pad(tf.reshape(x, [-1, x.shape[-1]]), [[1, 0], [0, 0]])
    gathered = tf.gather(zero_then_pixels, _sources(x, margin) + 1)
    product = tf.matmul(matrix, tf.reshape(gathered, [matrix.shape[1], -1]))
    return tf.reshape(product, [PATCH**2, -1, x.shape[-1]])


def _sources(x: tf.Tensor, margin: int) -> tf.Tensor:
    """The index of each pixel of each tile with its margin, or -1 off the map: [side², tiles]."""
    batch, height, width, down, across = _sizes(x)
    image, row, column = _grid(batch, down, across)
    below, right = np.indices([TILE + 2 * margin] * 2, np.int32).reshape(2, -1, 1, 1, 1) - margin
    row, column = row * TILE + below, column * TILE + right
    inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
    indices = tf.where(inside, (image * height + row) * width + column, -1)
    return tf.reshape(indices, [len(below), -1])


def _sizes(x: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The batch size, height and width, then the tiles down and across."""
    batch, height, width, _ = tf.unstack(tf.shape(x))
    return batch, height, width, (height + TILE - 1) // TILE, (width + TILE - 1) // TILE


def _grid(batch: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return tf.range(batch)[:, None, None], tf.range(rows)[:, None], tf.range(columns)
