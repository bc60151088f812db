"""Where each token goes when a map is cut into windows, at any size of canvas."""

from __future__ import annotations

from functools import cached_property

import tensorflow as tf

from rcnn_deploy.core.spec.transformer import ShiftedWindows, Windows

# Added to the scores between tokens that only wrapping brought together.
APART = -100.0


class WindowLayout:
    """Cutting and joining are one Gather each, whatever padding, shift or overlap they involve.

    canvases: int32 [(batch, height, width)].
    """

    def __init__(self, windows: Windows, canvases: tf.Tensor) -> None:
        self.windows, self.batch = windows, canvases[0]
        self.height, self.width = (canvases[axis] // windows.stride for axis in (1, 2))
        axis = _ShiftedAxis if isinstance(windows, ShiftedWindows) else _EvenAxis
        self.down, self.across = axis(windows, self.height), axis(windows, self.width)
        self.leading = 0 if isinstance(windows, ShiftedWindows) else 1
        self.places = self.leading + self.down.side * self.across.side  # In each window.
        self.count = self.down.count * self.across.count  # Of windows in each image.

    def cut(self, tokens: tf.Tensor) -> tf.Tensor:
        # For a Concat, CUDA would copy a number for each token from the host.
        return tf.gather(tf.pad(tokens, [[1, 0], [0, 0]]), self._sources)

    def join(self, tokens: tf.Tensor) -> tf.Tensor:
        return tf.gather(tokens, self._homes)

    @cached_property
    def apart(self) -> tf.Tensor:
        """float32 [windows in an image, 1, places, places]: what a shift adds to the scores."""
        down, across = (tf.cast(axis.wrapped, tf.float32) for axis in (self.down, self.across))
        parts = self._by_window(2 * down, across)
        differences = parts[:, None, :, None] - parts[:, None, None, :]
        return APART * tf.minimum(differences * differences, 1.0)

    @cached_property
    def _sources(self) -> tf.Tensor:
        """For each place, 1 + the number of its token, or 0 for a token of zeros."""
        rows, columns = self.down.cells, self.across.cells
        cells = self._by_window(rows * self.width, columns + 1)
        sources = cells + (tf.range(self.batch) * (self.height * self.width))[:, None, None]
        if self.leading:  # CUDA has no Pad for integers.
            return tf.reshape(tf.concat([0 * sources[:, :, :1], sources], 2), [-1])
        inside = (tf.cast(x, tf.int32) for x in (rows < self.height, columns < self.width))
        return tf.reshape(sources * (self._by_window(*inside) // 2), [-1])

    @cached_property
    def _homes(self) -> tf.Tensor:
        """For each token of the map, the number of its place."""
        (window_row, row), (window_column, column) = self.down.homes, self.across.homes
        down = window_row * (self.across.count * self.places) + row * self.across.side
        across = window_column * self.places + column + self.leading
        images = tf.range(self.batch) * (self.count * self.places)
        return tf.reshape(images[:, None, None] + down[:, None] + across, [-1])

    def _by_window(self, down: tf.Tensor, across: tf.Tensor) -> tf.Tensor:
        """The sums of two axes' [count, side], as [windows in an image, cells in a window]."""
        return tf.reshape(down[:, None, :, None] + across[None, :, None, :], [self.count, -1])


class _Axis:
    """The windows along one side of a map that is `length` cells long."""

    side: int | tf.Tensor
    cells: tf.Tensor  # int32 [count, side]: the cell in each place; `length` and over is padding
    homes: tuple[tf.Tensor, tf.Tensor]  # int32 [length]: each cell's window, and its place there
    wrapped: tf.Tensor  # int32 [count, side]: 1 where a place has a cell from the start of the map

    def __init__(self, windows: Windows, length: tf.Tensor) -> None:
        self.count = (length + (windows.side - 1)) // windows.side


class _ShiftedAxis(_Axis):
    def __init__(self, windows: Windows, length: tf.Tensor) -> None:
        super().__init__(windows, length)
        assert isinstance(windows, ShiftedWindows)
        self.side, padded = windows.side, self.count * windows.side
        unwrapped = tf.reshape(tf.range(padded) + windows.shift, [-1, self.side])
        self.wrapped = unwrapped // padded
        self.cells = unwrapped - self.wrapped * padded
        places = tf.range(length) + (padded - windows.shift)
        places -= places // padded * padded
        self.homes = places // self.side, places - places // self.side * self.side


class _EvenAxis(_Axis):
    def __init__(self, windows: Windows, length: tf.Tensor) -> None:
        super().__init__(windows, length)
        self.side = (length + self.count - 1) // self.count
        starts = tf.range(self.count) * length // self.count
        self.cells = starts[:, None] + tf.range(self.side)
        # The last window that starts at or before each cell.
        own = ((tf.range(length) + 1) * self.count - 1) // length
        self.homes = own, tf.range(length) - own * length // self.count
