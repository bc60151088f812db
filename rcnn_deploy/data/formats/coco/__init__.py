"""COCO JSON, as written by COCO itself, Roboflow, CVAT, Label Studio and LabelMe."""

from __future__ import annotations

import math
from array import array
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.masks import RleMask, run_lengths
from rcnn_deploy.core.pictures.limits import MAX_LABELLED_PIXELS
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.parsing import LabelFile
from rcnn_deploy.data.files.schemas import Category, Coordinate, Record, RunLength, Side, check
from rcnn_deploy.data.files.slow_steps import track_if_slow
from rcnn_deploy.data.formats.coco import panoptic
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label, Reading
from rcnn_deploy.data.labels.geometry import Box, Segmentation, extent, rectangle
from rcnn_deploy.data.labels.origins import Origin

ENDLESS_BOX = "Objects whose box is infinite or not a number were skipped"


class NestedCategory(Category):
    supercategory: str | None = None


class Image(Record):
    id: str
    file_name: str
    height: Side | None = None
    width: Side | None = None


class Annotation(Record):
    id: Any = None
    image_id: str
    category_id: int
    bbox: list[Coordinate] | None = None
    segmentation: Any = None
    iscrowd: bool | None = False
    attributes: Any = None


class Document(Record):
    images: list[Any]
    annotations: list[Any]
    categories: list[NestedCategory]
    info: Any = None


class Rle(Record):
    size: tuple[Side, Side]
    counts: Any


def recognises(file: LabelFile) -> bool:
    return "annotations" in file.record and ("categories" in file.record or "images" in file.record)


def read(file: LabelFile, reading: Reading) -> None:
    content, path = file.record, file.path
    if panoptic.recognises(content):
        content = panoptic.as_instances(content, path, reading)
    document = check(Document, content, path)
    names: dict[int, str] = {}
    for category in sorted(document.categories, key=lambda category: category.id):
        if names.setdefault(category.id, category.name) != category.name:
            raise InputError(
                f"{path}: category id {category.id} is both {names[category.id]!r} and "
                f"{category.name!r}. Give each class its own id."
            )
    entries = _read_images(document, path, reading.folder)
    labels, from_cvat = [], False
    records = track_if_slow("Reading objects", document.annotations, len(document.annotations))
    for index, record in enumerate(records):
        endless = _drop_endless_box(record)
        annotation = check(Annotation, record, path, "annotations", index)
        record.clear()  # The parsed file shrinks as the labels grow.
        entry = entries.get(annotation.image_id)
        if entry is None:
            reading.problems.add("Objects of images that the file doesn't list were skipped", path)
            continue
        if annotation.category_id not in names:
            raise InputError(
                f"{entry.title} has an object of the unknown class id {annotation.category_id}. "
                "Add it to the file's categories."
            )
        from_cvat |= isinstance(annotation.attributes, dict) and "occluded" in annotation.attributes
        label = _read_label(annotation, names[annotation.category_id], entry, index)
        if label is None:
            reading.problems.add(ENDLESS_BOX if endless else NO_AREA_SHAPES, entry.title)
        else:
            entry.labels.append(label)
            labels.append(label)

    # CVAT sets iscrowd to say "stored as a mask".
    masks = [label for label in labels if isinstance(label.segmentation, RleMask)]
    if from_cvat and masks and all(label.crowd for label in masks):
        for label in masks:
            label.crowd = False
        text = "CVAT marks every mask as a crowd; they were read as ordinary objects"
        reading.problems.add(text, path, len(masks))

    # Roboflow adds an unused parent category, whose name a real class may share.
    used = {label.name for label in labels}
    parents = {c.supercategory for c in document.categories if c.supercategory != c.name}
    declared = list(names.values())
    if (
        0 in names
        and names[0] in parents
        and (declared[0] not in used or declared[0] in declared[1:])
    ):
        del declared[0]
    reading.class_names += declared
    reading.entries += entries.values()


