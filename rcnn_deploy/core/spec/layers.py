"""The table of a network's layers: its kinds of row, and how rows are added to it."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

Shape = tuple[int, ...]
Norm = Literal["none", "batch", "group"]
# "residual" ends a branch that is added to a shortcut. "lateral" and "level" are the pyramid's two
# layers for each level. "logits" and "deltas" are what a head predicts, and "offsets" says where a
# deformable convolution reads.
Role = Literal["hidden", "residual", "lateral", "level", "upsample", "logits", "deltas", "offsets"]


@dataclass(frozen=True)
class Step:
    """One row of the table. `sources` are the names of the rows that feed it."""

    stage: str
    path: str
    sources: tuple[str, ...]
    width: int  # The channels of its result.
    # The positions at which it runs: for each canvas pixel or, after ROIAlign, for each box.
    cells: float

    @property
    def name(self) -> str:
        return f"{self.stage}/{self.path}"


@dataclass(frozen=True)
class Sum(Step):
    """The sum of two results, followed by a ReLU."""


@dataclass(frozen=True)
class MaxPool(Step):
    """A 3×3 pool of stride 2, after a ReLU. It pads all sides, or only the bottom and right."""

    symmetric: bool


@dataclass(frozen=True)
class Layer(Step):
    """A convolution or dense layer, with an optional bias, norm and ReLU."""

    # The kernel's: [side, side, inputs of a group, outputs], or [inputs, outputs] if it is dense.
    # An upsampling layer is dense, from a pixel to its four parts: [inputs, 4 × outputs].
    shape: Shape
    role: Role = "hidden"
    stride: int = 1
    groups: int = 1
    # Whether a strided convolution pads both sides equally, or as TensorFlow's "same" does.
    symmetric: bool = True
    bias: bool = True
    norm: Norm = "none"
    relu: bool = False
    # In the backbone, 0 is the stem and n leads to the nth output. `frozen_stages` counts these.
    part: int | None = None
    # How many outputs each class has to itself, and whether the background's comes before them.
    per_class: int = 0
    background: bool = False
    # Whether the hidden classes have such outputs too, after the others.
    with_hidden: bool = False
    # A deformable convolution names the row that moves its taps. Its input's channels fall into
    # `offset_groups` equal runs, and each run has taps of its own.
    offsets: str = ""
    offset_groups: int = 1

    @property
    def weights(self) -> dict[str, Shape]:
        """The shape of each of its arrays, in the order in which files store them."""
        vectors = ["bias"] * self.bias + ["gamma", "beta"] * (self.norm != "none")
        vectors += ["mean", "variance"] * (self.norm == "batch")
        return {"kernel": self.shape} | dict.fromkeys(vectors, (self.width,))

    @property
    def work(self) -> float:
        """Multiply-adds for each canvas pixel or, after ROIAlign, for each box."""
        return math.prod(self.shape) * self.cells

    def class_columns(self, class_ids: Iterable[int]) -> list[int]:
        """The outputs that belong to these classes, after the background's if it has one."""
        first, count = int(self.background), self.per_class
        return [*range(first), *(first + count * i + n for i in class_ids for n in range(count))]


Row = TypeVar("Row", bound=Step)


class LayerTable:
    """Every step of a network by name. Files store weights in this order, so it must not change.

    widths: the layers that differ from their usual width, by name.
    """

    def __init__(self, widths: Mapping[str, int]) -> None:
        self.steps: dict[str, Step] = {}
        self.backbone_outputs: list[Step] = []
        self._widths = widths

    def layers(self, *stages: str) -> list[Layer]:
        """The steps that have weights, in these stages or in all."""
        layers = (step for step in self.steps.values() if isinstance(step, Layer))
        return [layer for layer in layers if layer.stage in stages or not stages]

    def weight_shapes(self, *stages: str) -> dict[str, Shape]:
        """By the names that arrays have everywhere, such as `rpn/hidden/kernel`."""
        return {
            f"{layer.name}/{kind}": shape
            for layer in self.layers(*stages)
            for kind, shape in layer.weights.items()
        }

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.weight_shapes().values()))

    def add(self, step: Row) -> Row:
        self.steps[step.name] = step
        return step

    def conv(self, name: str, source: Step, side: int, width: int, **options: Any) -> Layer:
        """Add a convolution of the usual `width`, unless the spec gives it one of its own."""
        width, groups = self._width(name, width, options.get("role")), options.get("groups", 1)
        if source.width % groups or width % groups:
            raise ValueError(
                f"{name} has {groups} groups, which must divide both its width, {width}, and that "
                f"of {source.name}, {source.width}"
            )
        cells = source.cells / options.get("stride", 1) ** 2
        shape = (side, side, source.width // groups, width)
        return self.add(Layer(*_place(name, source), width, cells, shape, **options))

    def deform(self, conv: Layer, groups: int, modulated: bool) -> Layer:
        """Make the convolution just added deformable, with the row `offsets` before it.

        That row gives (dy, dx) for each group and tap. If `modulated`, the logits of the taps'
        weights follow, in the same order.
        """
        del self.steps[conv.name]
        source, side = self.steps[conv.sources[0]], conv.shape[0]
        if source.width % groups:
            raise ValueError(
                f"deformable_groups is {groups}, which must divide the width of {source.name}, "
                f"{source.width}"
            )
        name, width = f"{conv.name.rpartition('/')[0]}/offsets", (2 + modulated) * groups * side**2
        self.conv(name, source, side, width, role="offsets", stride=conv.stride, part=conv.part)
        return self.add(replace(conv, offsets=name, offset_groups=groups))

    def dense(self, name: str, source: Step, width: int, **options: Any) -> Layer:
        """Add a dense layer that runs on each of the source's cells."""
        width = self._width(name, width, options.get("role"))
        shape = (source.width, 4 * width if options.get("role") == "upsample" else width)
        return self.add(Layer(*_place(name, source), width, source.cells, shape, **options))

    def sum(self, name: str, branch: Step, shortcut: Step) -> Sum:
        check_summed(branch, shortcut)
        return self.add(Sum(*_place(name, branch, shortcut), branch.width, branch.cells))

    def max_pool(self, name: str, source: Step, symmetric: bool = True) -> MaxPool:
        return self.add(MaxPool(*_place(name, source), source.width, source.cells / 4, symmetric))

    def _width(self, name: str, usual: int, role: Role | None) -> int:
        width = self._widths.get(name, usual)
        if width != usual and role == "level":
            raise ValueError(
                f"{name} can't be {width} wide, since all levels feed the same heads. "
                "Set their width with pyramid_width"
            )
        if width != usual and role in ("logits", "deltas"):
            raise ValueError(f"{name} must be {usual} wide, to match the classes or anchors")
        if width != usual and role == "offsets":
            raise ValueError(f"{name} must be {usual} wide, to match the taps that it moves")
        return width


def _place(name: str, *sources: Step) -> tuple[str, str, tuple[str, ...]]:
    stage, _, path = name.partition("/")
    return stage, path, tuple(source.name for source in sources)


def check_summed(first: Step, second: Step) -> None:
    if first.width != second.width:
        raise ValueError(
            f"{first.name} is {first.width} wide, but it is added to {second.name}, which is "
            f"{second.width} wide. Give them the same width in layer_widths"
        )
