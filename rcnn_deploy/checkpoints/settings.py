"""A framework's inference settings: their types, where each value comes from, and its spec key."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError

from rcnn_deploy.core.errors import InputError, listing

Origin = Literal["config", "checkpoint", "publisher", "rcnn-deploy", "assumed"]


class Key(NamedTuple):
    """A row in a framework's table of settings."""

    kind: Any  # a type, which pydantic checks
    default: Any
    field: str = ""  # the key of our spec that takes the value, if one does


@dataclass(frozen=True)
class Setting:
    """One inference setting under its framework's name. "assumed" is the framework's default."""

    name: str
    value: Any
    origin: Origin
    place: str = ""  # within the checkpoint, such as "hyper_parameters/min_size"

    def __str__(self) -> str:
        return f"{self.place or self.name} = {reprlib.repr(self.value):.80}"


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False))


def checked(name: str, value: Any, key: Key, source: object) -> Any:
    """`value` as the key's type."""
    try:
        return _adapter(key.kind).validate_python(value)
    except ValidationError as error:
        reason = error.errors(include_input=False)[0]["msg"].replace("Input", "It", 1)
        raise InputError(
            f"{source}: {name} is {reprlib.repr(value):.80}, which can't be imported. {reason}. "
            f"The default is {key.default!r}."
        ) from None


def stated(
    keys: Mapping[str, Key],
    values: Mapping[str, Any],
    source: object,
    origin: Origin,
    place: str = "",
) -> list[Setting]:
    """Those of `values` that are among `keys`, checked."""
    return [
        Setting(name, checked(name, values[name], key, source), origin, place)
        for name, key in keys.items()
        if name in values
    ]


def settle(
    keys: Mapping[str, Key], found: Sequence[Setting], checkpoint: object, notes: list[str]
) -> dict[str, Setting]:
    """For each key, the first setting `found`, or else its default.

    Those of --config come first, and overrule the checkpoint's own, which must otherwise agree.
    """
    settings, overruled = {}, []
    for name, key in keys.items():
        own = [each for each in found if each.name == name]
        first = settings[name] = own[0] if own else Setting(name, key.default, "assumed")
        rivals = [each for each in own if each.origin == "checkpoint" and each.value != first.value]
        if rivals and first.origin == "checkpoint":
            raise InputError(
                f"{checkpoint} holds two values for {name}: {first} and {rivals[0]}. "
                "State the right one in a file, and give that as --config."
            )
        overruled += [f"{name} = {reprlib.repr(each.value)}" for each in rivals]
    if overruled:
        notes.append(
            f"--config overrules the checkpoint's {listing(overruled)}. Check that the two belong "
            "together."
        )
    return settings


def copied_fields(keys: Mapping[str, Key], values: Mapping[str, Any]) -> dict[str, Any]:
    """The `values` that our spec takes, under its keys."""
    return {key.field: values[name] for name, key in keys.items() if key.field and name in values}
