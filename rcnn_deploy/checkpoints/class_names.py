"""`--classes`: names on the command line, or a file of them."""

from __future__ import annotations

import ast
import csv
import json
import os
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from pathlib import Path

from rcnn_deploy.checkpoints import coco_classes
from rcnn_deploy.checkpoints.parsing import MAX_TEXT_BYTES, SYNTAX_ERRORS, parse_quietly
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.text_files import read_text

# A name may have a dot, as E.coli has, so a file is known by its folder, suffix or usual stem.
_FILE_NAME = re.compile(
    r"[^,/\\]*[/\\][^,]*"
    r"|.*\.(te?xt|names|labels|[ct]sv|json|ya?ml|py|toml|pbtxt|li?st|data?|xml|pkl|pickle)"
    r"|[^,]*(class|label|names|categories)[^,.]*\.\w+",
    re.IGNORECASE,
)
_LITERAL = re.compile(r"(\w+\s*=\s*)?(?P<value>[\[{].*[\]}]|\(\s*['\"].*\))", re.DOTALL)
_NUMBERED = re.compile(r"(\d{1,9})(?: *[:,;\t]|[.)] )\s*(\S.*)")


def read_class_names(argument: str, count: int, coco_ids: bool = False) -> tuple[str, ...]:
    """The `count` names that `argument` gives, less any leading background entry.

    coco_ids: the outputs may be COCO's ids, so 80 names will do, with or without "N/A" between.
    """
    path = expand_home(argument)
    if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a list too long to be a name)
        text = read_text(Path(path), MAX_TEXT_BYTES, "Give a file with only the class names.")
        if "add_class(" in text:
            raise InputError(
                f"{argument} adds its classes when it runs, and it is never run. Give their "
                "names in the order of its add_class() calls, as in --classes cat,dog."
            )
        source, names = argument, _split(text, argument)
    elif argument == "coco" and count > 1:
        source, names = "--classes coco", list(coco_classes.NAMES)
    elif _FILE_NAME.fullmatch(argument):
        raise InputError(f"--classes: there is no file at {argument}. Give a file, or a,b,c.")
    else:
        source, names = "--classes", _split(argument, "--classes")
    return checked_names(names, source, count, coco_ids)


def checked_names(names: list[str], source: str, count: int, coco_ids: bool) -> tuple[str, ...]:
    names = [
        unicodedata.normalize("NFC", name.replace("\xa0", " "))
        for name in names
        if name != "__ignore__"
    ]
    has_background = bool(names) and names[0].strip("_").lower() in ("bg", "background")
    names = names[has_background:]
    used = [number for number, name in enumerate(names, 1) if name != "N/A"]
    if coco_ids and (tuple(used) == coco_classes.IDS or len(names) == len(coco_classes.IDS)):
        names = [names[number - 1] for number in used]
        count = len(coco_classes.IDS)
    if len(names) != count:
        raise InputError(
            f"{source} has {len(names)} class name{'s' * (len(names) != 1)}"
            f"{' after the background' * has_background} ({listing(names) or 'none'}), but the "
            f"checkpoint has {count}. List them in training order, without the background."
        )
    for name, times in Counter(names).items():
        if times > 1:
            raise InputError(f"{source} has {name!r} {times} times. Give each class its own name.")
        if (
            not name
            or len(name) > 500
            or any(unicodedata.category(c) in ("Cc", "Cs") for c in name)
        ):
            raise InputError(f"{source}: {name[:60]!r} can't be a class name. Give one a line.")
    return tuple(names)


def _split(text: str, source: str) -> list[str]:
    lines = [line for line in map(str.strip, text.splitlines()) if line.strip(",;")]
    lines = [line for line in lines if not line.startswith(("# ", "// ", "```"))]
    if literal := _LITERAL.fullmatch("\n".join(lines)):
        return _from_literal(literal["value"], source)
    numbered = [_NUMBERED.fullmatch(line) for line in lines]
    if len(lines) > 1 and all(numbered):
        return _in_order([(int(row[1]), _unquote(row[2])) for row in numbered if row], source)
    if len(lines) != 1:
        return [_unquote(line) for line in lines]
    separator = next((mark for mark in ",;\t" if mark in lines[0]), ",")
    try:
        cells = next(
            csv.reader([lines[0].rstrip(",;")], delimiter=separator, skipinitialspace=True)
        )
    except csv.Error as error:
        raise InputError(f"{source} is not a list of class names: {error}.") from None
    return [_unquote(cell) for cell in cells]


def _unquote(text: str) -> str:
    text = text.strip().rstrip(",;").strip()
    return text[1:-1].strip() if len(text) > 1 and text[0] == text[-1] in "'\"" else text


def _from_literal(text: str, source: str) -> list[str]:
    """A JSON or Python list of names, or a mapping between names and numbers."""
    value = None
    with suppress(*SYNTAX_ERRORS, TypeError):
        value = ast.literal_eval(parse_quietly(text, "eval"))
        # Python would leave the two halves of an escaped emoji apart.
        value = json.loads(text)
    if isinstance(value, list | tuple) and all(isinstance(name, str) for name in value):
        return [name.strip() for name in value]
    if isinstance(value, dict):
        for pairs in (list(value.items()), [(number, name) for name, number in value.items()]):
            if all(_is_number(number) and isinstance(name, str) for number, name in pairs):
                return _in_order([(int(number), name.strip()) for number, name in pairs], source)
    raise InputError(f"{source} is not a list of quoted class names. Give one name a line.")


def _is_number(value: object) -> bool:
    if isinstance(value, str):
        return re.fullmatch(r"\d{1,9}", value) is not None
    return isinstance(value, int)


def _in_order(numbered: list[tuple[int, str]], source: str) -> list[str]:
    """A network numbers its classes one after another, whatever ids a dataset gave."""
    numbers = [number for number, _ in numbered]
    if numbers != sorted(set(numbers)):
        raise InputError(
            f"{source}: the numbers beside the names don't rise, so their order is unclear. "
            "List the names in training order."
        )
    return [name for _, name in numbered]
