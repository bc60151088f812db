"""Pascal VOC and LabelImg XML, with the instance masks in SegmentationObject where present."""

from array import array
from itertools import compress, count
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.folder import Folder, Key, path_parts
from rcnn_deploy.data.files.limits import MAX_OBJECTS
from rcnn_deploy.data.files.mask_images import (
    MaskFile,
    is_scattered,
    read_mask_files,
    split_patches,
)
from rcnn_deploy.data.files.parsing import LabelFile, read_text
from rcnn_deploy.data.files.schemas import Coordinate, check, coordinates
from rcnn_deploy.data.labels.entries import Entry, Label, Reading
from rcnn_deploy.data.labels.geometry import Box, polygon
from rcnn_deploy.data.labels.origins import Origin

# The least box IoU at which a mask is taken to be an object's.
MIN_OVERLAP = 0.3
# The same for one patch of a mask to be a whole object.
MIN_PATCH_OVERLAP = 0.7


def recognises(file: LabelFile) -> bool:
    return file.xml.tag == "annotation"


def finish(from_zero: list[bool], reading: Reading) -> None:
    """Settle what takes every file to tell: where pixels count from, the splits and the masks."""
    for entry in compress(reading.entries, from_zero):
        reading.problems.add(
            "Files count pixels from 0, so all boxes were read that way", entry.source
        )
    if not any(from_zero):
        for label in (label for entry in reading.entries for label in entry.labels):
            _count_from_one(label)
    folder = reading.folder
    masks = {} if reading.options.boxes_only else folder.masks
    splits = _listed_splits(folder, ("segmentation", "main") if masks else ("main", "segmentation"))
    keys = [folder.stem_key(entry.source) for entry in reading.entries]
    decoded = read_mask_files([masks[key] for key in keys if key in masks])
    for entry, key in zip(reading.entries, keys, strict=True):
        entry.split = splits.get(key, entry.split)
        if key in masks:
            _attach_masks(entry, masks[key], decoded[masks[key]], reading)


def _fields(element: ElementTree.Element | None) -> dict[str, Any]:
    """The text of the direct children, which leaves out the boxes of an object's parts."""
    children = () if element is None else element
    return {child.tag: text for child in children if (text := (child.text or "").strip())}


def read(file: LabelFile, reading: Reading) -> bool:
    """Add the file's image. Return whether it shows that pixels count from 0."""
    root, path, folder = file.xml, file.path, reading.folder
    stated = _fields(root).get("filename", "")
    image = folder.image_for(path, stated) or folder.image_named(stated, path)
    height, width = coordinates(_fields(root.find("size")), "height? width?", path, "size")
    objects = enumerate(root.findall("object"))
    labels = [_read_object(element, (path, "object", index)) for index, element in objects]
    for number, label in enumerate(labels, start=1):
        label.origin = Origin(path, "object", number)
    claimed = (round(max(height, 0)), round(max(width, 0)))
    reading.entries.append(
        Entry(path, stated or path.stem, image, labels, claimed, folder.split_of(path))
    )
    # Many tools do, against the format. One tool wrote the dataset, so one file tells for all.
    boxes = (label.box for label in labels if label.box and any(label.box))
    at_zero = any(0 <= edge < 1 for box in boxes for edge in box[:2])
    return at_zero or root.findtext("owner/name") == "Label Studio"


