"""The variables that a Python config would set, worked out from its syntax tree. Nothing runs.

A value that would take running the file is `UNKNOWN`, and so is the content of any dict or list
that such code is given, since it may change that. Tuples are read as lists.
"""

from __future__ import annotations

import ast
from typing import Any

from rcnn_deploy.checkpoints.mmdetection.trees import (
    MAX_STEPS,
    NeedsRunningError,
    Section,
    Tree,
    Trees,
)
from rcnn_deploy.checkpoints.script.operations import FUNCTIONS, OPERATORS, apply
from rcnn_deploy.checkpoints.script.values import UNKNOWN


class Evaluator(Trees):
    """Reads one config and its bases, which share a limit on the work that they take."""

    def __init__(self) -> None:
        self._names: Tree = {}

    def variables(self, statements: list[ast.stmt], base: Tree) -> Tree:
        """What a file's statements set, merged over its `base`, which they may change too."""
        base = self.copied(base, Section)
        self._names = {"_base_": base}
        self._run(statements)
        del self._names["_base_"]
        return self.merged(base, self._names)

    def _run(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self._spend(1)
            match statement:
                case ast.Assign(targets, value):
                    result = self._value(value)
                    for target in targets:
                        self._assign(target, result)
                case ast.AnnAssign(target, _, ast.expr() as value):
                    self._assign(target, self._value(value))
                case ast.AugAssign(target, operator, value):
                    old = self._value(target)
                    new = self._operate(operator, old, self._value(value))
                    if isinstance(old, list) and isinstance(new, list):  # It changes in place.
                        old[:], new = new, old
                    self._assign(target, new)
                case ast.Delete(targets) if not any(map(_is_base, targets)):
                    for target in targets:
                        owner, key = self._place(target)
                        self._call_method(owner, "pop", [key], {})
                case ast.Expr(value):
                    self._value(value)
                case ast.For(target, items, body, []):
                    for item in list(self._known(items, list)):
                        self._assign(target, item)
                        self._run(body)
                case ast.If(test, body, otherwise):
                    self._run(body if self._known(test, object) else otherwise)
                case ast.Import() | ast.ImportFrom(level=0) | ast.Pass():
                    pass  # What they bring is unknown, as any name is that the file does not set.
                case _:
                    raise _needs_running(statement)

    def _known(self, node: ast.expr, kind: type) -> Any:
        value = self._value(node)
        if value is UNKNOWN or not isinstance(value, kind):
            raise _needs_running(node)
        return value

    def _place(self, target: ast.expr) -> tuple[Any, Any]:
        """The dict or list that holds `target`, and its key there."""
        match target:
            case ast.Name(name):
                return self._names, name
            case ast.Attribute(owner, name):
                return self._value(owner), name
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                whole = self._value(owner)
                limits = [part and self._value(part) for part in (lower, upper, step)]
                return whole, UNKNOWN if UNKNOWN in limits else slice(*limits)
            case ast.Subscript(owner, index):
                return self._value(owner), self._value(index)
        raise _needs_running(target)

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            fits = isinstance(value, list) and len(value) == len(target.elts)
            items = value if fits else [self._forget(value)] * len(target.elts)
            for each, item in zip(target.elts, items, strict=True):
                self._assign(each, item)
        elif not _is_base(target):  # That names the bases, which have been read already.
            owner, key = self._place(target)
            self._call_method(owner, "__setitem__", [key, value], {})

    def _value(self, node: ast.expr) -> Any:
        self._spend(1)
        match node:
            case ast.Constant(value):
                return UNKNOWN if isinstance(value, int) and value >= 2**63 else value
            case ast.Set([ast.Set([ast.Attribute() as inner])]):  # {{_base_.name}}
                return self.copied(self._value(inner))
            case ast.Name() | ast.Attribute() | ast.Subscript():
                owner, key = self._place(node)
                return self._call_method(owner, "__getitem__", [key], {})
            case ast.List(items) | ast.Tuple(items):
                return self._items(items)
            case ast.Dict(keys, values):
                return self._entries([key and self._value(key) for key in keys], values)
            case ast.UnaryOp(operator, operand):
                return apply(OPERATORS.get(type(operator)), _flat(self._value(operand)))
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                return self._operate(operator, self._value(left), self._value(right))
            case ast.IfExp(test, body, otherwise):
                if (truth := self._value(test)) is not UNKNOWN:
                    return self._value(body if truth else otherwise)
            case ast.ListComp(item, [ast.comprehension(target, items, [])]):
                if isinstance(values := self._value(items), list):
                    return self._comprehension(item, target, values)
            case ast.Call():
                return self._call(node)
        self._forget_mentioned(node)
        return UNKNOWN

    def _forget_mentioned(self, node: ast.AST) -> None:
        """For an expression that is not followed."""
        self._spend(1)
        match node:
            case ast.NamedExpr():
                raise _needs_running(node)
            case ast.FormattedValue(value):  # Formatting changes nothing.
                self._value(value)
            case ast.Name() | ast.Attribute():
                self._forget(self._value(node))
            case _:
                for part in ast.iter_child_nodes(node):
                    is_method = isinstance(part, ast.Attribute) and isinstance(node, ast.Call)
                    self._forget_mentioned(getattr(part, "value", part) if is_method else part)

    def _items(self, nodes: list[ast.expr]) -> Any:
        runs = [
            self._value(node.value) if isinstance(node, ast.Starred) else [self._value(node)]
            for node in nodes
        ]
        if not all(isinstance(run, list) for run in runs):
            return self._forget(runs)
        self._spend(sum(map(len, runs)))
        return [item for run in runs for item in run]

    def _entries(self, keys: list[Any], nodes: list[ast.expr]) -> Any:
        """keys: None stands for `**`."""
        values, entries = [self._value(node) for node in nodes], {}
        for key, value in zip(keys, values, strict=True):
            if key is None and isinstance(value, dict):
                self._spend(len(value))
                entries.update(value)
            elif isinstance(key, str):
                entries[key] = value
            else:
                return self._forget(values)
        return entries

    def _comprehension(self, item: ast.expr, target: ast.expr, values: list[Any]) -> list[Any]:
        self._spend(len(self._names))
        outer, self._names, results = self._names, dict(self._names), []
        for value in list(values):
            self._assign(target, value)
            results.append(self._value(item))
        self._names = outer
        return results

    def _operate(self, operator: ast.AST, left: Any, right: Any) -> Any:
        match operator, left, right:
            case ast.Add(), list(), list():
                self._spend(len(left) + len(right))
                return left + right
            case ast.Mult(), list(), int() if 0 <= right <= MAX_STEPS:
                self._spend(len(left) * right)
                return left * right
        return self._computed(OPERATORS.get(type(operator)), [left, right])

    def _computed(self, function: Any, arguments: list[Any]) -> Any:
        self._spend(sum(len(each) for each in arguments if isinstance(each, list)))
        result = apply(function, *map(_flat, arguments))
        if isinstance(result, tuple):
            self._spend(len(result))
            return list(result)
        if result is UNKNOWN:  # The true result may share their parts.
            return self._forget(*arguments)
        return result

    def _call(self, node: ast.Call) -> Any:
        match node.func:
            case ast.Attribute(ast.Name("copy"), name) | ast.Name(name):
                owner, is_method = None, name in self._names
            case ast.Attribute(holder, name):
                owner, is_method = self._value(holder), True
            case _:
                raise _needs_running(node)
        arguments = self._items(node.args)
        words = self._entries([w.arg for w in node.keywords], [w.value for w in node.keywords])
        if arguments is UNKNOWN or words is UNKNOWN:
            return self._forget(owner, arguments, words)
        if is_method:
            return self._call_method(owner, name, arguments, words)
        match name, arguments:
            case "dict", []:
                return words
            case "dict", [dict() as first]:
                self._spend(len(first))
                return {**first, **words}
            case "deepcopy", [value]:
                return self.copied(value, Section if isinstance(value, Section) else dict)
            case (("list" | "tuple"), [list() as items]):
                self._spend(len(items))
                return list(items)
            case "len", [list() | dict() as items]:
                return len(items)
            case "print", _:
                return None
        return self._computed(None if words else FUNCTIONS.get(name), [*arguments, *words.values()])

    def _call_method(self, owner: Any, name: str, arguments: list[Any], words: Tree) -> Any:
        match owner, name, arguments:
            case _, "__setitem__", _ if owner is UNKNOWN:
                return None  # It is part of a base that we keep no record of, such as a schedule.
            case dict(), "update", [] | [dict()]:
                for changes in (*arguments, words):
                    self._update(owner, changes)
                return None
            case dict(), "__getitem__" | "get" | "pop", [str(key), *_] if key not in owner:
                return UNKNOWN  # It may be such a part too.
            case Section(), "__setitem__", [str(key), value]:
                arguments = [key, self.copied(value, Section)]
            case dict(), "__getitem__" | "get" | "pop" | "__setitem__", [str(), *_]:
                pass
            case list(), "__getitem__" | "__setitem__", [int(), *_]:
                pass
            case (
                (list(), "__getitem__", [slice()])
                | (list(), "__setitem__", [slice(), list()])
                | (list(), "extend", [list()])
                | (list(), "pop" | "insert" | "append", _)
            ):
                self._spend(sum(len(each) for each in (owner, *arguments) if type(each) is list))
            case dict() | list(), "copy", []:
                self._spend(len(owner))
            case _:
                return self._forget(owner, arguments, words)
        try:
            return getattr(owner, name)(*arguments)
        except (LookupError, TypeError, ValueError, OverflowError):
            return self._forget(owner, arguments)

    def _update(self, owner: Tree, changes: Tree) -> None:
        self._spend(len(changes))
        for key, value in list(changes.items()):
            if isinstance(owner.get(key), Section) and isinstance(value, dict):
                self._update(owner[key], value)
            else:
                owner[key] = value


def _is_base(target: ast.expr) -> bool:
    return isinstance(target, ast.Name) and target.id == "_base_"


def _flat(value: Any) -> Any:
    """As `operations` takes a list."""
    return tuple(value) if isinstance(value, list) else value


def _needs_running(node: ast.stmt | ast.expr) -> NeedsRunningError:
    if isinstance(node, ast.With):
        return NeedsRunningError(f"has `with` at line {node.lineno}, as read_base() configs do")
    return NeedsRunningError(f"has code at line {node.lineno} that would have to be run")
