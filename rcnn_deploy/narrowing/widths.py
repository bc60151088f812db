"""Choosing every width, by giving up again and again what saves the most time for its loss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass

import numpy as np

from rcnn_deploy.core.spec.layers import Layer, LayerTable
from rcnn_deploy.narrowing.bases import Basis
from rcnn_deploy.narrowing.costs import Cost
from rcnn_deploy.narrowing.groups import ChannelGroup, removable_blocks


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
        self.members = {
            block: np.array([f"{name}/".startswith(f"{block}/") for name in table.steps])
            for block in removable_blocks(table)
        }
        # A block's branch is gone when nothing is left of what its last layer reads.
        branches = {block: table.steps[table.steps[block].sources[0]] for block in self.members}
        self.last = {block: group_of.get(last.sources[0], -1) for block, last in branches.items()}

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
        options: list[tuple[float, float, int, str]] = []  # Loss, saving, group and block.
        for group, (basis, place) in enumerate(zip(self.bases, self.places, strict=True)):
            if place > 1:
                saving = slopes[group] * (
                    shares[group] - basis.widths[place - 1] / basis.widths[-1]
                )
                options.append((basis.losses[place - 1] - basis.losses[place], saving, group, ""))
        seconds = self.seconds()
        for block, group in self.last.items():
            if group >= 0:
                losses = self.bases[group].losses
                loss = losses[0] - losses[self.places[group]]
                options.append((loss, seconds[self.members[block]].sum(), group, block))
        options = [each for each in options if each[0] <= most_loss and each[1] > 0]
        if not options:
            return False
        _, _, group, block = min(options, key=lambda each: each[0] / each[1])
        self.places[group] = 0 if block else self.places[group] - 1
        if block:
            self.costs[:, self.members[block]] = 0
            self.removed.append(block)
        return True
