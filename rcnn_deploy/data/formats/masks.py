"""Images with instance masks: one picture for each image, or one for each object."""

from __future__ import annotations

import re
from pathlib import Path

import cv2
import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.data.folder import CLASS_FOLDER, Folder, fold
from rcnn_deploy.data.geometry import Runs
from rcnn_deploy.data.labels import DEFAULT_CLASS, Entry, Label, Reading
from rcnn_deploy.data.mask_images import COLOUR, WHITE, read_values, split_objects
from rcnn_deploy.data.parsing import read_lines

MASK_ENDING = re.compile(r"(?<=.)[_.-](masks?|seg|instances?|labels?|gt)$", re.IGNORECASE)
NAME_FILES = ("labelmap.txt", "class_names.txt", "classes.txt", "labels.txt")
BACKGROUND = ("_background_", "__background__", "background", "bg")


def read(folder: Folder, reading: Reading) -> None:
    entries: dict[Path, Entry] = {}
    white: list[tuple[Entry, Label]] = []
    class_maps = {
        folder.stem_key(path): path
        for path in folder.files
        if is_image_file(path) and any(map(CLASS_FOLDER.fullmatch, folder.key(path)[:-1]))
    }
    files = _mask_files(folder)
    names = _class_names(folder) if files else {}
    reading.class_names = list(names.values()) if class_maps else []
    only_class = next(iter(names.values())) if len(names) == 1 else DEFAULT_CLASS
    if len(names) > 1 and not class_maps:
        text = "Classes are listed, but no SegmentationClass masks assign them; one class was used"
        reading.problems.add(text, folder.given)
    for path, stem in files.items():
        values = read_values(path, path)
        image, one_object = _image_of(path, stem, folder)
        size = (values.shape[0], values.shape[1])
        entry = Entry(path, stem, image, [], size, folder.split_of(path))
        entry = entries.setdefault(image if image and one_object else path, entry)
        if entry.size != size:
            raise InputError(f"{path} and {entry.source} differ in size. Export them again.")
        objects = split_objects(values > 0 if one_object else values, path)
        _refuse_soft_edges(objects, values, path)
        labels = [Label(only_class, shape=runs) for runs in objects.values()]
        if class_maps:
            _classify(labels, class_maps.get(folder.stem_key(path, stem)), names, path)
        entry.labels += labels
        if list(objects) == [WHITE]:
            white.append((entry, labels[0]))
    reading.entries += entries.values()
    reading.masks.update(files)
    if not class_maps and len(white) == sum(len(entry.labels) for entry in entries.values()):
        for entry, label in white:
            _split_patches(entry, label, reading)


def _mask_files(folder: Folder) -> dict[Path, str]:
    """Each mask, and the stem of the image it would belong to."""
    files = {}
    for path in filter(is_image_file, folder.given_files("")):
        stem = MASK_ENDING.sub("", path.stem)
        if folder.is_mask(path):
            files[path] = path.stem if folder.image_at(folder.stem_key(path)) else stem
        elif stem != path.stem and folder.image_at(folder.stem_key(path, stem)):
            files[path] = stem
    return files


def _image_of(path: Path, stem: str, folder: Folder) -> tuple[Path | None, bool]:
    """The image, and whether the mask is one of a folder that has a file for each object."""
    key = folder.stem_key(path, stem)
    if not folder.image_at(key):
        # masks/NAME/*.png, or NAME/masks/*.png beside NAME/images/NAME.png
        for owner in (key[:-1], (*key[:-1], *key[-2:-1])):
            if image := folder.image_at(owner):
                return image, True
    return folder.image_for(path, stem=stem), False


def _refuse_soft_edges(objects: dict[int, Runs], values: np.ndarray, path: Path) -> None:
    """Smoothing leaves many values that hardly ever touch a pixel of the same value."""
    if len(objects) < 8:
        return
    corner = values[:-1, :-1]
    solid = (corner == values[1:, :-1]) & (corner == values[:-1, 1:]) & (corner == values[1:, 1:])
    if 2 * np.count_nonzero(np.unique(corner[solid])) < len(objects):
        raise InputError(
            f"{path} has {len(objects)} values, most of them on stray pixels, so it was smoothed "
            "or compressed. Export it with one flat value for each object."
        )


def _split_patches(entry: Entry, label: Label, reading: Reading) -> None:
    assert isinstance(label.shape, Runs)
    count, patches = cv2.connectedComponents(np.ascontiguousarray(label.shape.mask(), np.uint8))
    if count > 2:
        objects = split_objects(patches, entry.source).values()
        entry.labels = [Label(label.name, shape=runs) for runs in objects]
        text = "Black and white masks were split into one object for each separate patch"
        reading.problems.add(text, entry.source)


def _class_names(folder: Folder) -> dict[int, str]:
    """The class for each value of a class mask, without the background."""
    for wanted in NAME_FILES:
        for path in (path for path in folder.nearby if fold(path.name) == wanted):
            lines = [line for line in read_lines(path) if line != "__ignore__" and line[0] != "#"]
            # CVAT's form is name:red,green,blue::
            coloured = [re.fullmatch(r"(.+):(\d{1,3}),(\d{1,3}),(\d{1,3}):.*", s) for s in lines]
            if all(coloured):
                packed = {int(m[2]) << 16 | int(m[3]) << 8 | int(m[4]): m[1] for m in coloured if m}
                return {COLOUR | colour: name for colour, name in packed.items() if colour}
            return dict(enumerate(lines[fold(lines[0]) in BACKGROUND :], start=1))
    return {}


def _classify(labels: list[Label], path: Path | None, names: dict[int, str], mask: Path) -> None:
    """Give each object the class that most of its pixels have in the class mask."""
    if path is None:
        raise InputError(f"{mask} has no class mask, as the others do. Add one, or remove it.")
    classes = read_values(path, path)
    for label in labels:
        assert isinstance(label.shape, Runs)
        if classes.shape != (label.shape.height, label.shape.width):
            raise InputError(f"{path} and {mask} differ in size. Export them again.")
        pixels, (top, left) = label.shape.crop()
        under = classes[top : top + pixels.shape[0], left : left + pixels.shape[1]][pixels]
        values, counts = np.unique(under[under > 0], return_counts=True)
        value = int(values[counts.argmax()]) if len(values) else 0
        if 0 < value <= WHITE and min(names, default=0) > COLOUR:
            value = COLOUR | value * 0x010101  # A mask with only greys in it, in a list of colours.
        if value and names and value not in names:
            raise InputError(
                f"{path} has the unknown class value {value & ~COLOUR}. Add it to the class list."
            )
        label.name = names.get(value, str(value & ~COLOUR)) if value else ""
