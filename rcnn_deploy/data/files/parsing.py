"""Read annotation files within the size limits, and turn each failure into a short error."""

import csv
import json
from array import array
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from rcnn_deploy.core import text_files
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.files.limits import MAX_JSON_BYTES, MAX_TEXT_BYTES

_TOO_LARGE = "Split it, or move it out of the dataset if it holds no labels."


@dataclass
class LabelFile:
    """A file that may hold labels. It is parsed once, however many formats look at it."""

    path: Path
    was_given: bool  # by its own name, and not found in a folder

    @cached_property
    def json(self) -> Any:
        return read_json(self.path, _pack_polygons)

    @property
    def record(self) -> dict[str, Any]:
        """The JSON if it is an object, as most formats' is, or else an empty one."""
        return self.json if isinstance(self.json, dict) else {}

    @cached_property
    def xml(self) -> ElementTree.Element:
        content = text_files.read_bytes(self.path, MAX_TEXT_BYTES, _TOO_LARGE)
        try:
            return ElementTree.fromstring(content.lstrip())
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise InputError(
                f"{self.path} is not valid XML: {error}. Save it again, as UTF-8, or move it out "
                "of the dataset."
            ) from None


def _pack_polygons(record: dict[str, Any]) -> dict[str, Any]:
    """Pack COCO's polygons while the file is parsed, at a quarter of the memory of lists."""
    parts = record.get("segmentation")
    if type(parts) is list:
        with suppress(TypeError, OverflowError):
            record["segmentation"] = tuple([array("d", part) for part in parts])
    return record


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    return text_files.read_text(path, limit, _TOO_LARGE)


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


@contextmanager
def reading_csv(path: Path) -> Iterator[None]:
    csv.field_size_limit(2**31 - 1)  # One cell may hold a whole mask.
    try:
        yield
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Export it again.") from None
