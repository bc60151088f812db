"""What statements do to names and attributes.

Where a condition is not known, both sides are read, and a name on which they differ is unknown.
"""

from __future__ import annotations

import ast
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.script.expressions import Evaluator
from rcnn_deploy.checkpoints.script.operations import apply, items_of
from rcnn_deploy.checkpoints.script.values import (
    UNKNOWN,
    Class,
    Doubt,
    Frame,
    Instance,
    Namespace,
    is_same,
    place_of,
)


class Walker(Evaluator):
    def __init__(self) -> None:
        super().__init__()
        self.doubts: list[Doubt] = []
        # Lists and arrays changed in place, by id: their other names are out of date too.
        self.changed: dict[int, Any] = {}
        # Statements share a stretch if one running means that the other does.
        self.stretch = 0
        self._stretches = itertools.count(1)
        self._exits = 0

    @abstractmethod
    def declare(self, node: ast.stmt, frame: Frame) -> None:
        """Handle an import, a class or a function."""

    def new_stretch(self) -> None:
        self.stretch = next(self._stretches)

    def run(self, body: Sequence[ast.stmt], frame: Frame) -> None:
        for node in body:
            self.budget.spend()
            self._run(node, frame)

    def run_body(self, body: Sequence[ast.stmt], frame: Frame) -> None:
        """Run a function's body, whose `return` statements don't affect its caller."""
        stretch, exits = self.stretch, self._exits
        self.run(body, frame)
        self.stretch, self._exits = stretch, exits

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
                value = self.operate(op, before, self.data(expression, frame))
                self._mark_changed(before)
                self.assign(target, value if self.budget.admit(value) else UNKNOWN, frame)
            case ast.Expr(expression):
                self.evaluate(expression, frame)
            case ast.Delete(targets):
                for target in targets:
                    self.assign(target, UNKNOWN, frame)
            case ast.Return(result):
                if result:
                    self.evaluate(result, frame)
                self._exits += 1
                self.new_stretch()
            case ast.If(test, body, otherwise):
                if (truth := self.truth(test, frame)) is UNKNOWN:
                    self._run_one_of([body, otherwise], frame)
                else:
                    self.run(body if truth else otherwise, frame)
            case ast.For() | ast.AsyncFor() | ast.While():
                self._forget_names_set_in(node, frame)
                self._run_one_of([node.body, []], frame)
                self._run_one_of([node.orelse, []], frame)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    if item.optional_vars:
                        self.assign(item.optional_vars, UNKNOWN, frame)
                self.run(body, frame)
            case ast.Try() | ast.TryStar():
                self.run([*node.body, *node.orelse], frame)
                # A fallback import is another way to the same module.
                fallbacks = [
                    [line for line in handler.body if not _is_import(line)]
                    for handler in node.handlers
                ]
                self._run_one_of([*fallbacks, []], frame)
                self.run(node.finalbody, frame)
            case ast.Match(_, cases):
                self._run_one_of([*(case.body for case in cases), []], frame)
            case _:
                self.declare(node, frame)

    def _run_one_of(self, bodies: list[list[ast.stmt]], frame: Frame) -> None:
        stretch, exits = self.stretch, self._exits
        outcomes = [frame.names.new_child() for _ in bodies]
        for body, names in zip(bodies, outcomes, strict=True):
            self.new_stretch()
            self.run(body, replace(frame, names=names))
        self.stretch = stretch
        if self._exits != exits:
            self.new_stretch()
        for name in {name: None for names in outcomes for name in names.maps[0]}:
            self.budget.spend(len(outcomes))
            options = [names[name] for names in outcomes if name in names]
            # In a class body, a branch that doesn't set the name leaves the inherited value.
            is_partial = frame.enclosing is not None and len(options) < len(outcomes)
            agree = not is_partial and all(
                self.budget.admit(option) and is_same(option, options[0]) for option in options
            )
            frame.names[name] = options[0] if agree else UNKNOWN

    def _forget_names_set_in(self, loop: ast.stmt, frame: Frame) -> None:
        for node in self.walk(loop):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                frame.names[node.id] = UNKNOWN

    def walk(self, tree: ast.AST) -> Iterator[ast.AST]:
        for node in ast.walk(tree):
            self.budget.spend()
            yield node

    def assign(self, target: ast.expr, value: Any, frame: Frame) -> None:
        match target:
            case ast.Name(name):
                frame.names[name] = value
            case ast.Attribute(owner, name):
                self.set_attribute(self.data(owner, frame), name, value, place_of(target, frame))
            case ast.Tuple(targets) | ast.List(targets):
                values = value if isinstance(value, tuple) else apply(items_of, self.resolve(value))
                if not isinstance(values, tuple) or len(values) != len(targets):
                    values = (UNKNOWN,) * len(targets)
                for part, item in zip(targets, values, strict=True):
                    self.assign(part, item, frame)
            case ast.Subscript(owner) | ast.Starred(owner):
                self.mutate(owner, frame)

    def mutate(self, node: ast.expr, frame: Frame) -> None:
        """The object that `node` names is changed in place."""
        self._mark_changed(self.data(node, frame))
        match node:
            case ast.Attribute(owner, "__dict__") | ast.Call(ast.Name("vars"), [owner]):
                self.set_any_attribute(owner, frame)
            case ast.Name(name):
                if isinstance(frame.names.get(name), Namespace):
                    self.set_any_attribute(node, frame)
            case _:
                self.assign(node, UNKNOWN, frame)

    def _mark_changed(self, value: Any) -> None:
        if isinstance(value, tuple | dict | np.ndarray):
            self.changed[id(value)] = value

    def set_attribute(self, owner: Any, name: str, value: Any, place: str) -> None:
        value = self.resolve(value)
        is_sure = isinstance(owner, Namespace) and owner.stretch == self.stretch
        # What a finished object is given at run time, such as an option's value, is an override.
        is_override = value is UNKNOWN and not (isinstance(owner, Instance) and not owner.is_built)
        if is_sure and not is_override:
            owner.attributes[name], owner.places[name] = value, place
        elif type(owner) is Namespace:
            owner.attributes[name] = UNKNOWN
        else:
            self.doubts.append(Doubt(name, value, _class_of(owner), place))

    def set_any_attribute(self, owner: ast.expr, frame: Frame) -> None:
        """`setattr` or the like, with a name that is not known."""
        target = _class_of(self.data(owner, frame))
        name = owner.attr if isinstance(owner, ast.Attribute) else getattr(owner, "id", "")
        if target or "conf" in name.lower() or "cfg" in name.lower():
            self.doubts.append(Doubt(None, UNKNOWN, target, place_of(owner, frame)))


def _class_of(value: Any) -> Class | None:
    return value.kind if isinstance(value, Instance) else value if type(value) is Class else None


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)
