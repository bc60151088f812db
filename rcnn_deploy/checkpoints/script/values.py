"""The values of a script that is read, not run. `operations.is_plain` says which are data."""

from __future__ import annotations

import ast
from collections import ChainMap
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

# Only running the script would tell.
UNKNOWN: Any = object()


@dataclass(frozen=True)
class Imported:
    """A dotted name from outside the file, and the folder of the file that uses it."""

    parts: tuple[str, ...]
    folder: Path


@dataclass(eq=False)
class Namespace:
    """A module's, class's or instance's attributes, and the line that last set each."""

    attributes: dict[str, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    # The number of the run of statements that made it: a file's top level, a branch or a function's
    # body. Only an assignment in that same run is sure to happen.
    block: int = 0
    ancestors: tuple[Class, ...] = ()  # in Python's order of resolution

    @property
    def layers(self) -> tuple[Self | Class, ...]:
        """Where an attribute is sought, nearest first."""
        return (self, *self.ancestors)

    def holder(self, name: str) -> Namespace | None:
        return next((layer for layer in self.layers if name in layer.attributes), None)


@dataclass(eq=False)
class Class(Namespace):
    name: str = ""
    place: str = ""
    path: Path | None = None  # None where the source is not at hand
    # For a class without source: what it is taken to hold, or None if that is not known.
    presumed: dict[str, Any] | None = None
    instances: list[Instance] = field(default_factory=list)
    # If so, it may be called out of sight, with any arguments.
    is_passed_around: bool = False


@dataclass(eq=False)
class Instance(Namespace):
    kind: Class = field(default_factory=Class)


@dataclass(eq=False)
class Scope:
    """Where a statement stands."""

    path: Path
    names: ChainMap[str, Any]
    # Names that the file changes in place or from afar, and whose values are thus never known.
    volatile: set[str]
    # Set in a class body, whose own names are hidden from its methods.
    enclosing: ChainMap[str, Any] | None = None
    owner: Class | None = None  # in a class body or a method
    receiver: Instance | None = None

    def within(self, names: dict[str, Any]) -> Scope:
        return replace(self, names=self.names.new_child(names))

    def place(self, node: ast.stmt | ast.expr) -> str:
        if self.path.suffix.lower() == ".ipynb":
            return f"{self.path.name}, at `{ast.unparse(node).splitlines()[0][:60]}`"
        return f"{self.path.name}, line {node.lineno}"


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.AsyncFunctionDef
    scope: Scope
    defaults: dict[str, Any]


@dataclass(frozen=True)
class Doubt:
    """An assignment to an attribute that may or may not happen, or whose value is not known."""

    place: str
    target: Class | None = None  # None: any object
    name: str | None = None  # None: any attribute
    value: Any = UNKNOWN


def attribute_of(value: Any, name: str) -> Any:
    if isinstance(value, Imported):
        return replace(value, parts=(*value.parts, name)) if len(value.parts) < 16 else UNKNOWN
    if isinstance(value, Instance) and name == "__class__":
        return value.kind
    for layer in value.layers if isinstance(value, Namespace) else ():
        if name in layer.attributes:
            return layer.attributes[name]
        if isinstance(layer, Class) and layer.path is None:
            return (layer.presumed or {}).get(name, UNKNOWN)
    return UNKNOWN


def class_of(value: Any) -> Class | None:
    return value.kind if isinstance(value, Instance) else value if type(value) is Class else None
