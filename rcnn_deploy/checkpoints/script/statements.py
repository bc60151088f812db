"""What statements do to names and attributes.

Where a condition is not known, both sides are read, and a name on which they differ is unknown.
"""

from __future__ import annotations

import ast
import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.script.expressions import Evaluator
from rcnn_deploy.checkpoints.script.operations import OPERATORS, apply, items_of
from rcnn_deploy.checkpoints.script.values import (
    UNKNOWN,
    Class,
    Doubt,
    Frame,
    Imported,
    Instance,
    Namespace,
    class_of,
)


class Walker(Evaluator):
    def __init__(self) -> None:
        self.doubts: list[Doubt] = []
        # Lists, dicts and arrays changed in place, by id: their other names are out of date too.
        self.changed: dict[int, Any] = {}
        # Statements share a stretch if one running means that the other does.
        self.stretch = 0
        self.stretches = itertools.count(1)

    @abstractmethod
    def declare(self, node: ast.stmt, frame: Frame) -> None:
        """Handle an import, a class or a function."""

    def run(self, body: Sequence[ast.stmt], frame: Frame) -> None:
        for node in body:
            self.spend(1)
            self._run(node, frame)

    def _run(self, node: ast.stmt, frame: Frame) -> None:
        match node:
            case ast.Assign(targets, expression):
                value = self.evaluate(expression, frame)
                for target in targets:
                    self.assign(target, value, frame)
            case ast.AnnAssign(target, _, ast.expr() as expression):
                self.assign(target, self.evaluate(expression, frame), frame)
            case ast.AugAssign(target, op, expression):
                before = self.data(target, frame)
                value = apply(OPERATORS.get(type(op)), before, self.data(expression, frame))
                self.mark_changed(before)
                self.assign(target, value, frame)
            case ast.Delete(targets):
                for target in targets:
                    self.assign(target, UNKNOWN, frame)
            case ast.Expr() | ast.Return():
                self.skim(node, frame)
                if isinstance(node, ast.Return):
                    self.stretch = -next(self.stretches)
            case ast.If(test, body, otherwise):
                if (truth := apply(bool, self.data(test, frame))) is UNKNOWN:
                    self._run_one_of([body, otherwise], frame)
                else:
                    self.run(body if truth else otherwise, frame)
            case ast.For() | ast.AsyncFor() | ast.While() | ast.Match():
                frame.names.update(self.unknown_names(node))
                self.skim(node, frame)
                parts = node.cases if isinstance(node, ast.Match) else [node]
                bodies = [part.body for part in parts]
                self._run_one_of([*bodies, getattr(node, "orelse", []), []], frame)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    frame.names.update(self.unknown_names(item))
                self.skim(node, frame)
                self.run(body, frame)
            case ast.Try() | ast.TryStar():
                self.run([*node.body, *node.orelse], frame)
                # A fallback import is another way to the same module.
                fallbacks = [
                    [line for line in each.body if type(line) not in (ast.Import, ast.ImportFrom)]
                    for each in node.handlers
                ]
                self._run_one_of([*fallbacks, []], frame)
                self.run(node.finalbody, frame)
            case _:
                self.declare(node, frame)

    def _run_one_of(self, bodies: list[list[ast.stmt]], frame: Frame) -> None:
        stretch, branches = self.stretch, [frame.within({}) for _ in bodies]
        for body, branch in zip(bodies, branches, strict=True):
            self.stretch = next(self.stretches)
            self.run(body, branch)
            # A negative stretch follows a `return`, so what comes next may not run either.
            stretch = self.stretch if self.stretch < 0 else stretch
        self.stretch = stretch
        for name in {name: None for branch in branches for name in branch.names.maps[0]}:
            self.spend(len(branches))
            first, *others = [each.names[name] for each in branches if name in each.names]
            # In a class body, a branch that doesn't set the name leaves the inherited value.
            is_partial = frame.enclosing is not None and len(others) + 1 < len(branches)
            if not is_partial and all(_is_same(first, other) for other in others):
                frame.names[name] = first
                continue
            frame.names[name] = UNKNOWN
            for option in map(self.resolve, (first, *others)):
                if isinstance(option, Class):
                    option.is_loose = True

    def bind(self, name: str, value: Any, frame: Frame, node: ast.stmt | ast.expr) -> None:
        if name in frame.volatile:
            self.mark_changed(self.resolve(value))
        frame.names[name] = UNKNOWN if name in frame.volatile else value
        if frame.owner and frame.enclosing is not None:
            frame.owner.places[name] = frame.place(node)

    def assign(self, target: ast.expr, value: Any, frame: Frame) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, value, frame, target)
            case ast.Attribute(owner, "__dict__" | "__class__"):
                self.set_attribute(owner, None, UNKNOWN, frame)
            case ast.Attribute(owner, name):
                self.set_attribute(owner, name, value, frame)
            case ast.Tuple(targets) | ast.List(targets):
                values = apply(items_of, self.resolve(value))
                if values is UNKNOWN or len(values) != len(targets):
                    values = (UNKNOWN,) * len(targets)
                for part, item in zip(targets, values, strict=True):
                    self.assign(part, item, frame)
            case ast.Starred(rest):
                self.assign(rest, UNKNOWN, frame)
            case ast.Subscript(owner):
                self.mutate(owner, frame)

    def mutate(self, node: ast.expr, frame: Frame) -> None:
        """The object that `node` names is changed in place."""
        self.mark_changed(self.data(node, frame))
        match node:
            case ast.Call(ast.Name("vars"), [owner]):
                self.set_attribute(owner, None, UNKNOWN, frame)
            case ast.Call(ast.Name("globals" | "locals" | "vars")):
                self.doubts.append(Doubt(frame.place(node)))
            case ast.Attribute() | ast.Subscript():
                self.assign(node, UNKNOWN, frame)

    def mark_changed(self, value: Any) -> None:
        if isinstance(value, tuple | dict | np.ndarray):
            self.changed[id(value)] = value

    def set_attribute(self, node: ast.expr, name: str | None, value: Any, frame: Frame) -> None:
        """Set an attribute of the object that `node` names; None is one of unknown name."""
        owner, value = self.resolve(self.evaluate(node, frame)), self.resolve(value)
        if isinstance(value, Class):
            value.is_loose = True
        # What a finished object is given at run time, such as an option's value, is an override.
        is_known = value is not UNKNOWN or (isinstance(owner, Instance) and not owner.is_built)
        if name and is_known and class_of(owner) and owner.stretch == self.stretch:
            owner.attributes[name], owner.places[name] = value, frame.place(node)
            return
        if name and type(owner) is Namespace:
            owner.attributes[name] = UNKNOWN
        self.doubts.append(Doubt(frame.place(node), class_of(owner), name, value))


def _is_same(first: Any, second: Any) -> bool:
    is_simple = type(first) is type(second) and isinstance(first, int | float | str | Imported)
    return first is second or (is_simple and first == second)
