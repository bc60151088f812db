"""LabelMe: one JSON file for each image."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import check_image_size
from rcnn_deploy.data.files import embedded
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.mask_images import read_values
from rcnn_deploy.data.files.parsing import Coordinate, Record, Side, check, stated_size
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label, Reading, clean_name
from rcnn_deploy.data.labels.geometry import (
    Polygon,
    Runs,
    ellipse,
    extent,
    polygon,
    rasterise,
    rectangle,
    union,
)
from rcnn_deploy.data.labels.objects import check_polygons

WITHOUT_AREA = ("point", "points", "line", "linestrip")


class Part(Record):
    label: str
    points: list[tuple[Coordinate, Coordinate]]
    group_id: str | None = None
    shape_type: str | None = None
    mask: str | None = None


class Document(Record):
    shapes: list[Part]
    imagePath: str | None = None
    imageData: str | None = None
    imageHeight: Side | None = None
    imageWidth: Side | None = None


def recognises(document: dict[str, Any]) -> bool:
    return "shapes" in document and ("imagePath" in document or "imageData" in document)


def read(content: dict[str, Any], path: Path, folder: Folder, reading: Reading) -> None:
    document = check(Document, content, path)
    name = document.imagePath or path.stem
    image = folder.image_for(path, name)
    if image is None and document.imageData:
        image = embedded.extract(document.imageData, path)
    image = image or folder.image_named(name, path)
    size = stated_size(document.imageHeight, document.imageWidth)
    entry = Entry(path, name, image, [], size, folder.split_of(path))
    reading.entries.append(entry)

    groups: dict[tuple[str, str | int], list[Part]] = {}
    for index, part in enumerate(document.shapes):
        if part.shape_type in WITHOUT_AREA:
            reading.problems.add(NO_AREA_SHAPES, path)
        else:
            group = index if part.group_id is None else part.group_id
            groups.setdefault((clean_name(part.label), group), []).append(part)
    entry.labels = [_join(label, parts, entry) for (label, _), parts in groups.items()]


def _join(name: str, parts: list[Part], entry: Entry) -> Label:
    outlines = tuple(_outline(part, entry.source) for part in parts if part.shape_type != "mask")
    masks = [_mask(part, entry) for part in parts if part.shape_type == "mask"]
    if masks:
        if outlines := tuple(outline for outline in outlines if len(outline) >= 6):
            check_polygons(outlines, extent(outlines), entry.source)
            masks.append(rasterise(outlines, masks[0].height, masks[0].width))
        return Label(name, shape=union(masks))
    drawn = all(part.shape_type == "rectangle" for part in parts)
    if drawn and len(parts) == 1:
        return Label(name, extent(outlines), drawn=True)
    return Label(name, shape=outlines, drawn=drawn)


def _outline(part: Part, path: Path) -> Polygon:
    match part.shape_type, part.points:
        case "polygon" | "oriented_rectangle" | None, points:
            return polygon(points)
        case "rectangle", [_, _] | [_, _, _, _] as corners:
            return rectangle(extent((polygon(corners),)))
        case "circle", [centre, rim]:
            return ellipse(*centre, math.dist(centre, rim), math.dist(centre, rim))
    raise InputError(
        f"{path} has a shape of type {part.shape_type!r:.40} with {len(part.points)} points, "
        "which can't be read. Draw it again as a polygon."
    )


def _mask(part: Part, entry: Entry) -> Runs:
    """Place the shape's small picture, whose top left corner is its first point."""
    if not (part.mask and part.points and entry.size):
        raise InputError(
            f"{entry.source} has a mask shape, but not its pixels, its place or the image's size. "
            "Save it again in LabelMe."
        )
    height, width = entry.size
    check_image_size(height, width, f"The image of {entry.source}")
    patch = read_values(embedded.decode(part.mask, entry.source), f"A mask in {entry.source}")
    columns, rows = np.nonzero(patch.T)
    columns, rows = columns + int(part.points[0][0]), rows + int(part.points[0][1])
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    if not inside.any():
        return Runs.from_lengths([height * width], height, width)
    return Runs.from_pixels((columns * height + rows)[inside], height, width)
