"""The values of a script that is read, not run.

Plain data are None, bool, int, float, str, tuple (lists too), dict and 1-D NumPy arrays.
"""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

MAX_STEPS = 2_000_000
MAX_ITEMS = 10_000

Names = ChainMap[str, Any]


class TooComplexError(Exception):
    """Reading the script has used up its steps."""


class Budget:
    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self, steps: int = 1) -> None:
        self._left -= steps
        if self._left < 0:
            raise TooComplexError

    def admit(self, value: Any) -> bool:
        """Charge for a new value, and tell whether it is small enough to keep."""
        size, pending = 0, [value]
        while pending and size <= MAX_ITEMS:
            item = pending.pop()
            if isinstance(item, tuple | dict | str | np.ndarray):
                size += len(item)
                self.spend(len(item) // 16 if isinstance(item, str) else len(item))
                if isinstance(item, tuple | dict):
                    pending.extend(item.values() if isinstance(item, dict) else item)
            elif isinstance(item, int) and abs(item) >= 2**63:
                return False
        return size <= MAX_ITEMS


@dataclass(frozen=True)
class Unknown:
    """Only running the script would tell."""


UNKNOWN = Unknown()


@dataclass(frozen=True)
class Imported:
    """A dotted name from outside the file, looked up only if its value comes to matter."""

    parts: tuple[str, ...]
    folder: Path


@dataclass(eq=False)
class Frame:
    """Where a statement stands."""

    path: Path
    names: Names
    # Set in a class body, whose own names are hidden from its methods.
    enclosing: Names | None = None
    # Set in a method: its class and its `self`.
    owner: Class | None = None
    receiver: Instance | None = None


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef
    frame: Frame
    defaults: dict[str, Any]
    owner: Class | None = None


@dataclass(eq=False)
class Namespace:
    """A module's, class's or instance's attributes, and the line that last set each."""

    attributes: dict[str, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    # The stretch of code that made it. Only assignments in that same stretch are sure to happen.
    stretch: int = 0

    def layers(self) -> Iterator[Namespace]:
        """Where an attribute is sought, nearest first."""
        yield self

    def holder(self, name: str) -> Namespace | None:
        return next((layer for layer in self.layers() if name in layer.attributes), None)


@dataclass(eq=False)
class Class(Namespace):
    name: str = ""
    path: Path | None = None  # None where the source is not at hand
    ancestors: tuple[Class, ...] = ()  # in Python's order of resolution
    # For a class without source: what it is taken to hold, or None if that is not known.
    presumed: dict[str, Any] | None = None
    instances: list[Instance] = field(default_factory=list)

    def layers(self) -> Iterator[Class]:
        yield self
        yield from self.ancestors


@dataclass(eq=False)
class Instance(Namespace):
    kind: Class = field(default_factory=Class)
    is_built: bool = False

    def layers(self) -> Iterator[Namespace]:
        yield self
        yield from self.kind.layers()


@dataclass(frozen=True)
class Doubt:
    """An assignment to an attribute that may or may not happen, or whose value is not known."""

    name: str | None  # None: any attribute
    value: Any
    target: Class | None  # None: any object
    place: str


def is_plain(value: Any) -> bool:
    if isinstance(value, tuple | dict):
        return all(map(is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, int | float | str | np.ndarray)


def is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, np.ndarray):
        return bool(np.array_equal(first, second))
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(is_same, first, second))
    return not isinstance(first, dict) and bool(first == second)


def place_of(node: ast.stmt | ast.expr, frame: Frame) -> str:
    if frame.path.suffix.lower() == ".ipynb":
        return frame.path.name
    return f"{frame.path.name}, line {node.lineno}"