def _read_object(element: ElementTree.Element, place: tuple[Any, ...]) -> Label:
    own, corners, points = map(_fields, (element, element.find("bndbox"), element.find("polygon")))
    x1, y1, x2, y2 = coordinates(corners, "xmin ymin xmax ymax", *place, "bndbox")
    is_difficult = own.get("difficult", "").lower() in ("1", "true")
    label = Label(own.get("name", ""), box=(x1, y1, x2, y2), crowd=is_difficult)
    if values := points and check(dict[str, Coordinate], points, *place, "polygon"):
        numbers = range(1, (len(values) + 1) // 2 + 1)
        try:
            label.segmentation = (polygon((values[f"x{n}"], values[f"y{n}"]) for n in numbers),)
        except KeyError as tag:
            raise InputError(f"{place[0]}: a polygon has no {tag}. Export again.") from None
    return label


def _count_from_one(label: Label) -> None:
    """The first pixel is 1, and a box includes its last row and column."""
    assert label.box is not None
    label.box = (label.box[0] - 1, label.box[1] - 1, *label.box[2:])
    if isinstance(parts := label.segmentation, tuple):
        label.segmentation = tuple(array("d", [value - 1 for value in part]) for part in parts)


def _listed_splits(folder: Folder, tasks: tuple[str, str]) -> dict[Key, str]:
    """Each image's split by ImageSets/TASK/*.txt, for the first of `tasks` that has lists."""
    for task in tasks:
        lists = [
            path
            for path in folder.files
            if path.suffix.lower() == ".txt" and folder.key(path)[-3:-1] == ("imagesets", task)
        ]
        splits = {}
        for name, split in (("test", "test"), ("train", "train"), ("val", "val")):
            for path in (path for path in lists if fold(path.stem) == name):
                base = folder.stem_key(path.parents[1])[:-1]
                for line in read_text(path).splitlines():
                    splits[(*base, *map(fold, path_parts(line)))] = split
        if splits:
            return splits
    return {}


def _attach_masks(entry: Entry, path: Path, file: MaskFile, reading: Reading) -> None:
    """Value N is the Nth object's mask. Where the boxes deny that, go by their overlap."""
    height, width = file.size
    if entry.size not in (None, (height, width)):
        raise InputError(
            f"{path} is {width}x{height}, which is not the size stated in {entry.source}. "
            "Export both again, or pass --boxes-only."
        )
    entry.size = (height, width)
    masks = dict(file.objects)
    pairs = [
        (label, label.box, number)
        for number, label in enumerate(entry.labels[:MAX_OBJECTS], start=1)
        if label.box
    ]
    _split_classes(masks, [box for _, box, _ in pairs], path)
    boxes = {value: runs.box() for value, runs in masks.items()}
    if all(box_iou(box, boxes[n]).item() >= 0.5 for _, box, n in pairs if n in boxes):
        for label, _, number in pairs:
            label.segmentation = masks.pop(number, label.segmentation)
    _match_by_overlap([(label, box) for label, box, _ in pairs if not label.segmentation], masks)
    if masks:
        reading.problems.add("Masks that match no object in the XML were skipped", path, len(masks))


def _split_classes(masks: dict[int, RleMask], boxes: list[Box], path: Path) -> None:
    """A value whose patches fill different boxes is a class. Put its patches in its place."""
    corners = np.array(boxes)
    unused = count(max(0, len(boxes), *masks) + 1)
    for value in [value for value, runs in masks.items() if len(boxes) > 1 and is_scattered(runs)]:
        patches = split_patches(masks[value], path)
        overlaps = (box_iou(patch.box(), corners) for patch in patches)
        if len({row.argmax() for row in overlaps if row.max() >= MIN_PATCH_OVERLAP}) > 1:
            del masks[value]
            masks.update(zip(unused, patches, strict=False))


def _match_by_overlap(labels: list[tuple[Label, Box]], masks: dict[int, RleMask]) -> None:
    """Give labels their masks, the surest pair first, and remove those from `masks`."""
    if not masks:
        return
    values = list(masks)
    boxes = np.array([runs.box() for runs in masks.values()])
    best = []
    for index, (_, box) in enumerate(labels):
        overlaps = box_iou(box, boxes)[0]
        best.append((-overlaps.max(), index, values[overlaps.argmax()]))
    for negated, index, value in sorted(best):
        if -negated >= MIN_OVERLAP and value in masks:
            labels[index][0].segmentation = masks.pop(value)
