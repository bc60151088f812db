"""The two CSV files of a `predict` run: a row for each object, and a row for each picture."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Self

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.measuring.table import OBJECT_KEYS, PIXEL_KEYS, REAL_KEYS, Row, mean_key
from rcnn_deploy.core.pictures.channels import Channels
from rcnn_deploy.core.pictures.opening import is_tiff, most_channels
from rcnn_deploy.inference.runs.inputs import Input

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")  # What a spreadsheet would run, quoted or not.
# Excel reads a CSV as UTF-8 only if it starts with this.
_BYTE_ORDER_MARK = "\ufeff"
_COLOURS = 3  # Only a TIFF has more channels than red, green and blue.


@dataclass(eq=False, repr=False)
class MeasuredDetections(Detections):
    """With their rows, which are made where the picture is open. That may be on a Ray worker."""

    rows: list[Row] = field(default_factory=list)

    @classmethod
    def of(cls, found: Detections, rows: list[Row]) -> Self:
        return cls(**{f.name: getattr(found, f.name) for f in fields(found) if f.init}, rows=rows)


@dataclass(frozen=True)
class Tables:
    """The columns, which are fixed before the first row is written.

    counted: the classes that the run reports. channels: the most that any input has.
    """

    counted: Sequence[str] = ()
    channels: int = _COLOURS

    @classmethod
    def plan(cls, counted: Sequence[str], inputs: Iterable[Input], chosen: Channels) -> Self:
        """chosen: the channels that the model sees, which can make a TIFF's pages channels."""
        channels = 1
        for source in (item.source for item in inputs):
            with suppress(InputError):  # It is reported in its turn.
                if isinstance(source, Path) and is_tiff(source):
                    channels = max(channels, most_channels(source, chosen))
                else:
                    channels = max(channels, _COLOURS)
        return cls(list(dict.fromkeys(counted)), channels)

    @property
    def _object_keys(self) -> list[str]:
        return [*OBJECT_KEYS, *PIXEL_KEYS, *REAL_KEYS, *map(mean_key, range(self.channels))]

    @property
    def objects_head(self) -> str:
        return _BYTE_ORDER_MARK + _csv([self._object_keys])

    @property
    def counts_head(self) -> str:
        keys = ["source", "frame", "time", "count", "truncated"]
        return _BYTE_ORDER_MARK + _csv([keys + [f"count_{name}" for name in self.counted]])

    def objects(self, found: Detections) -> str:
        rows = found.rows if isinstance(found, MeasuredDetections) else found.to_records()
        keys = self._object_keys
        return _csv(map(row.get, keys) for row in rows)

    def counts(self, found: Detections) -> str:
        by_class = Counter(found.class_name.tolist())
        row = [found.source, found.frame, found.time, len(found), int(found.truncated)]
        return _csv([row + [by_class[name] for name in self.counted]])


def _csv(rows: Iterable[Iterable[object]]) -> str:
    """All text is quoted, since some spreadsheets also split at semicolons and tabs."""
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()
