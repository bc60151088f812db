"""The operators and functions that configs use, on plain data and with bounded results."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from rcnn_deploy.checkpoints.script.values import UNKNOWN

MAX_ITEMS = 10_000

Operation = Callable[..., Any]


def is_plain(value: Any) -> bool:
    """None, a number or a short string, or a flat tuple (lists too) or NumPy array of them."""
    if isinstance(value, np.ndarray):
        return value.ndim == 1 and value.size <= MAX_ITEMS and value.dtype.kind in "biuf"
    items = value if isinstance(value, tuple) else (value,)
    return len(items) <= MAX_ITEMS and all(
        isinstance(item, float | None)
        or (isinstance(item, int) and abs(item) < 2**63)
        or (isinstance(item, str) and len(item) <= 200)
        for item in items
    )


def apply(operation: Operation | None, *arguments: Any) -> Any:
    """The result, or `UNKNOWN` if an argument is not plain data or Python would raise."""
    if operation is None or not all(map(is_plain, arguments)):
        return UNKNOWN
    try:
        with np.errstate(all="raise"):
            result = operation(*arguments)
    except (ArithmeticError, ValueError, TypeError, LookupError):
        return UNKNOWN
    if isinstance(result, np.ndarray | np.generic) and not result.ndim:
        result = result.item()
    elif isinstance(result, np.ndarray):
        result.flags.writeable = False  # NumPy takes a surplus argument as the array to write into.
    return result if is_plain(result) else UNKNOWN


def items_of(value: Any) -> tuple[Any, ...]:
    return (*(value.tolist() if isinstance(value, np.ndarray) else value),)


def _small(number: Any, limit: int = MAX_ITEMS) -> Any:
    if np.any(np.abs(number) > limit):
        raise OverflowError
    return number


def _multiply(left: Any, right: Any) -> Any:
    for sequence, times in ((left, right), (right, left)):
        if isinstance(sequence, tuple | str) and isinstance(times, int):
            _small(len(sequence) * times)
    return left * right


def _range(*limits: int) -> tuple[int, ...]:
    _small(len(range(*limits)))
    return tuple(range(*limits))


def _array(values: Any, dtype: str | None = None) -> np.ndarray:
    # float32 is the network's precision anyway, and float64 keeps the digits as they were typed.
    return np.array(values, None if dtype is None else DTYPES[dtype])


DTYPES = {f"{kind.__name__}{bits}": kind for kind in (int, float) for bits in ("", 32, 64)}
OPERATORS: dict[type[ast.AST], Operation] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: _multiply,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: lambda left, right: UNKNOWN if isinstance(left, str) else left % right,
    ast.Pow: lambda base, exponent: base ** _small(exponent, 64),
    ast.LShift: lambda number, bits: number << _small(bits, 64),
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
_MATH = ("ceil", "floor", "log2", "sqrt")
FUNCTIONS: dict[str, Operation] = {
    **{function.__name__: function for function in (abs, bool, float, int, len, max, min, sum)},
    **{f"math.{name}": getattr(math, name) for name in (*_MATH, "log", "pow")},
    **{f"numpy.{name}": getattr(np, name) for name in (*_MATH, "mean", "divide", "multiply")},
    "list": items_of,
    "tuple": items_of,
    "sorted": lambda values: tuple(sorted(items_of(values))),
    "range": _range,
    "round": lambda number, digits=None: round(number, digits and _small(digits, 20)),
    "numpy.round": np.rint,
    "numpy.array": _array,
    "numpy.asarray": _array,
    "numpy.float32": lambda values: _array(values, "float"),
    "numpy.arange": lambda *limits: np.array(_range(*limits), int),
    "numpy.zeros": lambda count: np.zeros(len(_range(count))),
    "numpy.ones": lambda count: np.ones(len(_range(count))),
}
METHODS: dict[str, Operation] = {
    "astype": _array,
    "copy": lambda values: values.copy() if isinstance(values, np.ndarray) else items_of(values),
    "tolist": items_of,
}
