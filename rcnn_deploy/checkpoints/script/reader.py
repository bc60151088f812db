"""Classes, calls and imports: the reading of a whole script.

Constructors are followed. Any other function is read once, as if called with any arguments.
"""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections import ChainMap, deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rcnn_deploy.checkpoints.parsing import parse_python
from rcnn_deploy.checkpoints.script.expressions import TooComplexError
from rcnn_deploy.checkpoints.script.modules import find_module
from rcnn_deploy.checkpoints.script.operations import DTYPES
from rcnn_deploy.checkpoints.script.statements import Walker
from rcnn_deploy.checkpoints.script.values import (
    UNKNOWN,
    Class,
    Doubt,
    Function,
    Imported,
    Instance,
    Namespace,
    Scope,
    attribute_of,
    class_of,
)
from rcnn_deploy.core.errors import InputError

MAX_MODULES = 50
MAX_ANCESTORS = 50
_MUTATORS = re.compile(r"append|extend|insert|pop|remove|reverse|sort|update|setdefault|fill|clear")
_STANDARD = {*dir(builtins), *sys.stdlib_module_names}


class Script(Walker):
    """A Python file, and the modules beside it that it imports.

    `library` matches the dotted names of a library that is trusted when its source is not at
    hand: it changes nothing that it is given, and its classes hold what `presumed` says.
    `advice` ends the error for a file that isn't Python.
    """

    def __init__(
        self, path: Path, library: str, presumed: Mapping[str, dict[str, Any]], advice: str
    ) -> None:
        super().__init__()
        self.path, self._library, self._advice = path, re.compile(library), advice
        self.classes: list[Class] = []  # those that the file defines or instantiates
        self.names_read: set[str] = set()
        self._presumed = {name: Class(name=name, presumed=held) for name, held in presumed.items()}
        self._modules: dict[Path, Any] = {}
        self._found: dict[Imported, tuple[Path, int] | None] = {}
        self._stand_ins: dict[Class, type] = {}
        self._functions: deque[Function] = deque()
        self._load(path)
        while self._functions:
            function = self._functions.popleft()
            self.block = next(self.blocks)
            owner, node = function.scope.owner, function.node
            receiver = None
            if owner and "staticmethod" not in map(ast.unparse, node.decorator_list):
                # It stands for any instance, so nothing is known of it. What a constructor does to
                # its own instance is seen where it is called.
                receiver = Instance(kind=Class() if node.name == "__init__" else owner)
            self._enter(function, receiver, None, {})

    def instantiate(self, kind: Class, arguments: Any, keywords: dict[str, Any]) -> Instance:
        """`arguments` is a list, or None if they are not known."""
        instance = Instance(kind=kind, ancestors=kind.layers, block=self.block)
        self._initialise(instance, kind.layers, arguments, keywords)
        return instance

    def resolve(self, value: Any) -> Any:
        for _ in range(MAX_MODULES):
            if not isinstance(value, Imported):
                return UNKNOWN if id(value) in self.changed else value
            parts = value.parts
            known = [i for i, part in enumerate(parts) if part in self._presumed]
            if found := self._find(value):
                value, rest = self._module(found[0]), parts[found[1] :]
            elif known and self._library.search(".".join(parts[: known[0] + 1])):
                value, rest = self._presumed[parts[known[0]]], parts[known[0] + 1 :]
            else:
                name = ".".join(parts).removeprefix("numpy.")
                return name if name in DTYPES else UNKNOWN
            for name in rest:
                value = attribute_of(value, name)
        return UNKNOWN

    def declare(self, node: ast.stmt, scope: Scope) -> None:
        match node:
            case ast.Import(aliases):
                for alias in aliases:
                    module = Imported(tuple(alias.name.split(".")), scope.path.parent)
                    self.resolve(module)  # Importing it may be all it takes to change a class.
                    module = module if alias.asname else replace(module, parts=module.parts[:1])
                    scope.names[alias.asname or module.parts[0]] = module
            case ast.ImportFrom(name, aliases, level):
                folder = scope.path.parent.joinpath(*[".."] * min(level - 1, 8)).resolve()
                module = Imported(tuple((name or folder.name).split(".")), folder)
                for alias in aliases:
                    value = module if alias.name == "*" else attribute_of(module, alias.name)
                    found = self.resolve(value)
                    names = {alias.asname or alias.name: value}
                    if alias.name == "*" and isinstance(found, Namespace):
                        names = {k: v for k, v in found.attributes.items() if k[0] != "_"}
                    self.spend(len(names))
                    for key, item in names.items():
                        self.bind(key, item, scope, node)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self.bind(node.name, self._define_function(node, scope), scope, node)
            case ast.ClassDef():
                scope.names[node.name] = self._define_class(node, scope)

    def call(self, node: ast.Call, callee: Any, scope: Scope) -> Any:
        layers = scope.receiver.kind.layers if scope.receiver else ()
        match node.func, node.args:
            case ast.Name("super" | "isinstance" | "issubclass" | "print" | "dir" | "hasattr"), _:
                pass
            case ast.Name("type"), [value]:
                return attribute_of(self.data(value, scope), "__class__")
            case ast.Name("setattr"), [owner, name, value]:
                key = self.data(name, scope)
                key = key if isinstance(key, str) else None
                self.set_attribute(owner, key, self.data(value, scope), scope)
            case ast.Name("type"), [_, ast.Tuple([_, *_]), _]:
                self.doubts.append(Doubt(scope.place(node)))
            case ast.Name("exec") | ast.Attribute(_, "__setattr__"), _:
                self.doubts.append(Doubt(scope.place(node)))
            case ast.Attribute(ast.Call(ast.Name("super")), "__init__"), given if scope.receiver:
                later = layers[layers.index(scope.owner) + 1 :] if scope.owner in layers else ()
                self._initialise(scope.receiver, later, *self._arguments(node, given, scope))
            case ast.Attribute(base, "__init__"), [_, *given] if scope.receiver:
                if kind := class_of(self.resolve(self.evaluate(base, scope))):
                    arguments = self._arguments(node, given, scope)
                    self._initialise(scope.receiver, kind.layers, *arguments)
            case ast.Attribute(owner, method), _ if _MUTATORS.fullmatch(method):
                self.scan(node, scope)
                self.mutate(owner, scope)
            case _:
                return self._other_call(node, callee, scope)
        return UNKNOWN

    def _other_call(self, node: ast.Call, name: Any, scope: Scope) -> Any:
        """Make an instance if a class is called, and doubt what a callee could do out of sight."""
        callee = self.resolve(name)
        arguments, keywords = self._arguments(node, node.args, scope)
        is_unseen = (
            isinstance(name, Imported)
            and callee is UNKNOWN
            and name.parts[0] not in _STANDARD
            and not self._library.search(".".join(name.parts))
        )
        mutates = isinstance(callee, Function) and any(
            parameter.arg in callee.scope.volatile for parameter in callee.node.args.args
        )
        for value in [*(arguments or ()), *keywords.values()]:
            if isinstance(value, Class) or (isinstance(value, Instance) and is_unseen):
                self.doubts.append(Doubt(scope.place(node), class_of(value)))
            if mutates or (is_unseen and isinstance(value, dict)):
                self.mark_changed(value)
        # Where branches made different configs, the name is all that is left to go by.
        for given in [*node.args, *(word.value for word in node.keywords)] if is_unseen else ():
            name = getattr(given, "id", "")
            if name.lower().endswith(("config", "cfg")) and scope.names.get(name) is UNKNOWN:
                self.doubts.append(Doubt(scope.place(node)))
        if not (kind := class_of(callee)):  # An instance here is a class method's `cls`.
            return UNKNOWN
        if (arguments != [] or "**" in keywords) and not kind.holder("__init__"):
            self.doubts.append(Doubt(scope.place(node), kind))
        kind.instances.append(instance := self.instantiate(kind, arguments, keywords))
        if scope.path == self.path:
            self.classes.append(kind)
        return instance

    def _arguments(self, node: ast.Call, given: list[ast.expr], scope: Scope) -> tuple[Any, Any]:
        arguments = [self.data(argument, scope) for argument in given]
        keywords = {word.arg or "**": self.data(word.value, scope) for word in node.keywords}
        return None if any(isinstance(a, ast.Starred) for a in given) else arguments, keywords

    def _load(self, path: Path) -> None:
        tree, volatile = parse_python(path, self._advice), set()
        for node in self.walk(tree):
            match node:
                case ast.Global(names) | ast.Nonlocal(names):
                    volatile.update(names)
                case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.NamedExpr(ast.Name(name)):
                    volatile.add(name)
                case ast.Attribute(ast.Name(name), method) if _MUTATORS.fullmatch(method):
                    volatile.add(name)
                case ast.Name(name, ast.Load()) | ast.Attribute(_, name, ast.Load()):
                    self.names_read.add(name)
        module = Namespace({"__name__": "__main__" if path == self.path else path.stem})
        self._modules[path.resolve()] = module
        block, self.block = self.block, 0
        self.run(tree.body, Scope(path, ChainMap(module.attributes), volatile))
        self.block = block

    def _module(self, path: Path) -> Any:
        if path not in self._modules and len(self._modules) < MAX_MODULES:
            try:
                self._load(path)
            except InputError:  # reported by the setting that needed it, if any does
                self._modules[path] = UNKNOWN
        return self._modules.get(path, UNKNOWN)

    def _find(self, name: Imported) -> tuple[Path, int] | None:
        if name not in self._found:
            self.spend(20 * len(name.parts))
            self._found[name] = find_module(name, self.path)
        return self._found[name]

    def _define_function(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef, scope: Scope
    ) -> Function:
        spec = node.args
        pairs = [
            *zip(reversed(spec.posonlyargs + spec.args), reversed(spec.defaults), strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.data(value, scope) for name, value in pairs if value}
        if scope.enclosing is None:
            scope = replace(scope, owner=None)
        else:
            scope = replace(scope, names=scope.enclosing, enclosing=None)
        self._functions.append(function := Function(node, scope, defaults))
        return function

    def _define_class(self, node: ast.ClassDef, scope: Scope) -> Class:
        kind = Class(name=node.name, place=scope.place(node), path=scope.path, block=self.block)
        bases = [base for expression in node.bases if (base := self._base(expression, scope))]
        kind.ancestors = self._ancestors(kind, bases)
        outside = scope.names if scope.enclosing is None else scope.enclosing
        names = outside.new_child(kind.attributes)
        self.run(node.body, Scope(scope.path, names, scope.volatile, outside, kind))
        # Decorators and metaclasses can do anything to a class, and a constructor's to its call.
        wrappers = [*node.decorator_list, *(word.value for word in node.keywords)]
        if isinstance(constructor := kind.attributes.get("__init__"), Function):
            wrappers += constructor.node.decorator_list
        for wrapper in wrappers:
            if not re.match(r"(dataclasses\.)?dataclass\b|(abc\.)?ABCMeta$", ast.unparse(wrapper)):
                self.doubts.append(Doubt(scope.place(wrapper), kind))
        if scope.path == self.path:
            self.classes.append(kind)
        return kind

    def _base(self, node: ast.expr, scope: Scope) -> Class | None:
        value = self.evaluate(node, scope)
        if isinstance(value, Imported) and value.parts[-1] in ("object", "ABC"):
            return None
        base = self.resolve(value)
        return base if isinstance(base, Class) else Class(name=ast.unparse(node)[:80])

    def _ancestors(self, kind: Class, bases: list[Class]) -> tuple[Class, ...]:
        """Python orders them itself, given empty stand-ins with the same family tree."""
        self.spend(100 * (1 + len(bases)))
        if sum(1 + len(base.ancestors) for base in bases) > MAX_ANCESTORS:
            raise TooComplexError
        parents = [self._stand_ins.setdefault(b, type("StandIn", (), {"kind": b})) for b in bases]
        try:
            stand_in = type("StandIn", tuple(parents), {"kind": kind})
        except TypeError:
            return (Class(name="bases that Python can't put in order"),)
        self._stand_ins[kind] = stand_in
        return tuple(vars(ancestor)["kind"] for ancestor in stand_in.__mro__[1:-1])

    def _initialise(
        self, instance: Instance, layers: Sequence[Class], arguments: Any, keywords: dict[str, Any]
    ) -> None:
        found = (layer.attributes["__init__"] for layer in layers if "__init__" in layer.attributes)
        function, keywords = next(found, None), dict(keywords)
        if isinstance(function, Function):
            self._enter(function, instance, arguments, keywords)
        # Keywords that no parameter names: a dataclass's fields, or `**overrides`.
        instance.attributes |= {key: value for key, value in keywords.items() if key.isupper()}

    def _enter(
        self, function: Function, receiver: Instance | None, given: Any, keywords: dict[str, Any]
    ) -> None:
        """Read a function's body, taking from `keywords` those that it names."""
        spec, block = function.node.args, self.block
        positional = [parameter.arg for parameter in spec.posonlyargs + spec.args]
        local = self.unknown_names(spec)
        if given is not None and "**" not in keywords:
            local |= function.defaults | dict(zip(positional[1:], given, strict=False))
        local |= {name: keywords.pop(name) for name in list(keywords) if name in local}
        local |= dict.fromkeys(local.keys() & function.scope.volatile, UNKNOWN)
        if receiver and positional:
            local[positional[0]] = receiver
        self.run(function.node.body, replace(function.scope.within(local), receiver=receiver))
        self.block = block
