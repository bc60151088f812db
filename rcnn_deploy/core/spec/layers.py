"""The table of a network's layers: its kinds of row, and how rows are added to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

Shape = tuple[int, ...]
Norm = Literal["none", "batch", "group"]
# "residual" ends a branch that is added to a shortcut. "lateral" and "level" are the pyramid's two
# layers for each level. "logits" and "deltas" are what a head predicts, and "offsets" says where a
# deformable convolution reads. "qkv" gives attention its queries, keys and values.
Role = Literal[
    "hidden", "residual", "lateral", "level", "upsample", "logits", "deltas", "offsets", "qkv"
]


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

    @property
    def reads(self) -> tuple[str, ...]:
        """The names of all the rows whose results it needs."""
        return self.sources

    @property
    def stride_on_canvas(self) -> int:
        """How many canvas pixels lie between its cells."""
        return round(self.cells**-0.5)


@dataclass(frozen=True)
class Sum(Step):
    """The sum of two results, which a ReLU may follow."""

    relu: bool = True


@dataclass(frozen=True)
class Join(Step):
    """The channels of several maps, side by side."""


@dataclass(frozen=True)
class MaxPool(Step):
    """A 3×3 pool of stride 2, after a ReLU. It pads all sides, or only the bottom and right."""

    symmetric: bool


@dataclass(frozen=True)
class Weighted(Step):
    """A row that may have weights."""

    # In a backbone that can be pretrained, 0 is the stem and n leads to the nth output.
    # `frozen_stages` counts these.
    part: int | None = field(default=None, kw_only=True)

    @property
    def weights(self) -> dict[str, Shape]:
        """The shape of each of its arrays, in the order in which files store them."""
        raise NotImplementedError

    @property
    def work(self) -> float:
        """Multiply-adds for each canvas pixel or, after ROIAlign, for each box."""
        return 0.0


@dataclass(frozen=True)
class Layer(Weighted):
    """A convolution or dense layer, with an optional bias, norm, and ReLU or GELU."""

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
    gelu: bool = False
    scaled: bool = False  # Whether a learnt factor multiplies each output, where there is no norm.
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
    def reads(self) -> tuple[str, ...]:
        return (*self.sources, self.offsets) if self.offsets else self.sources

    @property
    def weights(self) -> dict[str, Shape]:
        vectors = ["bias"] * self.bias + ["gamma"] * self.scaled
        vectors += ["gamma", "beta"] * (self.norm != "none")
        vectors += ["mean", "variance"] * (self.norm == "batch")
        return {"kernel": self.shape} | dict.fromkeys(vectors, (self.width,))

    @property
    def work(self) -> float:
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
        """The steps that have a kernel, in these stages or in all."""
        return [step for step in self.weighted(*stages) if isinstance(step, Layer)]

    def weighted(self, *stages: str) -> list[Weighted]:
        """Likewise, all the steps that may have weights."""
        steps = (step for step in self.steps.values() if isinstance(step, Weighted))
        return [step for step in steps if step.stage in stages or not stages]

    def leading_to(self, wanted: Iterable[Step], known: Collection[str]) -> list[Step]:
        """In order, the steps that must run to get these from the results named in `known`."""
        needed = {step.name for step in wanted}
        for step in reversed(self.steps.values()):
            if step.name in needed and step.name not in known:
                needed.update(step.reads)
        return [step for name, step in self.steps.items() if name in needed and name not in known]

    def frozen_results(self, trains: Callable[[Weighted], bool]) -> list[Step]:
        """The backbone's last steps that no training changes: all that the others need."""
        steps = [step for step in self.steps.values() if step.stage == "backbone"]
        changing: set[str] = set()
        read = {step.name for step in self.backbone_outputs}
        for step in steps:
            if changing.intersection(step.reads) or (isinstance(step, Weighted) and trains(step)):
                changing.add(step.name)
                read.update(step.reads)
        return [step for step in steps if step.name in read - changing]

    def weight_shapes(self, *stages: str) -> dict[str, Shape]:
        """By the names that arrays have everywhere, such as `rpn/hidden/kernel`."""
        return {
            f"{layer.name}/{kind}": shape
            for layer in self.weighted(*stages)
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
        return self.add(Layer(*place(name, source), width, cells, shape, **options))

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
        return self.add(Layer(*place(name, source), width, source.cells, shape, **options))

    def sum(self, name: str, branch: Step, shortcut: Step, relu: bool = True) -> Sum:
        check_summed(branch, shortcut)
        return self.add(Sum(*place(name, branch, shortcut), branch.width, branch.cells, relu))

    def join(self, name: str, *sources: Step) -> Join:
        width = sum(source.width for source in sources)
        return self.add(Join(*place(name, *sources), width, sources[0].cells))

    def max_pool(self, name: str, source: Step, symmetric: bool = True) -> MaxPool:
        return self.add(MaxPool(*place(name, source), source.width, source.cells / 4, symmetric))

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


def place(name: str, *sources: Step) -> tuple[str, str, tuple[str, ...]]:
    """The first three fields of a row."""
    stage, _, path = name.partition("/")
    return stage, path, tuple(source.name for source in sources)


def check_summed(first: Step, second: Step) -> None:
    if first.width != second.width:
        raise ValueError(
            f"{first.name} is {first.width} wide, but it is added to {second.name}, which is "
            f"{second.width} wide. Give them the same width in layer_widths"
        )