def _drop_endless_box(record: Any) -> bool:
    """Exporters give an empty polygon the extent Infinity, which JavaScript writes as null."""
    box = record.get("bbox") if isinstance(record, dict) else None
    if not isinstance(box, list):
        return False
    if endless := any(v is None or (type(v) is float and not math.isfinite(v)) for v in box):
        del record["bbox"]
    return endless


def _read_images(document: Document, path: Path, folder: Folder) -> dict[str, Entry]:
    studio = isinstance(document.info, dict) and document.info.get("contributor") == "Label Studio"
    split = folder.split_of(path, by_name=True)
    entries: dict[str, Entry] = {}
    for index, record in enumerate(document.images):
        image = check(Image, record, path, "images", index)
        if image.id in entries and entries[image.id].name != image.file_name:
            raise InputError(
                f"{path}: image id {image.id} is both {entries[image.id].name} and "
                f"{image.file_name}. Give each image its own id."
            )
        found = folder.image_named(image.file_name, path)
        size = (image.height or 0, image.width or 0)
        entries[image.id] = Entry(path, image.file_name, found, [], size, split, stretched=studio)
    return entries


def _read_label(annotation: Annotation, name: str, entry: Entry, index: int) -> Label | None:
    segmentation = _read_segmentation(annotation.segmentation, entry, index)
    box: Box | None = None
    if annotation.bbox:
        if len(annotation.bbox) != 4:
            raise InputError(
                f"{entry.source}: annotations.{index}.bbox has {len(annotation.bbox)} numbers. "
                "It should be [x, y, width, height]."
            )
        x, y, width, height = annotation.bbox
        box = (x, y, x + width, y + height)
        if segmentation is None and isinstance(annotation.attributes, dict):
            place = (entry.source, "annotations", index, "rotation")  # CVAT's, in degrees
            if rotation := check(Coordinate, annotation.attributes.get("rotation", 0), *place):
                box = extent((rectangle(box, math.radians(rotation)),))
    if box is None and segmentation is None:
        return None
    origin = Origin.of(entry.source, "annotation", index + 1, annotation.id)
    return Label(name, segmentation, box, bool(annotation.iscrowd), origin=origin)


def _read_segmentation(value: Any, entry: Entry, index: int) -> Segmentation | None:
    place = (entry.source, "annotations", index, "segmentation")
    if not value:
        return None
    if isinstance(value, dict):
        return _read_runs(check(Rle, value, *place), entry, index)
    if not isinstance(value, tuple):
        flat = isinstance(value, list) and not isinstance(value[0], list)
        parts = check(list[list[Coordinate]], [value] if flat else value, *place)
        value = tuple(array("d", part) for part in parts)
    for part in value:
        if len(part) % 2:
            raise InputError(
                f"{entry.source}: a polygon in annotations.{index} has an odd number of "
                "coordinates. It should be [x1, y1, x2, y2, ...]."
            )
    return value if any(value) else None


def _read_runs(rle: Rle, entry: Entry, index: int) -> RleMask:
    place = f"{entry.source}: the mask of annotations.{index}"
    height, width = rle.size
    if not 0 < height * width <= MAX_LABELLED_PIXELS:
        raise InputError(
            f"{place} is {width}x{height}. It must have 1 to {MAX_LABELLED_PIXELS:,} pixels."
        )
    entry.size = entry.size or rle.size
    if rle.size != entry.size:
        raise InputError(
            f"{place} is {width}x{height}, but {entry.name} is stated as "
            f"{entry.size[1]}x{entry.size[0]}. A mask's size is [height, width]."
        )
    if isinstance(rle.counts, str):
        try:
            lengths = run_lengths(rle.counts)
        except ValueError:
            raise InputError(f"{place} is not COCO run-length text. Export again.") from None
    else:
        counts = check(list[RunLength], rle.counts, entry.source, "annotations", index, "counts")
        lengths = np.array(counts, np.int64)
    if lengths.sum() != height * width or lengths.min() < 0:
        raise InputError(f"{place} has runs that don't add up to {width}x{height}. Export again.")
    return RleMask.from_edges(np.cumsum(lengths), height, width)
