"""LabelMe: one JSON file for each image."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.dataset import Instance, Sample
from rcnn_deploy.data.files import embedded
from rcnn_deploy.data.files.mask_images import read_values
from rcnn_deploy.data.files.parsing import LabelFile
from rcnn_deploy.data.files.schemas import Point, Record, Side, check
from rcnn_deploy.data.formats.target import AddLabels, Target
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label, Reading, clean_name
from rcnn_deploy.data.labels.geometry import Polygon, bounds, ellipse, extent, polygon, rectangle
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.labels.parts import join_segmentations, mask_from_patch

WITHOUT_AREA = ("point", "points", "line", "linestrip")
IGNORE = "__ignore__"
CROWDS = f"Crowds and difficult objects became {IGNORE} regions, since LabelMe can't mark them"
# For `labelme --labels`.
CLASS_LIST = "labels.txt"
# LabelMe opens no photo in another Pillow mode, such as CMYK or 16-bit grey.
IMAGE_MODES = ("1", "L", "P", "RGB", "RGBA", "LA", "PA")


class Part(Record):
    label: str
    points: list[Point]
    group_id: str | None = None
    shape_type: str | None = None
    mask: str | None = None
    crowd_of: str | None = None  # Our own key: the class of an ignored region.


class Document(Record):
    shapes: list[Part]
    imagePath: str | None = None
    imageData: str | None = None
    imageHeight: Side | None = None
    imageWidth: Side | None = None
    rcnn_deploy_classes: tuple[str, ...] = ()  # LabelMe keeps the keys that it doesn't know.


def recognises(file: LabelFile) -> bool:
    return "shapes" in file.record and ("imagePath" in file.record or "imageData" in file.record)


def read(file: LabelFile, reading: Reading) -> None:
    path, folder = file.path, reading.folder
    document = check(Document, file.record, path)
    name = document.imagePath or path.stem
    image = folder.image_for(path, name)
    if image is None and document.imageData:
        image = embedded.extract(document.imageData, path)
    image = image or folder.image_named(name, path)
    size = (document.imageHeight or 0, document.imageWidth or 0)
    entry = Entry(path, name, image, [], size, folder.split_of(path))
    reading.entries.append(entry)
    reading.class_names = list(dict.fromkeys([*reading.class_names, *document.rcnn_deploy_classes]))

    groups: dict[tuple[str, str | int], list[Part]] = {}
    origins: dict[tuple[str, str | int], Origin] = {}
    for index, part in enumerate(document.shapes):
        if part.shape_type in WITHOUT_AREA:
            reading.problems.add(NO_AREA_SHAPES, path)
        else:
            key = clean_name(part.label), index if part.group_id is None else part.group_id
            groups.setdefault(key, []).append(part)
            origins.setdefault(key, Origin.of(path, "shape", index + 1, part.group_id, "group_id"))
    for (name, group), parts in groups.items():
        crowd_of = parts[0].crowd_of if name == IGNORE else None
        label = _join(crowd_of or name, parts, entry)
        entry.labels.append(replace(label, crowd=bool(crowd_of), origin=origins[name, group]))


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


def _mask(part: Part, entry: Entry) -> RleMask:
    """Place the shape's small picture, whose top left corner is its first point, rounded."""
    if not (part.mask and part.points and entry.size):
        raise InputError(
            f"{entry.source} has a mask shape, but not its pixels, its place or the image's size. "
            "Save it again in LabelMe."
        )
    patch = read_values(embedded.decode(part.mask, entry.source), f"A mask in {entry.source}")
    left, top = map(round, part.points[0])
    return mask_from_patch(patch != 0, entry, top, left)


@contextmanager
def write(target: Target, split: str) -> Iterator[AddLabels]:
    """A file beside each photo, in ASCII with escapes, which no system's encoding can garble."""

    def add(sample: Sample, name: str) -> None:
        numbered = enumerate(sample.instances, start=1)
        document: dict[str, Any] = {
            "version": "5.5.0",
            "flags": {},
            "shapes": [shape for n, i in numbered for shape in _shapes(i, n, sample.path, target)],
            "imagePath": name,
            "imageData": None,
            "imageHeight": sample.height,
            "imageWidth": sample.width,
            "rcnn_deploy_classes": target.class_names,
            **({"description": target.credit} if target.credit else {}),
        }
        path = (target.folder / split / name).with_suffix(".json")
        write_bytes(path, json.dumps(document).encode())

    write_bytes(target.folder / CLASS_LIST, "\n".join([*target.class_names, ""]).encode())
    yield add


def _shapes(instance: Instance, group: int, photo: Path, target: Target) -> list[dict[str, Any]]:
    if instance.segmentation:
        outlines = [ring.tolist() for ring in target.rings(instance.segmentation, photo)]
    else:
        outlines = [[instance.box[:2], instance.box[2:]]]
    score = "" if instance.score is None else f", score {instance.score:.2f}"
    shape: dict[str, Any] = {
        "label": target.class_names[instance.class_id],
        "group_id": group if len(outlines) > 1 else None,
        "description": (target.credit or "") + score,
        "shape_type": "polygon" if instance.segmentation else "rectangle",
        "flags": {},
    }
    if instance.crowd:
        target.changes.add(CROWDS, photo)
        shape |= {"label": IGNORE, "crowd_of": shape["label"]}
    return [shape | {"points": points} for points in outlines]
