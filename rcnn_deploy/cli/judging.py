"""The options with which `evaluate` and `tune` choose what to judge a model on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from typer import Option

from rcnn_deploy.core.errors import InputError

SplitOption = Annotated[
    Literal["unseen", "all"],
    Option("--split", help="unseen leaves out the photos that the model trained on."),
]
ClassMap = Annotated[
    list[str] | None,
    Option(
        "--class-map",
        metavar="DATA=MODEL,...",
        help="Count a labelled class as one of the model's.",
    ),
]


def read_class_map(options: Sequence[str] | None) -> dict[str, str]:
    """An option with one pair is not split at commas, since a name may hold one."""
    class_map: dict[str, str] = {}
    for text in options or ():
        for pair in text.split(",") if text.count("=") > 1 else [text]:
            old, _, new = (part.strip() for part in pair.partition("="))
            if not (old and new):
                raise InputError(f"--class-map takes DATA=MODEL, as in puppy=dog, not {pair!r}.")
            if class_map.setdefault(old, new) != new:
                raise InputError(f"--class-map pairs {old!r} twice. Give it one model class.")
    return class_map
