"""The kinds of row that transformers add to the table of layers, and the block that they share.

A transformer works on *tokens*: the cells of a map as the rows of a matrix, [tokens, channels],
ordered by image, row and column. Inside windows they are ordered by image, window and place.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rcnn_deploy.core.spec.layers import LayerTable, Shape, Step, Weighted, place


@dataclass(frozen=True)
class Windows:
    """How the cells at one stride are divided, so that attention costs the same for each cell."""

    stride: int
    side: int  # In cells.

    @property
    def places(self) -> int:
        """The most tokens in a window."""
        return self.side**2


@dataclass(frozen=True)
class ShiftedWindows(Windows):
    """Squares of one size, over the map padded with zeros at the bottom and right.

    The squares start `shift` cells down and to the right, and wrap around. The parts of a window
    that wrapping brought together don't attend to each other.
    """

    shift: int = 0


@dataclass(frozen=True)
class EvenWindows(Windows):
    """The fewest equal rectangles that cover the map and are at most `side` cells long.

    They overlap a little where they don't divide it. Each starts with one further token of zeros.
    """


@dataclass(frozen=True)
class Patches(Step):
    """From a map or its tokens to a token for each square of cells, by row, column and channel."""

    side: int


@dataclass(frozen=True)
class AsMap(Step):
    """From tokens back to a map."""


@dataclass(frozen=True)
class IntoWindows(Step):
    windows: Windows


@dataclass(frozen=True)
class OutOfWindows(Step):
    windows: Windows


@dataclass(frozen=True)
class LayerNorm(Weighted):
    """Normalises each token over its channels."""

    @property
    def weights(self) -> dict[str, Shape]:
        return dict.fromkeys(("gamma", "beta"), (self.width,))


@dataclass(frozen=True)
class Positions(Weighted):
    """Adds a learnt square `grid`, stretched over each window, and `first` to its first token."""

    windows: EvenWindows
    grid_side: int

    @property
    def weights(self) -> dict[str, Shape]:
        return {"grid": (self.grid_side, self.grid_side, self.width), "first": (self.width,)}


@dataclass(frozen=True)
class Attention(Weighted):
    """Within each window. Its source holds queries, keys and values in turn, each by head.

    relative: whether a head adds a learnt number for each step from a key to a query.
    """

    windows: Windows
    heads: int
    relative: bool = False

    @property
    def weights(self) -> dict[str, Shape]:
        steps = 2 * self.windows.side - 1
        return {"by_step": (steps * steps, self.heads)} if self.relative else {}

    @property
    def work(self) -> float:
        return 2 * self.windows.places * self.width * self.cells


def relative_steps(side: int) -> np.ndarray:
    """int32 [queries, keys]: the step from each key to each query, numbered by row and column."""
    rows, columns = np.indices((side, side), np.int32).reshape(2, -1)
    down, across = (x[:, None] - x + (side - 1) for x in (rows, columns))
    return down * (2 * side - 1) + across


def add_patches(table: LayerTable, name: str, source: Step, side: int) -> Patches:
    width, cells = side**2 * source.width, source.cells / side**2
    return table.add(Patches(*place(name, source), width, cells, side))


def add_like(
    table: LayerTable, kind: type[Step], name: str, source: Step, *args: Any, **options: Any
) -> Step:
    """Add a row of this kind that keeps its source's width and cells."""
    return table.add(kind(*place(name, source), source.width, source.cells, *args, **options))


def add_block(
    table: LayerTable,
    name: str,
    source: Step,
    windows: Windows,
    head_width: int,
    hidden_width: int,
    part: int,
) -> Step:
    """Attention and then two dense layers. Each half normalises its input and is added to it.

    With `EvenWindows` the source is already in windows, and each half has a learnt scale. With
    `ShiftedWindows` only the attention runs in them, and it is relative.
    """
    shifting = isinstance(windows, ShiftedWindows)
    last: dict[str, Any] = {"role": "residual", "part": part, "scaled": not shifting}
    x = add_like(table, LayerNorm, f"{name}/norm1", source, part=part)
    if shifting:
        x = add_like(table, IntoWindows, f"{name}/into_windows", x, windows)
    x = table.dense(f"{name}/qkv", x, 3 * source.width, role="qkv", part=part)
    heads, rest = divmod(x.width, 3 * head_width)
    if rest:
        raise ValueError(
            f"{x.name} is {x.width} wide, but each of its heads takes {3 * head_width} channels"
        )
    where = place(f"{name}/attention", x)
    x = table.add(Attention(*where, x.width // 3, x.cells, windows, heads, shifting, part=part))
    if shifting:
        x = add_like(table, OutOfWindows, f"{name}/out_of_windows", x, windows)
    x = table.dense(f"{name}/projection", x, source.width, **last)
    attended = table.sum(f"{name}/attended", x, source, relu=False)
    x = add_like(table, LayerNorm, f"{name}/norm2", attended, part=part)
    x = table.dense(f"{name}/fc1", x, hidden_width, gelu=True, part=part)
    x = table.dense(f"{name}/fc2", x, source.width, **last)
    return table.sum(name, x, attended, relu=False)
