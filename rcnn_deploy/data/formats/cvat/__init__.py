"""CVAT's own XML, which its export dialog calls "CVAT for images 1.1" or "for video"."""

import math
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.layout import split_named
from rcnn_deploy.data.files.parsing import LabelFile, read_start
from rcnn_deploy.data.files.schemas import (
    Offset,
    Point,
    Record,
    RunLength,
    Side,
    check,
    coordinates,
)
from rcnn_deploy.data.formats.cvat import video
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label, Reading
from rcnn_deploy.data.labels.geometry import ellipse, polygon, rectangle
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.labels.parts import join_groups, mask_from_rows

ROOT = re.compile(r"<annotations[\s>].*<(version|meta|image|track)[\s>]", re.DOTALL)
WITH_AREA = ("box", "polygon", "ellipse", "mask")


class Image(Record):
    name: str
    subset: str = ""
    height: Side = 0
    width: Side = 0


class Mask(Record):
    rle: list[RunLength]
    left: Offset
    top: Offset
    width: Side
    height: Side


def recognises(file: LabelFile) -> bool:
    return ROOT.search(read_start(file.path)) is not None


def read(file: LabelFile, reading: Reading) -> None:
    root, path, folder = file.xml, file.path, reading.folder
    reading.class_names += [
        declared.findtext("name", "")
        for declared in root.iterfind("meta/*/labels/label")
        # Older versions state no type, and call a rectangle a bbox. Keypoints have a parent.
        if declared.findtext("type", "any") in ("any", "rectangle", "bbox", *WITH_AREA)
        and not declared.findtext("parent")
    ]
    pictures = chain(_images(root, path, folder), video.frames(root, path, folder, reading))
    for entry, shapes in pictures:
        parts = []
        for number, shape in enumerate(shapes):
            if shape.tag not in WITH_AREA:
                if shape.tag != "tag":
                    text = "Cuboids were skipped" if shape.tag == "cuboid" else NO_AREA_SHAPES
                    reading.problems.add(text, entry.title)
            elif entry.image or entry.size:  # Otherwise it is reported as missing.
                group = shape.get("group_id", "0")
                label = _read_shape(shape, entry, (entry.title, shape.tag, number))
                label.origin = _origin(shape, number + 1, path)
                parts.append((None if group == "0" else group, label))
        entry.labels = join_groups(parts, entry)
        reading.entries.append(entry)


def _images(root: Element, path: Path, folder: Folder) -> Iterator[tuple[Entry, list[Element]]]:
    task_subset = root.findtext("meta/*/subset", "")
    for index, element in enumerate(root.iterfind("image")):
        image = check(Image, element.attrib, path, "image", index)
        # A project's export has a folder for each subset. A video's frames have no suffix.
        name = f"{image.subset}/{image.name}" if image.subset else image.name
        found = folder.image_named(name, path) or folder.image_named(f"{name}.png", path)
        found = found or folder.image_for(path, stem=image.name)
        split = split_named((image.subset or task_subset,)) or folder.split_of(path, by_name=True)
        yield Entry(path, name, found, [], (image.height, image.width), split), list(element)


def _origin(shape: Element, position: int, path: Path) -> Origin:
    """A shape on a photo has an id only as one of a group."""
    if track := shape.get("track_id"):
        return Origin.of(path, "shape", position, track, "track id")
    group = shape.get("group_id")
    return Origin.of(path, "shape", position, None if group == "0" else group, "group_id")


def _read_shape(shape: Element, entry: Entry, place: tuple[Any, ...]) -> Label:
    name = shape.get("label", "")
    match shape.tag:
        case "box":
            x1, y1, x2, y2, degrees = coordinates(shape.attrib, "xtl ytl xbr ybr rotation?", *place)
            if not degrees % 360:
                return Label(name, box=(x1, y1, x2, y2))
            return Label(name, (rectangle((x1, y1, x2, y2), math.radians(degrees)),), fillable=True)
        case "ellipse":
            x, y, rx, ry, degrees = coordinates(shape.attrib, "cx cy rx ry rotation?", *place)
            return Label(name, (ellipse(x, y, rx, ry, math.radians(degrees)),))
        case "polygon":
            pairs = [pair.split(",") for pair in shape.get("points", "").split(";") if pair.strip()]
            return Label(name, (polygon(check(list[Point], pairs, *place, "points")),))
    fields = {**shape.attrib, "rle": shape.get("rle", "").split(",")}
    return Label(name, _read_mask(check(Mask, fields, *place), entry))


def _read_mask(mask: Mask, entry: Entry) -> RleMask:
    """The runs go along the rows of the mask's window, and the first is of background."""
    edges = np.cumsum(mask.rle)
    # Some versions leave the window's last row and column out of its size.
    short = int(edges[-1] == (mask.width + 1) * (mask.height + 1))
    if not 0 < edges[-1] == (mask.width + short) * (mask.height + short):
        raise InputError(
            f"{entry.title} has a mask whose runs don't add up to {mask.width}x{mask.height}. "
            "Export it again."
        )
    paired = edges[: len(edges) // 2 * 2]
    return mask_from_rows(paired, mask.width + short, entry, mask.top, mask.left)
