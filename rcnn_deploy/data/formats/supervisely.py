"""Supervisely: a JSON file for each image in ann/, and the classes in the project's meta.json."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files import embedded
from rcnn_deploy.data.files.limits import MAX_TEXT_BYTES
from rcnn_deploy.data.files.parsing import LabelFile, read_json
from rcnn_deploy.data.files.schemas import Coordinate, Offset, Point, Record, Side, check
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label, Reading
from rcnn_deploy.data.labels.geometry import Box, bounds, polygon, rectangle
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.labels.parts import (
    join_groups,
    join_segmentations,
    mask_from_picture,
    with_holes,
)

WITHOUT_AREA = ("point", "line", "graph")


class Class(Record):
    title: str
    shape: str = "any"


class Size(Record):
    height: Side
    width: Side


class Document(Record):
    size: Size
    objects: list[dict[str, Any]]


class Figure(Record):
    classTitle: str
    geometryType: str | None = None
    instance: str | None = None


class Rings(Record):
    exterior: list[Point]
    interior: list[list[Point]] | None = None


class Parts(Record):
    parts: list[Rings]


class Corners(Record):
    exterior: tuple[Point, Point]


class OrientedBox(Record):
    points: tuple[Point, Point]
    angle: Coordinate


class Bitmap(Record):
    data: str
    origin: tuple[Offset, Offset]


def recognises(file: LabelFile) -> bool:
    return isinstance(file.record.get("size"), dict) and "objects" in file.record


def is_companion(path: Path) -> bool:
    """Whether a project has this file beside its labels."""
    name, parent = fold(path.name), fold(path.parent.name)
    return name in ("meta.json", "key_id_map.json") or parent in ("img_info", "meta")


def read(paths: Sequence[Path], reading: Reading) -> None:
    projects: dict[Path, dict[str, str]] = {}
    for path in paths:
        if path.parent not in projects:
            shapes = projects[path.parent] = _class_shapes(path)
            reading.class_names += [name for name in shapes if shapes[name] not in WITHOUT_AREA]
        content = read_json(path)
        if "figures" in content or "frames" in content:
            raise InputError(
                f"{path} labels a Supervisely video, which can't be read. "
                "Convert the project to one of images, and export that."
            )
        document = check(Document, content, path)
        # The file is a.jpg.json, or in old projects a.json.
        stem = Path(path.stem).stem if is_image_file(path.stem) else path.stem
        image = reading.folder.image_for(path, path.stem, stem)
        size = (document.size.height, document.size.width)
        entry = Entry(path, path.stem, image, [], size, reading.folder.split_of(path))
        parts = []
        for index, record in enumerate(document.objects):
            figure = check(Figure, record, path, "objects", index)
            kind = figure.geometryType or projects[path.parent].get(figure.classTitle)
            if kind in WITHOUT_AREA:
                reading.problems.add(NO_AREA_SHAPES, path)
            else:
                label = _read_figure(figure.classTitle, kind, record, entry, index)
                id_name = "id" if "id" in record else "key"
                label.origin = Origin.of(path, "object", index + 1, record.get(id_name), id_name)
                parts.append((figure.instance, label))
        entry.labels = join_groups(parts, entry)
        reading.entries.append(entry)


def _class_shapes(path: Path) -> dict[str, str]:
    """Each class's kind of shape, by PROJECT/meta.json for PROJECT/DATASET/ann/a.jpg.json."""
    project = path.absolute().parent.parent.parent
    while project.name == "datasets" and (project.parent / "ann").is_dir():  # A nested dataset.
        project = project.parent.parent
    for file in project.glob("meta.[jJ][sS][oO][nN]"):
        if isinstance(content := read_json(file), dict) and "classes" in content:
            classes = check(list[Class], content["classes"], file, "classes")
            return {each.title: each.shape for each in classes}
    return {}


def _read_figure(
    name: str, kind: str | None, record: dict[str, Any], entry: Entry, index: int
) -> Label:
    place = (entry.source, "objects", index)
    match kind:
        case "rectangle":
            corners = check(Corners, record.get("points"), *place, "points")
            return Label(name, box=_box(corners.exterior))
        case "oriented_bbox":
            turned = check(OrientedBox, record, *place)
            return Label(name, (rectangle(_box(turned.points), turned.angle),), fillable=True)
        case "bitmap" | "alpha_mask":
            bitmap = check(Bitmap, record.get("bitmap"), *place, "bitmap")
            picture = embedded.decode(bitmap.data, entry.source)
            with suppress(zlib.error):  # The PNG need not be compressed again.
                picture = zlib.decompressobj().decompress(picture, MAX_TEXT_BYTES)
            return Label(name, mask_from_picture(picture, entry, *bitmap.origin[::-1]))
        case "polygon":
            parts = [check(Rings, record.get("points"), *place, "points")]
        case "multipolygon":
            parts = check(Parts, record, *place).parts or [Rings(exterior=[])]
        case _:
            raise InputError(
                f"{entry.source}: objects.{index} has the geometryType {kind!r:.40}, which can't "
                "be read. Convert its class to polygons, bitmaps or rectangles."
            )
    shapes = [
        with_holes(polygon(part.exterior), [polygon(hole) for hole in part.interior or ()], entry)
        for part in parts
    ]
    return Label(name, join_segmentations(shapes, entry))


def _box(corners: tuple[Point, Point]) -> Box:
    """The corners are pixels, and both lie inside the box."""
    x1, y1, x2, y2 = bounds(corners)
    return x1, y1, x2 + 1, y2 + 1
