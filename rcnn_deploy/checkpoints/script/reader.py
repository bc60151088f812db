"""Classes, instances and imports: the reading of a whole script."""

from __future__ import annotations

import ast
import os
from collections import ChainMap, deque
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from rcnn_deploy.checkpoints.script.expressions import attribute_of
from rcnn_deploy.checkpoints.script.statements import Walker
from rcnn_deploy.checkpoints.script.values import (
    UNKNOWN,
    Class,
    Frame,
    Function,
    Imported,
    Instance,
    Namespace,
    TooComplexError,
    place_of,
)
from rcnn_deploy.checkpoints.source import parse_python
from rcnn_deploy.core.errors import InputError

MAX_MODULES = 20
MAX_ANCESTORS = 50
_MUTATORS = ("append", "extend", "insert", "pop", "remove", "reverse", "sort", "update", "fill")


class Script(Walker):
    """A Python file, and whichever of the modules beside it that its classes draw on.

    `presumed` gives the attributes of well-known classes by name, for when their source is not
    at hand.
    """

    def __init__(self, path: Path, presumed: Mapping[str, dict[str, Any]]) -> None:
        super().__init__()
        self.path = path
        self.classes: list[Class] = []  # those that the file defines or instantiates
        self.names_read: set[str] = set()
        self._presumed = {name: Class(name=name, presumed=held) for name, held in presumed.items()}
        self._modules: dict[Path, Any] = {}
        self._found: dict[Imported, tuple[Path, int] | None] = {}
        self._shadows: dict[Class, type] = {}
        self._functions: deque[Function] = deque()
        self._globals: set[str] = set()
        self._load(path, parse_python(path))
        # Any function may be called, with any arguments, once the module is complete.
        while self._functions:
            function = self._functions.popleft()
            self.new_stretch()
            receiver = Instance(kind=function.owner, stretch=-1) if function.owner else None
            self._enter(function, receiver, None, {})

    def instantiate(self, kind: Class, arguments: Any, keywords: dict[str, Any]) -> Instance:
        instance = Instance(kind=kind, stretch=self.stretch)
        self._initialise(instance, list(kind.layers()), arguments, keywords)
        instance.is_built = True
        return instance

    def resolve(self, value: Any) -> Any:
        for _ in range(MAX_MODULES):
            if not isinstance(value, Imported):
                return UNKNOWN if id(value) in self.changed else value
            parts = value.parts
            if found := self._find(value):
                value, rest = self._module(found[0]), parts[found[1] :]
            elif known := [i for i, part in enumerate(parts) if part in self._presumed]:
                value, rest = self._presumed[parts[known[0]]], parts[known[0] + 1 :]
            else:
                break
            for name in rest:
                value = attribute_of(value, name)
        return UNKNOWN

    def declare(self, node: ast.stmt, frame: Frame) -> None:
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    parts = tuple(alias.name.split("."))[: None if alias.asname else 1]
                    frame.names[alias.asname or parts[0]] = Imported(parts, frame.path.parent)
            case ast.ImportFrom(module, aliases, level):
                folder = frame.path.parent.joinpath(*[".."] * min(level - 1, 8))
                source = Imported(tuple(module.split(".")) if module else (), folder)
                for alias in aliases:
                    if alias.name != "*":
                        frame.names[alias.asname or alias.name] = attribute_of(source, alias.name)
                    elif isinstance(everything := self.resolve(source), Namespace):
                        self.budget.spend(len(everything.attributes))
                        names = everything.attributes.items()
                        frame.names.update((k, v) for k, v in names if not k.startswith("_"))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                frame.names[node.name] = function = self._define_function(node, frame)
                if frame.path == self.path and node.name != "__init__":
                    self._functions.append(function)
            case ast.ClassDef():
                frame.names[node.name] = self._define_class(node, frame)

    def assign(self, target: ast.expr, value: Any, frame: Frame) -> None:
        # A name that some function declares global may change at any time.
        is_shared = isinstance(target, ast.Name) and target.id in self._globals
        super().assign(target, UNKNOWN if is_shared else value, frame)

    def call_for_effect(self, node: ast.Call, callee: Any, frame: Frame) -> Any:
        arguments = self.sequence(node.args, frame)
        keywords = {word.arg or "**": self.evaluate(word.value, frame) for word in node.keywords}
        if isinstance(callee, Imported) and "config" in callee.parts[-1].lower():
            callee = self.resolve(callee)
        if isinstance(callee, Class):
            callee.instances.append(instance := self.instantiate(callee, arguments, keywords))
            if frame.path == self.path and len(callee.instances) == 1:
                self.classes.append(callee)
            return instance
        match node.func, arguments:
            case ast.Name("setattr"), (owner, str(name), value):
                self.set_attribute(owner, name, value, place_of(node, frame))
            case ast.Name("setattr"), (_, _, _):
                self.set_any_attribute(node.args[0], frame)
            case ast.Attribute(ast.Call(ast.Name("super")), "__init__"), _ if frame.receiver:
                layers = list(frame.receiver.kind.layers())
                later = layers[layers.index(frame.owner) + 1 :] if frame.owner in layers else []
                self._initialise(frame.receiver, later, arguments, keywords)
            case ast.Attribute(base, "__init__"), (Instance() as instance, *rest):
                if isinstance(kind := self.data(base, frame), Class):
                    self._initialise(instance, list(kind.layers()), tuple(rest), keywords)
            case ast.Attribute(owner, method), _ if method in _MUTATORS:
                self.mutate(owner, frame)
        return UNKNOWN

    def _load(self, path: Path, tree: ast.Module) -> Namespace:
        for node in self.walk(tree):
            match node:
                case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()):
                    self.names_read.add(name)
                case ast.Global(names) | ast.Nonlocal(names):
                    self._globals.update(names)
        module = Namespace({"__name__": "__main__" if path == self.path else path.stem})
        self._modules[path.resolve()] = module
        stretch, self.stretch = self.stretch, 0
        self.run_body(tree.body, Frame(path, ChainMap(module.attributes)))
        self.stretch = stretch
        return module

    def _module(self, path: Path) -> Any:
        if path not in self._modules and len(self._modules) < MAX_MODULES:
            try:
                self._load(path, parse_python(path))
            except InputError:  # reported by the setting that needed it, if any does
                self._modules[path] = UNKNOWN
        return self._modules.get(path, UNKNOWN)

    def _find(self, name: Imported) -> tuple[Path, int] | None:
        """The module that the most leading parts of `name` spell, and how many those are."""
        if name not in self._found:
            self.budget.spend(20 * len(name.parts))
            self._found[name] = None
            # Matterport's samples put the checkout, two folders up, on sys.path.
            candidates = (
                (name.folder.joinpath(*[".."] * up, *name.parts[:count]), count)
                for count in range(len(name.parts), 0, -1)
                for up in range(3 if count > 1 else 1)
            )
            for stem, count in candidates:
                # Unlike pathlib, this doesn't raise on a name that is too long.
                if os.path.isfile(file := f"{stem}.py") and not self.path.samefile(file):  # noqa: PTH113
                    self._found[name] = Path(file).resolve(), count
                    break
        return self._found[name]

    def _define_function(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef, frame: Frame
    ) -> Function:
        spec = node.args
        pairs = [
            *zip(reversed(spec.posonlyargs + spec.args), reversed(spec.defaults), strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.evaluate(value, frame) for name, value in pairs if value}
        if frame.enclosing is None:
            return Function(node, frame, defaults)
        return Function(node, Frame(frame.path, frame.enclosing), defaults, frame.owner)

    def _define_class(self, node: ast.ClassDef, frame: Frame) -> Class:
        kind = Class(name=node.name, path=frame.path, stretch=self.stretch)
        bases = [base for expression in node.bases if (base := self._base(expression, frame))]
        kind.ancestors = self._ancestors(kind, bases)
        outside = frame.names if frame.enclosing is None else frame.enclosing
        body = Frame(frame.path, outside.new_child(kind.attributes), outside, kind)
        self.run(node.body, body)
        for part in self.walk(node):
            match part:
                case ast.Name(name, ast.Store()) | ast.FunctionDef(name) if name in kind.attributes:
                    kind.places[name] = place_of(part, frame)
        if frame.path == self.path:
            self.classes.append(kind)
        return kind

    def _base(self, node: ast.expr, frame: Frame) -> Class | None:
        value = self.evaluate(node, frame)
        if isinstance(value, Imported) and value.parts[-1] in ("object", "ABC"):
            return None
        base = self.resolve(value)
        return base if isinstance(base, Class) else Class(name=ast.unparse(node)[:80])

    def _ancestors(self, kind: Class, bases: list[Class]) -> tuple[Class, ...]:
        """Python orders them itself, given empty stand-ins with the same family tree."""
        self.budget.spend(100 * (1 + len(bases)))
        if sum(1 + len(base.ancestors) for base in bases) > MAX_ANCESTORS:
            raise TooComplexError
        for base in bases:
            self._shadows.setdefault(base, type("Shadow", (), {"kind": base}))
        try:
            shadow = type("Shadow", tuple(self._shadows[base] for base in bases), {"kind": kind})
        except TypeError:
            return (Class(name="bases that Python can't put in order"),)
        self._shadows[kind] = shadow
        return tuple(vars(ancestor)["kind"] for ancestor in shadow.__mro__[1:-1])

    def _initialise(
        self, instance: Instance, layers: list[Class], arguments: Any, keywords: dict[str, Any]
    ) -> None:
        found = (layer.attributes["__init__"] for layer in layers if "__init__" in layer.attributes)
        function, keywords = next(found, None), dict(keywords)
        if isinstance(function, Function):
            self._enter(function, instance, arguments, keywords)
        # Keywords that no parameter names: a dataclass's fields, or `**overrides`.
        instance.attributes |= {key: value for key, value in keywords.items() if key.isupper()}

    def _enter(
        self,
        function: Function,
        receiver: Instance | None,
        arguments: Any,
        keywords: dict[str, Any],
    ) -> None:
        """Read a function's body, taking from `keywords` those that it names."""
        spec = function.node.args
        positional = [parameter.arg for parameter in spec.posonlyargs + spec.args]
        named = positional + [parameter.arg for parameter in spec.kwonlyargs]
        self.budget.spend(len(named))
        rest = [parameter.arg for parameter in (spec.vararg, spec.kwarg) if parameter]
        local: dict[str, Any] = dict.fromkeys(named + rest, UNKNOWN)
        if isinstance(arguments, tuple) and "**" not in keywords:
            local |= function.defaults | dict(zip(positional[1:], arguments, strict=False))
        local |= {name: keywords.pop(name) for name in named if name in keywords}
        if receiver and positional:
            local[positional[0]] = receiver
        names = function.frame.names.new_child(local)
        frame = replace(function.frame, names=names, owner=function.owner, receiver=receiver)
        self.run_body(function.node.body, frame)
