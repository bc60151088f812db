"""Searching what a training script saved beside its weights."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from rcnn_deploy.checkpoints.parsing import SYNTAX_ERRORS, parse_quietly
from rcnn_deploy.checkpoints.tensor_files.objects import Module

MAX_CONFIG_BYTES = 100_000
_MAX_DEPTH = 12
_CONFIG_KEY = re.compile(r"cfg|conf|args|param|opt|setting", re.IGNORECASE)


def entries(stored: Any) -> Iterator[tuple[str, Any]]:
    """Every value with its place, such as "hyper_parameters/model/min_size", outermost first.

    A config that was saved as JSON or YAML text is searched too. So is a module, for its parts.
    """
    seen: set[int] = set()
    queue = [("", stored, 0)]
    for place, value, depth in queue:
        key = place.rpartition("/")[2]
        if isinstance(value, str) and _CONFIG_KEY.search(key) and id(value) not in seen:
            seen.add(id(value))
            queue.append((place, _parsed(value) or value, depth))
            continue
        yield place, value
        if isinstance(value, dict | list) and id(value) not in seen and depth < _MAX_DEPTH:
            seen.add(id(value))
            queue += [
                (f"{place}/{_shown(name)}".lstrip("/"), item, depth + 1)
                for name, item in _children(value)
            ]


def _children(value: dict[str, Any] | list[Any]) -> Iterator[tuple[object, Any]]:
    if isinstance(value, list):
        return ((n, item) for n, item in enumerate(value) if isinstance(item, dict))
    if isinstance(value, Module) and not value.kind.endswith(("AnchorGenerator", "RoIAlign")):
        return ((name, item) for name, item in value.items() if isinstance(item, Module))
    return iter(value.items())


def _shown(key: object) -> str:
    return "".join(filter(str.isprintable, str(key)[:60]))


def _parsed(text: str) -> dict[str, Any] | None:
    with suppress(yaml.YAMLError, RecursionError):
        if len(text) <= MAX_CONFIG_BYTES and ":" in text:
            tree = yaml.load(text, yaml.BaseLoader)
            return tree if isinstance(tree, dict) else None
    return None


def from_text(value: Any) -> Any:
    """argparse, yacs and YAML may keep a list as text, such as "(0.5, 1, 2)" or "0.5,1,2"."""
    if isinstance(value, str) and len(value) <= MAX_CONFIG_BYTES:
        with suppress(*SYNTAX_ERRORS, TypeError):
            return None if value == "null" else ast.literal_eval(parse_quietly(value, "eval"))
    return value
