"""What statements do to names and attributes.

Where a condition is not known, both sides are read, and a name that either changes is unknown.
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
    Doubt,
    Imported,
    Namespace,
    Scope,
    class_of,
)

_COMPARABLE = (int, float, str, Imported)


class Walker(Evaluator):
    def __init__(self) -> None:
        self.doubts: list[Doubt] = []
        # Lists, dicts and arrays changed in place, by id: their other names are out of date too.
        self.changed: dict[int, Any] = {}
        # Numbers the basic blocks: if one statement of a block runs, so do the others.
        self.block = 0
        self.blocks = itertools.count(1)

    @abstractmethod
    def declare(self, node: ast.stmt, scope: Scope) -> None:
        """Handle an import, a class or a function."""

    def run(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        for node in body:
            self.spend(1)
            self._run(node, scope)

    def _run(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Assign(targets, expression):
                value = self.evaluate(expression, scope)
                for target in targets:
                    self.assign(target, value, scope)
            case ast.AnnAssign(target, _, ast.expr() as expression):
                self.assign(target, self.evaluate(expression, scope), scope)
            case ast.AugAssign(target, op, expression):
                before = self.data(target, scope)
                value = apply(OPERATORS.get(type(op)), before, self.data(expression, scope))
                self.mark_changed(before)
                self.assign(target, value, scope)
            case ast.Delete(targets):
                for target in targets:
                    self.assign(target, UNKNOWN, scope)
            case ast.Expr() | ast.Return():
                self.scan(node, scope)
                if isinstance(node, ast.Return):
                    self.block = -next(self.blocks)
            case ast.If(test, body, otherwise):
                if (truth := apply(bool, self.data(test, scope))) is UNKNOWN:
                    self._run_one_of([body, otherwise], scope)
                else:
                    self.run(body if truth else otherwise, scope)
            case ast.For() | ast.AsyncFor() | ast.While() | ast.Match():
                scope.names.update(self.unknown_names(node))
                self.scan(node, scope)
                parts = node.cases if isinstance(node, ast.Match) else [node]
                bodies = [part.body for part in parts]
                self._run_one_of([*bodies, getattr(node, "orelse", [])], scope)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                for item in items:
                    scope.names.update(self.unknown_names(item))
                self.scan(node, scope)
                self.run(body, scope)
            case ast.Try() | ast.TryStar():
                self.run([*node.body, *node.orelse], scope)
                # A fallback import is another way to the same module.
                fallbacks = [
                    [line for line in each.body if type(line) not in (ast.Import, ast.ImportFrom)]
                    for each in node.handlers
                ]
                self._run_one_of(fallbacks, scope)
                self.run(node.finalbody, scope)
            case _:
                self.declare(node, scope)

    def _run_one_of(self, bodies: list[list[ast.stmt]], scope: Scope) -> None:
        block, branches = self.block, [scope.within({}) for _ in bodies]
        for body, branch in zip(bodies, branches, strict=True):
            self.block = next(self.blocks)
            self.run(body, branch)
            # A `return` makes the number negative: what follows the branch may not run either.
            block = self.block if self.block < 0 else block
        self.block = block
        for branch in branches:
            for name, value in branch.names.maps[0].items():
                # In a class body, a branch that doesn't run leaves the inherited value.
                before = scope.names.get(name, value if scope.enclosing is None else UNKNOWN)
                is_simple = type(before) is type(value) and type(value) in _COMPARABLE
                if before is not value and not (is_simple and before == value):
                    self.use(before)
                    self.use(value)
                    value = UNKNOWN
                scope.names[name] = value

    def bind(self, name: str, value: Any, scope: Scope, node: ast.stmt | ast.expr) -> None:
        if name in scope.volatile:
            self.mark_changed(self.resolve(value))
        scope.names[name] = UNKNOWN if name in scope.volatile else value
        if scope.owner and scope.enclosing is not None:
            scope.owner.places[name] = scope.place(node)

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, value, scope, target)
            case ast.Attribute(owner, "__dict__" | "__class__"):
                self.set_attribute(owner, None, UNKNOWN, scope)
            case ast.Attribute(owner, name):
                self.set_attribute(owner, name, value, scope)
            case ast.Tuple(targets) | ast.List(targets):
                values = apply(items_of, self.resolve(value))
                if values is UNKNOWN or len(values) != len(targets):
                    values = (UNKNOWN,) * len(targets)
                for part, item in zip(targets, values, strict=True):
                    self.assign(part, item, scope)
            case ast.Starred(rest):
                self.assign(rest, UNKNOWN, scope)
            case ast.Subscript(owner):
                self.mutate(owner, scope)

    def mutate(self, node: ast.expr, scope: Scope) -> None:
        """The object that `node` names is changed in place."""
        self.mark_changed(self.data(node, scope))
        match node:
            case ast.Call(ast.Name("vars"), [owner]):
                self.set_attribute(owner, None, UNKNOWN, scope)
            case ast.Call(ast.Name("globals" | "locals" | "vars")):
                self.doubts.append(Doubt(scope.place(node)))
            case ast.Attribute() | ast.Subscript():
                self.assign(node, UNKNOWN, scope)

    def mark_changed(self, value: Any) -> None:
        if isinstance(value, tuple | dict | np.ndarray):
            self.changed[id(value)] = value

    def set_attribute(self, node: ast.expr, name: str | None, value: Any, scope: Scope) -> None:
        """Set an attribute of the object that `node` names; None is one of unknown name."""
        owner, value = self.resolve(self.evaluate(node, scope)), self.use(value)
        # What a finished object is given at run time, such as an option's value, is an override.
        is_known = value is not UNKNOWN or owner is scope.receiver
        if name and is_known and class_of(owner) and owner.block == self.block:
            owner.attributes[name], owner.places[name] = value, scope.place(node)
            return
        if name and type(owner) is Namespace:
            owner.attributes[name] = UNKNOWN
        self.doubts.append(Doubt(scope.place(node), class_of(owner), name, value))
