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
                unit.convolve_same = convolve


@tf.custom_gradient
def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
    """x: [batch, height, width, inputs], padded with zeros. kernel: [3, 3, inputs, outputs]."""
    y, patches = _forward(x, kernel)

    def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        by_input, _ = _forward(upstream, tf.transpose(kernel[::-1, ::-1], [0, 1, 3, 2]))
        tiles = _transformed(_TO_TILES.T, upstream, margin=0)
        by_point = tf.reshape(tf.matmul(patches, tiles, transpose_a=True), [PATCH**2, -1])
        return by_input, tf.reshape(tf.matmul(_TO_KERNELS.T, by_point), kernel.shape)

    return y, gradients


def _forward(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The convolution, and x's transformed patches, which the kernel's gradient needs again."""
    patches = _transformed(_TO_PATCHES, x, margin=1)
    wide = tf.matmul(_TO_KERNELS, tf.reshape(kernel, [9, -1]))
    products = patches @ tf.reshape(wide, [PATCH**2, *kernel.shape[2:]])
    pixels = tf.matmul(_TO_TILES, tf.reshape(products, [PATCH**2, -1]))

    batch, height, width, down, across = _sizes(x)
    image, row, column = _grid(batch, height, width)
    tile = (image * down + row // TILE) * across + column // TILE
    rows = (row % TILE * TILE + column % TILE) * (batch * down * across) + tile
    return tf.gather(tf.reshape(pixels, [-1, kernel.shape[3]]), rows), patches


def _transformed(matrix: np.ndarray, x: tf.Tensor, margin: int) -> tf.Tensor:
    """`matrix` times the pixels of each tile with its margin: [PATCH², tiles, channels]."""
    batch, height, width, down, across = _sizes(x)
    rows, columns, side = (count * TILE + 2 * margin for count in (down, across, 1))
    ends = [[margin, rows - height - margin], [margin, columns - width - margin]]
    pixels = tf.reshape(tf.pad(x, [[0, 0], *ends, [0, 0]]), [-1, x.shape[-1]])
    image, row, column = _grid(batch, down, across)
    corners = tf.reshape((image * rows + row * TILE) * columns + column * TILE, [-1])
    within = tf.reshape(tf.range(side)[:, None] * columns + tf.range(side), [-1, 1])
    gathered = tf.reshape(tf.gather(pixels, within + corners), [side**2, -1])
    return tf.reshape(tf.matmul(matrix, gathered), [PATCH**2, -1, x.shape[-1]])


def _sizes(x: tf.Tensor) -> tuple[tf.Tensor, ...]:
    """The batch size, height and width, then the tiles down and across."""
    batch, height, width, _ = tf.unstack(tf.shape(x))
    return batch, height, width, (height + TILE - 1) // TILE, (width + TILE - 1) // TILE


def _grid(batch: tf.Tensor, rows: tf.Tensor, columns: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return tf.range(batch)[:, None, None], tf.range(rows)[:, None], tf.range(columns)
