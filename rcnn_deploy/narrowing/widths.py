"""Choosing every width, by giving up again and again what saves the most time for its loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from rcnn_deploy.core.spec.layers import Join, Layer, LayerTable
from rcnn_deploy.narrowing.bases import Basis
from rcnn_deploy.narrowing.blocks import removable_blocks
from rcnn_deploy.narrowing.costs import Cost
from rcnn_deploy.narrowing.groups import ChannelGroup


@dataclass(frozen=True)
class Cut:
    widths: dict[str, int]  # Of the groups that become narrower, by name.
    blocks: list[str]  # Those that are removed.
    loss: float  # The expected rise in the loss, before any recovery.
    time_left: float  # The expected share of the layers' time.


def choose_cut(
    table: LayerTable,
    groups: Sequence[ChannelGroup],
    bases: Sequence[Basis],
    costs: Mapping[str, Cost],
    most_loss: float,
    least_time: float,
) -> Cut:
    """Stop before the loss passes `most_loss`, or once only `least_time` of the time is left."""
    state = _Widths(table, groups, bases, costs)
    whole = state.seconds().sum()
    while state.seconds().sum() > least_time * whole:
        if not state.take_best_step(most_loss - state.loss):
            break
    widths = {
        group.name: int(basis.widths[place])
        for group, basis, place in zip(groups, bases, state.places, strict=True)
        if 0 < basis.widths[place] < group.width
    }
    return Cut(widths, state.removed, state.loss, float(state.seconds().sum() / whole))


class _Widths:
    """Each group's place on its curve of losses, as the groups are narrowed step by step."""

    def __init__(
        self,
        table: LayerTable,
        groups: Sequence[ChannelGroup],
        bases: Sequence[Basis],
        costs: Mapping[str, Cost],
    ) -> None:
        self.bases, self.places = bases, [len(basis.widths) - 1 for basis in bases]
        self.removed: list[str] = []
        # Each step's two groups, by number. The number -1 stands for any width that is fixed.
        group_of = {layer.name: n for n, group in enumerate(groups) for layer in group.writers}
        for step in table.steps.values():
            if not isinstance(step, Layer):
                group_of[step.name] = group_of.get(step.sources[0], -1)
        steps = table.steps.values()
        self.writes = np.array([group_of.get(step.name, -1) for step in steps])
        self.reads = np.array([group_of.get(step.sources[0], -1) for step in steps])
        self.costs = np.array([astuple(costs[name]) for name in table.steps]).T
        for number, step in enumerate(steps):
            if isinstance(join := table.steps.get(step.sources[0]), Join):
                # Only the work on the first of the joined maps shrinks with that map's group.
                arithmetic, reading, writing = self.costs[:, number]
                first = table.steps[join.sources[0]].width / join.width
                rest = (1 - first) * arithmetic
                self.costs[:, number] = first * arithmetic, first * reading, writing + rest
        self.blocks = removable_blocks(table)
        self.members = {
            name: np.isin([*table.steps], [step.name for step in block.steps])
            for name, block in self.blocks.items()
        }
        # A block's branch is gone when nothing is left of what its last layer reads.
        self.last = {
            name: [group_of.get(end.sources[0], -1) for end in block.ends]
            for name, block in self.blocks.items()
        }

    @property
    def loss(self) -> float:
        return float(sum(b.losses[place] for b, place in zip(self.bases, self.places, strict=True)))

    def _shares(self) -> np.ndarray:
        pairs = zip(self.bases, self.places, strict=True)
        return np.array([*(basis.widths[place] / basis.widths[-1] for basis, place in pairs), 1])

    def seconds(self) -> np.ndarray:
        """For each step of the table."""
        shares, (arithmetic, reading, writing) = self._shares(), self.costs
        read, written = shares[self.reads], shares[self.writes]
        return arithmetic * read * written + reading * read + writing * written

    def take_best_step(self, most_loss: float) -> bool:
        """Narrow one group or remove one block. Returns False if every such step loses too much."""
        shares, (arithmetic, reading, writing) = self._shares(), self.costs
        slopes = np.zeros(len(shares))  # The seconds that each group's whole width takes.
        np.add.at(slopes, self.reads, arithmetic * shares[self.writes] + reading)
        np.add.at(slopes, self.writes, arithmetic * shares[self.reads] + writing)
        options: list[tuple[float, float, list[int], str]] = []  # Loss, saving, groups and block.
        for group, (basis, place) in enumerate(zip(self.bases, self.places, strict=True)):
            if place > 1:
                saving = slopes[group] * (
                    shares[group] - basis.widths[place - 1] / basis.widths[-1]
                )
                options.append((basis.losses[place - 1] - basis.losses[place], saving, [group], ""))
        seconds = self.seconds()
        # A transformer loses only the last block of a run, since every second one may be shifted.
        left = (block for name, block in self.blocks.items() if name not in self.removed)
        followed = {block.source.name for block in left if block.has_tokens}
        for block, groups in self.last.items():
            if min(groups) >= 0 and block not in followed:
                curves = ((self.bases[group].losses, self.places[group]) for group in groups)
                loss = sum(losses[0] - losses[place] for losses, place in curves)
                options.append((loss, seconds[self.members[block]].sum(), groups, block))
        options = [each for each in options if each[0] <= most_loss and each[1] > 0]
        if not options:
            return False
        _, _, groups, block = min(options, key=lambda each: each[0] / each[1])
        for group in groups:
            self.places[group] = 0 if block else self.places[group] - 1
        if block:
            self.costs[:, self.members[block]] = 0
            self.removed.append(block)
        return True
