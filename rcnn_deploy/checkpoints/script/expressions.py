"""The value of an expression."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from rcnn_deploy.checkpoints.script.operations import FUNCTIONS, METHODS, OPERATORS, apply, items_of
from rcnn_deploy.checkpoints.script.values import UNKNOWN, Class, Imported, Scope, attribute_of

MAX_STEPS = 2_000_000


class TooComplexError(Exception):
    """Reading the script has used up its steps."""


class Evaluator(ABC):
    _steps = 0

    @abstractmethod
    def resolve(self, value: Any) -> Any:
        """What an `Imported` name stands for, and `UNKNOWN` for data changed in place."""

    @abstractmethod
    def call(self, node: ast.Call, callee: Any, scope: Scope) -> Any:
        """A call that is not arithmetic: it may make an instance or change an object."""

    def spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise TooComplexError

    def walk(self, tree: ast.AST) -> Iterator[ast.AST]:
        for node in ast.walk(tree):
            self.spend(1)
            yield node

    def unknown_names(self, tree: ast.AST) -> dict[str, Any]:
        """Every name that `tree` binds."""
        names = {}
        for node in self.walk(tree):
            match node:
                case ast.Name(name, ast.Store()) | ast.arg(name) | ast.MatchAs(_, str(name)):
                    names[name] = UNKNOWN
        return names

    def data(self, node: ast.expr, scope: Scope) -> Any:
        """The value of an operand, an argument or an item."""
        return self.use(self.evaluate(node, scope))

    def use(self, value: Any) -> Any:
        """Resolve a value that goes where it is not followed."""
        if isinstance(value := self.resolve(value), Class):
            value.is_passed_around = True
        self.spend(len(value) if hasattr(value, "__len__") else 0)
        return value

    def evaluate(self, node: ast.expr, scope: Scope) -> Any:
        self.spend(4 + len(scope.names.maps) // 2)
        match node:
            case ast.Constant(value):
                return apply(lambda plain: plain, value)
            case ast.Name(name):
                # Builtins, and classes pasted without their imports, count as imported.
                outside = Imported(("numpy" if name == "np" else name,), scope.path.parent)
                return scope.names.get(name, outside)
            case ast.Attribute(owner, name):
                return attribute_of(self.evaluate(owner, scope), name)
            case ast.Tuple(items) | ast.List(items):
                return apply(lambda *plain: plain, *(self.data(item, scope) for item in items))
            case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
                pairs = zip(keys, values, strict=True)
                return {getattr(key, "value", None): self.data(v, scope) for key, v in pairs}
            case ast.UnaryOp(op, operand):
                return apply(OPERATORS.get(type(op)), self.data(operand, scope))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                operands = self.data(left, scope), self.data(right, scope)
                return apply(OPERATORS.get(type(op)), *operands)
            case ast.BoolOp(op, parts):
                *first, last = (self.data(part, scope) for part in parts)
                for value in first:
                    if (truth := apply(bool, value)) is not isinstance(op, ast.And):
                        return UNKNOWN if truth is UNKNOWN else value
                return last
            case ast.IfExp(test, body, otherwise):
                if (truth := apply(bool, self.data(test, scope))) is not UNKNOWN:
                    return self.evaluate(body if truth else otherwise, scope)
            case ast.Subscript(owner, ast.Slice(lower, upper, step)):
                limits = [part and self.data(part, scope) for part in (lower, upper, step)]
                return apply(lambda all_, *at: all_[slice(*at)], self.data(owner, scope), *limits)
            case ast.Subscript(owner, index):
                whole, key = self.data(owner, scope), self.data(index, scope)
                if isinstance(whole, dict) and isinstance(key, str | int):
                    return whole.get(key, UNKNOWN)
                return apply(lambda items, at: items[at], whole, key)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                if (result := self._comprehension(item, loop, scope)) is not UNKNOWN:
                    return result
            case ast.Call():
                return self._call(node, scope)
        self.scan(node, scope.within(self.unknown_names(node)))
        return UNKNOWN

    def scan(self, node: ast.AST, scope: Scope) -> None:
        """Read the expressions in something that isn't followed, since they may make a config."""
        for part in ast.iter_child_nodes(node):
            if isinstance(part, ast.expr):
                self.data(part, scope)
            elif not isinstance(part, ast.stmt):
                self.scan(part, scope)

    def _comprehension(self, item: ast.expr, loop: ast.comprehension, scope: Scope) -> Any:
        values = apply(items_of, self.data(loop.iter, scope))
        if values is UNKNOWN or not isinstance(loop.target, ast.Name):
            return UNKNOWN
        results = []
        for inner in (scope.within({loop.target.id: value}) for value in values):
            tests = [apply(bool, self.data(test, inner)) for test in loop.ifs]
            if False not in tests:
                results.append(self.data(item, inner) if UNKNOWN not in tests else UNKNOWN)
        return apply(lambda *plain: plain, *results)

    def _call(self, node: ast.Call, scope: Scope) -> Any:
        if isinstance(node.func, ast.Attribute) and node.func.attr in METHODS:
            function, operands = METHODS[node.func.attr], [node.func.value, *node.args]
        else:
            callee = self.evaluate(node.func, scope)
            name = ".".join(callee.parts) if isinstance(callee, Imported) else ""
            if name not in FUNCTIONS:
                return self.call(node, callee, scope)
            function, operands = FUNCTIONS[name], node.args
        if any(word.arg != "dtype" for word in node.keywords):
            return UNKNOWN
        operands = [*operands, *(word.value for word in node.keywords)]
        return apply(function, *(self.data(operand, scope) for operand in operands))
