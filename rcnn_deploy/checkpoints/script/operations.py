"""The operators and functions that configs use, on plain data and with bounded results."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.script.values import MAX_ITEMS, UNKNOWN, is_plain

Operation = Callable[..., Any]


def apply(operation: Operation, *arguments: Any, **keywords: Any) -> Any:
    """The result, or `UNKNOWN` if an argument is not plain data or Python would raise."""
    if not is_plain(arguments) or not is_plain(keywords):
        return UNKNOWN
    try:
        with np.errstate(all="raise"):
            result = operation(*arguments, **keywords)
    except (ArithmeticError, ValueError, TypeError, LookupError):
        return UNKNOWN
    if isinstance(result, np.ndarray | np.generic):
        if result.ndim > 1 or result.dtype.kind not in "biuf":
            return UNKNOWN
        return result if result.ndim else result.item()
    return result if is_plain(result) else UNKNOWN


def items_of(value: Any) -> tuple[Any, ...]:
    return (*(value.tolist() if isinstance(value, np.ndarray) else value),)


def _numeric(operation: Operation) -> Operation:
    """Keep strings and nested lists, which can be made to grow, away from `operation`."""

    def checked(*arguments: Any) -> Any:
        for argument in arguments:
            items = argument if isinstance(argument, tuple) else (argument,)
            if not isinstance(argument, np.ndarray) and not all(
                isinstance(item, int | float) for item in items
            ):
                raise TypeError
        return operation(*arguments)

    return checked


def _multiply(left: Any, right: Any) -> Any:
    for sequence, times in ((left, right), (right, left)):
        is_repeat = isinstance(sequence, tuple | str) and isinstance(times, int)
        if is_repeat and len(sequence) * times > MAX_ITEMS:
            raise OverflowError
    return left * right


def _power(base: Any, exponent: Any) -> Any:
    if np.any(np.abs(exponent) > 64):
        raise OverflowError
    return base**exponent


def _range(*limits: int) -> tuple[int, ...]:
    if len(numbers := range(*limits)) > MAX_ITEMS:
        raise OverflowError
    return tuple(numbers)


def _round(number: float, digits: int | None = None) -> float:
    if digits is not None and abs(digits) > 20:
        raise OverflowError
    return round(number, digits)


def _array(values: Any, dtype: str | None = None) -> np.ndarray:
    if dtype is not None and dtype not in DTYPES:
        raise TypeError
    # float32 is the network's precision anyway, and float64 keeps the digits as they were typed.
    kind = None if dtype is None else int if "int" in dtype else float
    return np.array(_numeric(np.asarray)(values), dtype=kind)


def _unary(function: Operation) -> Operation:
    # A ufunc would take one more argument as the array to write into.
    return _numeric(lambda value: function(value))


def _binary(function: Operation) -> Operation:
    return _numeric(lambda left, right: function(left, right))


DTYPES = ("float", "float32", "float64", "int", "int32", "int64")
OPERATORS: dict[type[ast.AST], Operation] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: _numeric(operator.mod),
    ast.Pow: _numeric(_power),
    ast.LShift: _numeric(lambda number, bits: number * _power(2, bits)),
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
}
FUNCTIONS: dict[str, Operation] = {
    "abs": abs,
    "bool": bool,
    "dict": lambda **entries: entries,
    "float": float,
    "int": int,
    "len": len,
    "list": items_of,
    "max": _numeric(max),
    "min": _numeric(min),
    "range": _range,
    "round": _round,
    "sorted": _unary(lambda values: tuple(sorted(items_of(values)))),
    "sum": _numeric(sum),
    "tuple": items_of,
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "log", "log2", "sqrt")},
    "math.pow": math.pow,
    "numpy.array": _array,
    "numpy.asarray": _array,
    "numpy.float32": lambda values: _array(values, "float"),
    "numpy.arange": lambda *limits: np.array(_range(*limits), dtype=int),
    "numpy.zeros": lambda count: np.zeros(len(_range(count))),
    "numpy.ones": lambda count: np.ones(len(_range(count))),
    "numpy.divide": _binary(np.divide),
    "numpy.multiply": _binary(np.multiply),
    **{
        f"numpy.{name}": _unary(getattr(np, name))
        for name in ("ceil", "floor", "log2", "mean", "round", "sqrt")
    },
}
METHODS: dict[str, Operation] = {
    "astype": _array,
    "copy": lambda value: value.copy() if isinstance(value, dict | np.ndarray) else items_of(value),
    "get": dict.get,
    "keys": lambda mapping: tuple(dict.keys(mapping)),
    "lower": str.lower,
    "tolist": items_of,
    "values": lambda mapping: tuple(dict.values(mapping)),
}
