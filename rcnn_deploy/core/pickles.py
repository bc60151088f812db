"""A pickle as inert data. What it would import or call is written down instead.

Python's own unpickler can be told what not to import, but a few bytes still make it allocate
gigabytes or hash without end. So this follows the opcodes itself.
"""

from __future__ import annotations

import pickletools
from dataclasses import dataclass, field
from typing import Any

# A ResNet-152 with its optimiser's state takes about 100,000.
MAX_OPCODES = 3_000_000
_LITERALS = ("INT", "INT1", "INT2", "LONG", "LONG1", "LONG4", "FLOAT")
_LITERALS_OF_BYTES = ("STRING", "UNICODE", "UNICODE8", "BYTES", "BYTES8", "BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
# These are as inert here as any other name, but no checkpoint has a reason to hold them.
_RUNS_CODE = (
    *("os.", "posix.", "nt.", "subprocess.", "pty.", "runpy.", "socket.", "shutil.", "importlib."),
    *(f"{m}.{f}" for m in ("builtins", "__builtin__") for f in ("eval", "exec", "__import__")),
)


class UnreadableError(Exception):
    """Its message ends a sentence that begins with the file's name."""


@dataclass(eq=False, repr=False, slots=True)
class Name:
    """A class or function that was never imported."""

    name: str


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """An object that was never made."""

    name: str
    args: Any
    state: Any = None
    items: dict[str, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False, slots=True)
class Reference:
    """Data kept outside the pickle."""

    id: Any


class Reader:
    """Reads one file's pickles. A dict keeps only its text keys, and a set becomes a list."""

    def __init__(self) -> None:
        self.references: list[Reference] = []
        self._opcodes_left = MAX_OPCODES

    def read(self, stream: Any) -> Any:
        """Return the pickle at `stream`, whose `read` must not allocate more than it holds."""
        self._stack: list[Any] = []
        self._below: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        for opcode, argument, _ in pickletools.genops(stream):
            self._spend(1)
            self._follow(opcode.name, argument)
        return self._stack.pop()

    def _spend(self, opcodes: int) -> None:
        self._opcodes_left -= opcodes
        if self._opcodes_left < 0:
            raise UnreadableError(
                f"is over the limit of {MAX_OPCODES:,} pickled items. Save the state dict alone."
            )

    def _follow(self, opcode: str, argument: Any) -> None:
        if opcode.endswith(_LITERALS + _LITERALS_OF_BYTES):
            self._stack.append(argument)
        elif opcode.endswith("PUT") or opcode == "MEMOIZE":
            index = len(self._memo) if argument is None else argument
            if not 0 <= index < MAX_OPCODES:
                raise ValueError("memo index")
            self._memo[index] = self._stack[-1]
        elif opcode == "MARK":
            self._below.append(self._stack)
            self._stack = []
        elif opcode in ("APPEND", "APPENDS", "ADDITEMS"):
            values = self._take(1 if opcode == "APPEND" else None)
            if isinstance(self._stack[-1], list):
                self._stack[-1] += values
        elif opcode in ("SETITEM", "SETITEMS"):
            values = self._take(2 if opcode == "SETITEM" else None)
            target = self._stack[-1]
            (target.items if isinstance(target, Call) else target).update(_entries(values))
        elif opcode == "BUILD":
            state = self._stack.pop()
            if isinstance(self._stack[-1], Call):
                self._stack[-1].state = state
        elif opcode in ("POP", "POP_MARK"):
            self._take(1 if opcode == "POP" and self._stack else None)
        elif opcode not in ("PROTO", "FRAME", "STOP", "READONLY_BUFFER"):
            value = self._make(opcode, argument)
            self._stack.append(value)

    def _make(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "GET" | "BINGET" | "LONG_BINGET":
                return self._memo[argument]
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(int(opcode[-1])))
            case "TUPLE":
                return tuple(self._take())
            case "LIST" | "FROZENSET":
                return self._take()
            case "DICT":
                return _entries(self._take())
            case "GLOBAL":
                return _name(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return _name(*self._take(2))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                return self._call(*self._take(3 if opcode == "NEWOBJ_EX" else 2)[:2])
            case "BINPERSID":
                identity = self._stack.pop()
                if identity[0] == "module":  # The legacy format keeps a class with its source.
                    return identity[1]
                self.references.append(Reference(identity))
                return self.references[-1]
        return _CONSTANTS[opcode]

    def _call(self, function: Name | Call, args: Any) -> Any:
        if function.name != "collections.OrderedDict":
            return Call(function.name, args)
        pairs = args[0] if args else ()  # Python 2 passed the items as an argument.
        self._spend(len(pairs))
        return _entries([part for key, value in pairs for part in (key, value)])

    def _take(self, count: int | None = None) -> list[Any]:
        """Remove the top `count` values, or all since the last mark."""
        if count is None:
            values, self._stack = self._stack, self._below.pop()
            return values
        return [self._stack.pop() for _ in range(count)][::-1]


def _entries(values: list[Any]) -> dict[str, Any]:
    pairs = zip(values[::2], values[1::2], strict=True)
    return {key: value for key, value in pairs if isinstance(key, str)}


def _name(module: str, attribute: str) -> Name:
    name = module[:100] + "." + attribute[:100]
    if not name.isprintable():
        raise ValueError("name")
    if name.startswith(_RUNS_CODE):
        raise UnreadableError(
            f"names {name}, so it would run a program if Python loaded it. Nothing was run. "
            "Get the weights from a source that you trust."
        )
    return Name(name)
