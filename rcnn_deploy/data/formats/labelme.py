"""LabelMe: one JSON file for each image."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.files import embedded
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.mask_images import read_values
from rcnn_deploy.data.files.schemas import Point, Record, Side, check
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label, Reading, clean_name
from rcnn_deploy.data.labels.geometry import (
    Polygon,
    Runs,
    bounds,
    ellipse,
    extent,
    polygon,
    rectangle,
)
from rcnn_deploy.data.labels.parts import join_segmentations, mask_from_patch

WITHOUT_AREA = ("point", "points", "line", "linestrip")


class Part(Record):
    label: str
    points: list[Point]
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
    size = (document.imageHeight or 0, document.imageWidth or 0)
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
        return Label(name, join_segmentations([*masks, outlines], entry))
    fillable = all(part.shape_type == "rectangle" for part in parts)
    if fillable and len(parts) == 1:
        return Label(name, box=extent(outlines), fillable=True)
    return Label(name, outlines, fillable=fillable)


def _outline(part: Part, path: Path) -> Polygon:
    match part.shape_type, part.points:
        case "polygon" | "oriented_rectangle" | None, points:
            return polygon(points)
        case "rectangle", [_, _] | [_, _, _, _] as corners:
            return rectangle(bounds(corners))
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
    patch = read_values(embedded.decode(part.mask, entry.source), f"A mask in {entry.source}")
    left, top = map(int, part.points[0])
    return mask_from_patch(patch != 0, entry, top, left)
