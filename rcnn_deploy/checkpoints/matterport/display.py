"""The table that Matterport's `config.display()` prints, alone or anywhere in a log."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from rcnn_deploy.checkpoints.matterport import keys
from rcnn_deploy.checkpoints.matterport.settings import UserConfig, normalise
from rcnn_deploy.checkpoints.parsing import MAX_LOG_BYTES, TOO_LARGE
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.text_files import read_bytes

MAX_TABLES = 1000
# A logger may have put a time or a name before each row, and a browser no-break spaces in it.
_ROW = re.compile(rb"(?<!\w)([A-Z][A-Z_]{3,30})(?:[ \t]|\xc2\xa0)++(?=([^\s=:][^\r\n]{0,500}))")
# Room between two rows for a fork's own settings, and for other output.
_GAP_BYTES = 10_000
_LEAST_ROWS = 5
_WORDS = {"None": None, "True": True, "False": False}


def read_display(path: Path) -> UserConfig | None:
    """None if the file holds no such table."""
    content = read_bytes(path, MAX_LOG_BYTES, TOO_LARGE)
    tables: list[UserConfig] = []
    line, counted = 1, 0
    for start, rows in _runs(content):
        if len(rows) < _LEAST_ROWS:
            continue
        line, counted = line + content.count(b"\n", counted, start), start
        source = f"{path}, line {line}"
        # A row that is lost would quietly give way to Matterport's default.
        if not min(rows).startswith("BACKBONE") or max(rows) < "TRAIN_BN":
            raise InputError(
                f"{source}: this output of config.display() runs only from {min(rows)} to "
                f"{max(rows)}. Give all of it, from BACKBONE to WEIGHT_DECAY."
            )
        values = {key: normalise(key, _value(text)) for key, text in rows.items()}
        tables.append(UserConfig(source, values, is_coco=values.get("NAME") == "coco"))
        if len(tables) > MAX_TABLES:
            raise InputError(f"{path} has over {MAX_TABLES:,} configs. Copy one into a file.")
    usable = [table for table in tables if not keys.is_for_training(table.values)] or tables
    if disputed := keys.disputed([table.values for table in usable]):
        lines = listing(table.source.rpartition(" ")[2] for table in usable)
        raise InputError(
            f"{path} shows configs at lines {lines}, which differ in {listing(disputed)}. Copy "
            "the one that you predict with into a file of its own."
        )
    return usable[-1] if usable else None


def _runs(content: bytes) -> Iterator[tuple[int, dict[str, str]]]:
    """Each run of rows in alphabetical order, as `display()` prints them, and where it starts."""
    rows: dict[str, str] = {}
    start, end, last = 0, 0, ""
    for match in _ROW.finditer(content):
        if (key := match[1].decode()) not in keys.ALL_KEYS:
            continue
        if not rows or key <= last or match.start() > end + _GAP_BYTES:
            yield start, rows
            rows, start = {}, match.start()
        rows[key], last, end = match[2].decode(errors="replace").strip(), key, match.end()
    yield start, rows


def _value(text: str) -> Any:
    """NumPy prints an array without commas, and since version 2 a scalar as `np.int64(8)`."""
    if match := re.fullmatch(r"[\[(](.*)[\])]", re.sub(r"np\.\w+\(([^()]*)\)", r"\1", text)):
        return tuple(map(_scalar, match[1].replace(",", " ").split()))
    return _scalar(text)


def _scalar(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return _WORDS.get(text, text)
