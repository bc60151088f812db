"""The channels that must be narrowed together, and the layers that write and read them."""

from __future__ import annotations

from dataclasses import dataclass

from rcnn_deploy.core.spec.architecture import CANVAS
from rcnn_deploy.core.spec.layers import Join, Layer, LayerTable
from rcnn_deploy.core.spec.transformer import Attention, LayerNorm, Patches, Positions
from rcnn_deploy.data.copies import Groups

# No ReLU follows these, so any mixture of their channels serves as well as the channels do.
_LINEAR_ROLES = ("lateral", "level")
_FREE_ROLES = ("hidden", "residual", "upsample", "qkv", *_LINEAR_ROLES)


@dataclass(frozen=True)
class ChannelGroup:
    """Results that share their channels: one layer's, or all that are summed or share a head.

    A reader of joined maps has further channels after the group's.
    """

    writers: tuple[Layer, ...]
    readers: tuple[Layer, ...]
    # Where the channels are attention's results, which are kept or dropped a head at a time.
    attention: Attention | None = None

    @property
    def name(self) -> str:
        return self.writers[0].name

    @property
    def width(self) -> int:
        return (self.attention or self.writers[0]).width

    @property
    def head_width(self) -> int:
        return self.width // self.attention.heads if self.attention else 0

    @property
    def is_linear(self) -> bool:
        return self.writers[0].role in _LINEAR_ROLES


def channel_groups(table: LayerTable) -> list[ChannelGroup]:
    """The groups whose width is free to change, in the table's order."""
    index = {name: number for number, name in enumerate([CANVAS.name, *table.steps])}
    joined = Groups(len(index))
    fixed: list[str] = []
    for step in table.steps.values():
        # A step without a kernel passes its sources' channels on.
        same = step.sources if isinstance(step, Layer) else (step.name, *step.sources)
        if isinstance(step, Join):  # Only its first source's channels stay in their places.
            same, fixed = same[:2], [*fixed, *step.sources[1:]]
        elif isinstance(step, LayerNorm | Patches | Positions):
            fixed.append(step.name)
        for name in same[1:]:
            joined.join(index[same[0]], index[name])

    layers = table.layers()
    written = [joined.root(index[layer.name]) for layer in layers]
    read = [joined.root(index[layer.sources[0]]) for layer in layers]
    attention = {
        joined.root(index[s.name]): s for s in table.weighted() if isinstance(s, Attention)
    }
    fixed_roots = {joined.root(index[name]) for name in fixed}
    groups = (
        ChannelGroup(
            tuple(layer for layer, own in zip(layers, written, strict=True) if own == root),
            tuple(layer for layer, own in zip(layers, read, strict=True) if own == root),
            attention.get(root),
        )
        for root in dict.fromkeys(written)
        if root not in fixed_roots
    )
    return [group for group in groups if _is_free(group)]


def _is_free(group: ChannelGroup) -> bool:
    """A grouped convolution or a group norm ties each channel to its neighbours."""
    return (
        all(layer.role in _FREE_ROLES and layer.norm != "group" for layer in group.writers)
        and all(layer.groups == 1 for layer in (*group.writers, *group.readers))
        and all(layer.offset_groups == 1 for layer in group.readers)
        and any(layer.cells for layer in group.readers)
    )
