"""Kaggle's run-length CSV: a row for each object, with the start and length of each run."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import image_orientation
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.limits import MAX_JSON_BYTES
from rcnn_deploy.data.files.parsing import LabelFile, read_start, read_text, reading_csv
from rcnn_deploy.data.files.schemas import Record, Side, check
from rcnn_deploy.data.labels.entries import DEFAULT_CLASS, Entry, Label, Reading
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.labels.parts import mask_from_rows
from rcnn_deploy.data.options import LabelFrame

IMAGE_AND_CLASS = ("imageidclassid", "imagelabel")
# The headings of each column, without case or punctuation, the likeliest first.
HEADINGS = {
    "image": (*IMAGE_AND_CLASS, "imageid", "image", "imagename", "filename", "img", "id"),
    "runs": ("encodedpixels", "annotation", "rle", "rlemask", "encoding", "segmentation"),
    "name": ("classname", "class", "label", "category", "celltype", "classid", "categoryid"),
    "height": ("height", "imageheight", "imgheight"),
    "width": ("width", "imagewidth", "imgwidth"),
}
# Kaggle's rule is down the columns. Sartorius's cells, under `annotation`, go along the rows.
ALONG_ROWS = {"encodedpixels": False, "annotation": True}
NO_RUNS = ("", "-1", "nan", "na", "null", "none")


class Header(NamedTuple):
    line: int
    delimiter: str
    headings: list[str]
    columns: dict[str, int]


class Object(NamedTuple):
    entry: Entry
    name: str
    pairs: np.ndarray  # int32 [N, (start, length)], as written
    origin: Origin


class Row(Record):
    image: str
    runs: str
    name: str = DEFAULT_CLASS
    height: Side = 0
    width: Side = 0


def recognises(file: LabelFile) -> bool:
    """Submissions have the same form, but hold placeholders or predictions."""
    if "submission" in fold(file.path.stem) and not file.was_given:
        return False
    start = read_start(file.path)
    header = _header(start)
    return header is not None and bool(
        "encodedpixels" in header.headings or re.search(r"\d+ \d+ \d+ \d+", start)
    )


def read(file: LabelFile, reading: Reading) -> None:
    path, folder, frame = file.path, reading.folder, reading.options.label_frame
    text = read_text(path, MAX_JSON_BYTES)
    header = _header(text[:1024])
    if header is None:
        raise InputError(f"{path} has no header row. Start it with ImageId,EncodedPixels.")
    entries: dict[str, Entry] = {}
    found: list[Object] = []
    for origin, row in _rows(text, header, path):
        if row.image not in entries:
            image = folder.image_named(row.image, path) or folder.image_for(path, stem=row.image)
            split = folder.split_of(path, by_name=True) or folder.split_of(image or path)
            entries[row.image] = Entry(path, row.image, image, split=split)
        entry = entries[row.image]
        if row.runs.lower() not in NO_RUNS:
            entry.size = entry.size or _size(row, entry, frame)
            if entry.size:
                found.append(Object(entry, row.name, _numbers(row.runs, str(origin)), origin))
    if relative := _count_from_last_run(found):
        reading.problems.add("Each run counts from the end of the last, and was read so", path)
    objects = [(each.entry, each.name, _edges(each, relative=relative)) for each in found]
    heading = header.headings[header.columns["runs"]]
    along_rows = _goes_along_rows(objects, heading, path)
    for (entry, name, edges), each in zip(objects, found, strict=True):
        height, width = entry.mask_size()
        if along_rows:
            mask = mask_from_rows(edges, width, entry)
        else:
            mask = RleMask.from_edges(edges, height, width)
        entry.labels.append(Label(name, mask, origin=each.origin))
    reading.entries += entries.values()


def _header(start: str) -> Header | None:
    for number, line in enumerate(start.splitlines(), start=1):
        delimiter = max(",;\t", key=line.count)
        headings = [re.sub(r"[\W_]", "", cell.lower()) for cell in line.split(delimiter)]
        columns = {
            column: headings.index(found[0])
            for column, known in HEADINGS.items()
            if (found := [heading for heading in known if heading in headings])
        }
        if "image" in columns and "runs" in columns:
            return Header(number, delimiter, headings, columns)
    return None


def _rows(text: str, header: Header, path: Path) -> Iterator[tuple[Origin, Row]]:
    rows = csv.reader(text.splitlines(True), delimiter=header.delimiter, skipinitialspace=True)
    with reading_csv(path):
        for cells in rows:
            if rows.line_num <= header.line or not "".join(cells).strip():
                continue
            place = Origin(path, "row", rows.line_num)
            if len(cells) <= max(header.columns.values()) or any(cells[len(header.headings) :]):
                raise InputError(
                    f"{place} has {len(cells)} cells, under {len(header.headings)} headings. "
                    "Give each row a cell for each heading."
                )
            fields = {column: cells[index].strip() for column, index in header.columns.items()}
            if header.headings[header.columns["image"]] in IMAGE_AND_CLASS:
                fields["image"], _, fields["name"] = fields["image"].rpartition("_")
            stated = {key: cell for key, cell in fields.items() if cell or key in ("runs", "name")}
            yield place, check(Row, stated, place)


def _size(row: Row, entry: Entry, frame: LabelFrame | None) -> tuple[int, int] | None:
    """The size that the runs count in. None if the image is missing or unreadable."""
    if row.height and row.width:
        return row.height, row.width
    if entry.image is None or (size := entry.measure()) is None:
        return None
    orientation = image_orientation(entry.image)
    if orientation != 1 and frame not in ("upright", "stored"):
        raise InputError(
            f"{entry.image} has an EXIF rotation, and {entry.source} doesn't say whether its runs "
            "count the pixels before or after it. Pass --label-frame stored or upright."
        )
    return size[::-1] if orientation >= 5 and frame == "stored" else size


def _numbers(runs: str, place: str) -> np.ndarray:
    try:
        return np.array(runs.split(), np.int32).reshape(-1, 2)
    except (ValueError, OverflowError):
        raise InputError(
            f"{place} has the runs {runs[:40]!r}. They should be pairs of whole numbers between "
            "spaces: start length start length."
        ) from None


def _count_from_last_run(objects: list[Object]) -> bool:
    """Whether each start is the gap since the run before, as in SIIM's pneumothorax data.

    Such starts make no sense as places, while as gaps they put each run beside the next.
    """
    if all(_in_order(_absolute(each.pairs)) for each in objects):
        return False
    runs = touching = 0
    for entry, _, pairs, _ in objects:
        edges, (height, width) = pairs.ravel().cumsum(), entry.mask_size()
        if not _in_order(edges) or edges[-1] > height * width:
            return False
        runs += len(pairs)
        touching += int((_touches_next(edges, height) | _touches_next(edges, width)).sum())
    return touching >= max(runs / 4, 2)


def _absolute(pairs: np.ndarray) -> np.ndarray:
    return pairs.cumsum(axis=1).ravel() - 1


def _in_order(edges: np.ndarray) -> bool:
    return bool((np.diff(edges, prepend=0) >= 0).all())


def _touches_next(edges: np.ndarray, step: int) -> np.ndarray:
    """For each run but the last, whether the next is beside it, if lines are `step` long."""
    starts, ends = edges[0::2], edges[1::2]
    return (starts[1:] < ends[:-1] + step) & (ends[1:] > starts[:-1] + step)


def _edges(found: Object, *, relative: bool) -> np.ndarray:
    """int32 [2N]: where each run starts and ends, counting from 0."""
    place, size = found.origin, found.entry.mask_size()
    edges = found.pairs.ravel().cumsum() if relative else _absolute(found.pairs)
    if not _in_order(edges):
        raise InputError(
            f"{place} has runs that start before pixel 1, overlap or are out of order. Starts can "
            "count from the image's first pixel, which is 1, or from the end of the run before, "
            "but neither way fits the whole file."
        )
    if edges[-1] > size[0] * size[1]:
        raise InputError(
            f"{place} has runs past the end of its {size[1]}x{size[0]} image. If the image was "
            "resized, add Height and Width columns with its size when labelled."
        )
    return edges.astype(np.int32)


def _goes_along_rows(
    objects: list[tuple[Entry, str, np.ndarray]], heading: str, path: Path
) -> bool:
    """Both orders are in use. Unless an image is square, its runs touch in only one of them."""
    down = along = 0
    for entry, _, edges in objects:
        in_columns, in_rows = (_touches_next(edges, step) for step in entry.mask_size())
        down += int((in_columns & ~in_rows).sum())
        along += int((in_rows & ~in_columns).sum())
    if max(down, along) > 10 * min(down, along) + 5:
        return along > down
    if objects and heading not in ALONG_ROWS:
        raise InputError(
            f"{path} doesn't show which way its runs go. Rename their column to EncodedPixels if "
            "they go down the image's columns, or to annotation if they go along its rows."
        )
    return ALONG_ROWS.get(heading, False)
