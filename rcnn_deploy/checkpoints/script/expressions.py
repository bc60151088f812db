"""The value of an expression."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

from rcnn_deploy.checkpoints.script.operations import (
    DTYPES,
    FUNCTIONS,
    METHODS,
    OPERATORS,
    apply,
    items_of,
)
from rcnn_deploy.checkpoints.script.values import (
    UNKNOWN,
    Budget,
    Class,
    Frame,
    Imported,
    Instance,
    Namespace,
)


def attribute_of(value: Any, name: str) -> Any:
    if isinstance(value, Imported):
        return replace(value, parts=(*value.parts, name)) if len(value.parts) < 16 else UNKNOWN
    if isinstance(value, Instance) and name == "__class__":
        return value.kind
    for layer in value.layers() if isinstance(value, Namespace) else ():
        if name in layer.attributes:
            return layer.attributes[name]
        if isinstance(layer, Class) and layer.path is None:
            return (layer.presumed or {}).get(name, UNKNOWN)
    return UNKNOWN


class Evaluator(ABC):
    def __init__(self) -> None:
        self.budget = Budget()

    @abstractmethod
    def resolve(self, value: Any) -> Any:
        """What an `Imported` name stands for, and `UNKNOWN` for data changed in place."""

    @abstractmethod
    def call_for_effect(self, node: ast.Call, callee: Any, frame: Frame) -> Any:
        """A call that is not arithmetic: it may make an instance or change an object."""

    def evaluate(self, node: ast.expr, frame: Frame) -> Any:
        self.budget.spend(8 + len(frame.names.maps) // 2)
        value = self._evaluate(node, frame)
        return value if self.budget.admit(value) else UNKNOWN

    def data(self, node: ast.expr, frame: Frame) -> Any:
        """Like `evaluate`, but a name from another file is looked up."""
        return self.resolve(self.evaluate(node, frame))

    def truth(self, node: ast.expr, frame: Frame) -> Any:
        """True, False or `UNKNOWN`."""
        return apply(bool, self.data(node, frame))

    def _evaluate(self, node: ast.expr, frame: Frame) -> Any:
        match node:
            case ast.Constant(value) if value is None or isinstance(value, int | float | str):
                return value
            case ast.Name(name):
                if name in frame.names:
                    return frame.names[name]
                # Builtins, and classes pasted without their imports, count as imported.
                return Imported(("numpy" if name == "np" else name,), frame.path.parent)
            case ast.Attribute(owner, name):
                return attribute_of(self.evaluate(owner, frame), name)
            case ast.Tuple(items) | ast.List(items):
                return self.sequence(items, frame)
            case ast.Dict(keys, values):
                names = [self.data(key, frame) if key else UNKNOWN for key in keys]
                entries = [self.data(value, frame) for value in values]
                is_simple = all(isinstance(name, str | int) for name in names)
                return dict(zip(names, entries, strict=True)) if is_simple else UNKNOWN
            case ast.UnaryOp(op, operand):
                return self.operate(op, self.data(operand, frame))
            case ast.BinOp(left, op, right):
                return self.operate(op, self.data(left, frame), self.data(right, frame))
            case ast.Compare(left, [op], [right]):
                return self.operate(op, self.data(left, frame), self.data(right, frame))
            case ast.BoolOp(op, operands):
                for operand in operands:
                    result = self.data(operand, frame)
                    if (truth := apply(bool, result)) is UNKNOWN:
                        return UNKNOWN
                    if truth == isinstance(op, ast.Or):
                        break
                return result
            case ast.IfExp(test, body, otherwise):
                if (truth := self.truth(test, frame)) is not UNKNOWN:
                    return self.evaluate(body if truth else otherwise, frame)
                # Either side may make an instance.
                self.sequence([body, otherwise], frame)
            case ast.Subscript(owner, index):
                return self._subscript(self.data(owner, frame), index, frame)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                return self._comprehension(item, loop, frame)
            case ast.NamedExpr(ast.Name(name), expression):
                frame.names[name] = UNKNOWN
                return self.evaluate(expression, frame)
            case ast.Call():
                return self._call(node, frame)
        return UNKNOWN

    def operate(self, op: ast.AST, *operands: Any) -> Any:
        return apply(OPERATORS[type(op)], *operands) if type(op) in OPERATORS else UNKNOWN

    def sequence(self, nodes: list[ast.expr], frame: Frame) -> Any:
        items: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                items.append(self.data(node, frame))
            elif (more := apply(items_of, self.data(node.value, frame))) is UNKNOWN:
                return UNKNOWN
            else:
                self.budget.spend(len(more))
                items.extend(more)
        return tuple(items)

    def _subscript(self, owner: Any, index: ast.expr, frame: Frame) -> Any:
        if isinstance(index, ast.Slice):
            parts = (index.lower, index.upper, index.step)
            limits = [self.data(part, frame) if part else None for part in parts]
            return apply(lambda whole, *limits: whole[slice(*limits)], owner, *limits)
        key = self.data(index, frame)
        if isinstance(owner, dict) and isinstance(key, str | int):
            return owner.get(key, UNKNOWN)  # other entries may be unknown
        return apply(lambda whole, at: whole[at], owner, key)

    def _comprehension(self, item: ast.expr, loop: ast.comprehension, frame: Frame) -> Any:
        values = apply(items_of, self.data(loop.iter, frame))
        if values is UNKNOWN or not isinstance(loop.target, ast.Name):
            return UNKNOWN
        results = []
        for value in values:
            self.budget.spend(8)
            inner = replace(frame, names=frame.names.new_child({loop.target.id: value}))
            tests = [self.truth(test, inner) for test in loop.ifs]
            if UNKNOWN in tests:
                return UNKNOWN
            if all(tests):
                results.append(self.data(item, inner))
        return tuple(results)

    def _call(self, node: ast.Call, frame: Frame) -> Any:
        if isinstance(node.func, ast.Attribute) and node.func.attr in METHODS:
            function, operands = METHODS[node.func.attr], [node.func.value, *node.args]
        else:
            callee = self.evaluate(node.func, frame)
            name = ".".join(callee.parts) if isinstance(callee, Imported) else ""
            if name == "type" and len(node.args) == 1:
                return attribute_of(self.data(node.args[0], frame), "__class__")
            if name not in FUNCTIONS:
                return self.call_for_effect(node, callee, frame)
            function, operands = FUNCTIONS[name], node.args
        if any(keyword.arg is None for keyword in node.keywords):
            return UNKNOWN
        arguments = [self._argument(operand, frame) for operand in operands]
        keywords = {str(word.arg): self._argument(word.value, frame) for word in node.keywords}
        return apply(lambda given, named: function(*given, **named), tuple(arguments), keywords)

    def _argument(self, node: ast.expr, frame: Frame) -> Any:
        value = self.evaluate(node, frame)
        if isinstance(value, Imported) and value.parts[-1] in DTYPES:
            return value.parts[-1]
        return self.resolve(value)
