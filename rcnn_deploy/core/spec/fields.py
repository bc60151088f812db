"""How a setting is declared, saved and refused."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rcnn_deploy.core.errors import InputError, close_match_hint

# structural: the weights' shapes fix it. length: they fix how many values it has.
# trained: the weights were trained to it. deployment: each export may choose it.
Kind = Literal["structural", "length", "trained", "deployment"]


def setting(default: Any, kind: Kind, **limits: Any) -> Any:
    """A field of a model's spec. The docstring under it is its row in docs/settings.md.

    Files saved before a setting existed lack its key, so the default must be how they behaved.
    """
    return Field(default, json_schema_extra={"kind": kind}, **limits)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def keys_where(cls, kind: Kind) -> list[str]:
        fields = cls.model_fields.items()
        return [key for key, field in fields if field.json_schema_extra == {"kind": kind}]


def refuse_if_newer(error: ValidationError, source: str) -> None:
    """Raise if the saved file `source` has a key or a value that only a later release writes."""
    for problem in error.errors():
        if problem["type"] in ("extra_forbidden", "literal_error", "less_than_equal", "too_long"):
            key = next(part for part in reversed(problem["loc"]) if isinstance(part, str))
            raise InputError(
                f"{source} has {key!s:.60} = {problem['input']!r:.60}, which this version does not "
                "support. Upgrade rcnn-deploy."
            ) from None


def describe_invalid(error: ValidationError, known_keys: Iterable[str]) -> str:
    """One sentence on the first thing wrong, with a hint if it is a mistyped key."""
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        hint = close_match_hint(str(problem["loc"][-1]), known_keys)
        return f"there is no setting called {key}.{hint}"
    message = problem["msg"].removeprefix("Value error, ")
    if not key:
        return message if message.endswith((".", "?")) else f"{message}."
    if problem["type"] == "missing":
        return f"{key} is missing."
    return f"{key} is {problem['input']!r:.60}: {message[0].lower()}{message[1:]}."
