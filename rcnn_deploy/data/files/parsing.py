"""Read annotation files within the size limits, and turn each failure into a short error."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.limits import MAX_JSON_BYTES, MAX_TEXT_BYTES


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    try:
        if not path.is_file():
            raise InputError(f"{path} is a broken link, or not a file. Remove it.")
        if (size := path.stat().st_size) > limit:
            raise InputError(
                f"{path} is {size:,} bytes, over the limit of {limit:,} for its kind. "
                "Split it, or move it out of the dataset if it holds no labels."
            )
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def read_lines(path: Path) -> list[str]:
    """The lines that aren't blank, without outer spaces."""
    return [text for line in read_text(path).splitlines() if (text := line.strip())]


def read_start(path: Path) -> str:
    """The first lines of a file that may be anything, to recognise it by."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            # Without the zero bytes UTF-16 is recognised too, and then refused by name.
            return file.read(1024).replace(b"\0", b"").decode("ascii", "ignore")
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None


def read_json(path: Path, hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    return parse_json(read_text(path, MAX_JSON_BYTES), path, hook)


def parse_json(text: str, file: object, hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    try:
        return json.loads(text, object_hook=hook)
    except RecursionError:
        raise InputError(f"{file} is nested too deeply to be an annotation file.") from None
    except ValueError as error:
        raise InputError(
            f"{file} is not valid JSON: {error}. Export it again, or move it out of the dataset."
        ) from None


def read_xml(path: Path) -> ElementTree.Element:
    content = read_bytes(path)
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(
            f"{path} is not valid XML: {error}. Save it again, as UTF-8, or move it out of the "
            "dataset."
        ) from None
