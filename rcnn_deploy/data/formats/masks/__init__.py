"""Images with instance masks: one picture for each image, or one for each object."""

import re
from collections.abc import Set
from pathlib import Path

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.layout import (
    CELLPOSE_ENDING,
    CELLPOSE_MASKS,
    CLASS_FOLDER,
    MASK_ENDING,
    MASK_FOLDER,
)
from rcnn_deploy.data.files.mask_images import (
    COLOUR,
    WHITE,
    read_mask_files,
    split_patches,
    value_origin,
    value_text,
)
from rcnn_deploy.data.formats.masks.classes import class_names, hold_classes, is_no_class, name_of
from rcnn_deploy.data.labels.entries import DEFAULT_CLASS, Entry, Label, Reading
from rcnn_deploy.data.labels.geometry import shares_inside
from rcnn_deploy.data.labels.origins import Origin

SAYS_INSTANCES = re.compile(r"instance|object|ped", re.IGNORECASE)
# Where the corrections to what Cellpose predicted are saved. Its own masks then give way.
CORRECTED = ("_seg.npy", "rois.zip", "roiset.zip", ".roi")

# For each mask file, its image's entry and the pixels of each value.
Masks = dict[Path, tuple[Entry, dict[int, RleMask]]]


def read(_: list[Path], reading: Reading) -> None:
    folder = reading.folder
    class_maps = {folder.stem_key(path): path for path in _class_maps(folder, folder.files)}
    files = _mask_files(folder)
    if not files and (reading.options.data_format or not folder.given_files(*CORRECTED)):
        files = _predicted_mask_files(folder)
    only_classes = not files
    if only_classes:
        files = {path: _stem(path, folder) for path in _class_maps(folder, folder.given_files(""))}
    if not files:
        return
    masks, one_each = _read_masks(files, folder, reading)
    if class_maps and not only_classes:
        maps = {path: class_maps.get(folder.stem_key(path, stem)) for path, stem in files.items()}
        _label_by_class_maps(masks, maps, one_each, reading)
        return
    values = {value for _, objects in masks.values() for value in objects}
    may_be_classes = not one_each and not any(_says_instances(path, folder) for path in files)
    names = class_names(folder, values if only_classes or may_be_classes else set())
    by_file = {path: objects for path, (_, objects) in masks.items()}
    if only_classes or (may_be_classes and hold_classes(by_file, names)):
        _label_patches(masks, names, values, reading)
        return
    if len(names) > 1:
        text = "Classes are listed, but no SegmentationClass masks assign them; one class was used"
        reading.problems.add(text, folder.given)
    name = next(iter(names.values())) if len(names) == 1 else DEFAULT_CLASS
    for path, (entry, objects) in masks.items():
        # StarDist gives a negative value to what training should ignore.
        labels = [
            Label(name, runs, crowd=value < 0, origin=_origin(path, value, one_each))
            for value, runs in objects.items()
        ]
        if (
            objects
            and values == {WHITE}
            and len(patches := _patches(name, WHITE, objects, path)) > 1
        ):
            labels = patches
            text = "Black and white masks were split into one object for each separate patch"
            reading.problems.add(text, path)
        entry.labels += labels


def _origin(path: Path, value: int, one_each: Set[Path]) -> Origin:
    return Origin(path) if path in one_each else value_origin(path, value)


def _patches(name: str, value: int, objects: dict[int, RleMask], path: Path) -> list[Label]:
    origin = value_origin(path, value, is_patch=True)
    return [Label(name, patch, origin=origin) for patch in split_patches(objects[value], path)]


def _read_masks(
    files: dict[Path, str], folder: Folder, reading: Reading
) -> tuple[Masks, set[Path]]:
    """Add an entry for each image. Also return the files that hold one object each."""
    entries: dict[Path, Entry] = {}
    masks: Masks = {}
    owners = {path: _image_of(path, stem, folder) for path, stem in files.items()}
    single = [path for path, (_, one_object) in owners.items() if one_object]
    decoded = read_mask_files(single, one_object=True)
    decoded |= read_mask_files([path for path in files if path not in decoded])
    for path, stem in files.items():
        (image, one_object), (size, objects, smoothed) = owners[path], decoded[path]
        entry = Entry(path, stem, image, [], size, folder.split_of(path))
        entry = entries.setdefault(image if image and one_object else path, entry)
        if entry.size != size:
            raise InputError(f"{path} and {entry.source} differ in size. Export them again.")
        if smoothed:
            raise InputError(
                f"{path} has {len(objects)} values, most of them on stray pixels, so it was "
                "smoothed or compressed. Export it with one flat value for each object."
            )
        masks[path] = entry, objects
    reading.entries += entries.values()
    reading.masks.update(files)
    return masks, set(single)


def _class_maps(folder: Folder, files: list[Path]) -> list[Path]:
    pictures = filter(is_image_file, files)
    return [path for path in pictures if any(map(CLASS_FOLDER.fullmatch, folder.key(path)[:-1]))]


def _says_instances(path: Path, folder: Folder) -> bool:
    ending = MASK_ENDING.search(path.stem)
    words = [*filter(MASK_FOLDER.fullmatch, folder.key(path)[:-1]), ending[1] if ending else ""]
    return any(map(SAYS_INSTANCES.search, words))


def _stem(path: Path, folder: Folder) -> str:
    """The stem of the image that a mask belongs to."""
    if folder.image_at(folder.stem_key(path)):
        return path.stem
    stem = MASK_ENDING.sub("", path.stem.removesuffix(CELLPOSE_MASKS))
    image = _cellpose_photo(path, stem, folder)
    return image.stem if image else stem


def _mask_files(folder: Folder) -> dict[Path, str]:
    """Each mask, and the stem of the image it would belong to."""
    files = {}
    for path in filter(is_image_file, folder.given_files("")):
        stem = MASK_ENDING.sub("", path.stem)
        if folder.is_mask(path):
            files[path] = _stem(path, folder)
        elif stem != path.stem and folder.image_at(folder.stem_key(path, stem)):
            files[path] = stem
        elif image := _cellpose_photo(path, stem, folder):
            files[path] = image.stem
    return files


def _cellpose_photo(mask: Path, stem: str, folder: Folder) -> Path | None:
    is_named_so = mask.stem.endswith("_masks") and not CELLPOSE_ENDING.search(mask.stem)
    return folder.image_beside(mask, stem) if is_named_so else None


def _predicted_mask_files(folder: Folder) -> dict[Path, str]:
    stems = {
        p: p.stem.removesuffix(CELLPOSE_MASKS)
        for p in filter(is_image_file, folder.given_files(""))
    }
    return {
        path: stem
        for path, stem in stems.items()
        if stem != path.stem
        and not CELLPOSE_ENDING.search(stem)
        and folder.image_at(folder.stem_key(path, stem))
    }


def _image_of(path: Path, stem: str, folder: Folder) -> tuple[Path | None, bool]:
    """The image, and whether the mask is one of a folder that has a file for each object."""
    key = folder.stem_key(path, stem)
    if not folder.image_at(key):
        # masks/NAME/*.png, or NAME/masks/*.png beside NAME/images/NAME.png
        for owner in (key[:-1], (*key[:-1], *key[-2:-1])):
            if image := folder.image_at(owner):
                return image, True
    return folder.image_for(path, stem=stem), False


def _label_patches(masks: Masks, names: dict[int, str], values: set[int], reading: Reading) -> None:
    """Class masks don't part objects that touch, so a patch is the best there is."""
    reading.class_names, reading.numbered = list(names.values()), not names
    only_class = next(iter(names.values()), DEFAULT_CLASS)
    for path, (entry, objects) in masks.items():
        for value in objects:
            if not is_no_class(value, names):
                alone = len(values) == 1 and len(names) < 2
                name = only_class if alone else _class_of(value, names, path)
                entry.labels += _patches(name, value, objects, path)
        text = "Masks hold classes, so each separate patch is an object; those that touch are one"
        reading.problems.add(text, path)


def _label_by_class_maps(
    masks: Masks, maps: dict[Path, Path | None], one_each: Set[Path], reading: Reading
) -> None:
    """Give each object the class that most of its pixels have in the class mask."""
    found = []
    decoded = read_mask_files(list(dict.fromkeys(filter(None, maps.values()))))
    for mask, (entry, objects) in masks.items():
        if (path := maps[mask]) is None:
            raise InputError(f"{mask} has no class mask, as the others do. Add one, or remove it.")
        if decoded[path].size != entry.size:
            raise InputError(f"{path} and {mask} differ in size. Export them again.")
        classes = {value: runs for value, runs in decoded[path].objects.items() if value > 0}
        for number, runs in objects.items():
            shares = [0.0, *shares_inside(runs, list(classes.values()))]
            label = Label("", runs, origin=_origin(mask, number, one_each))
            found.append((entry, label, path, [0, *classes][np.argmax(shares)]))
    names = class_names(reading.folder, {value for *_, value in found if value})
    reading.class_names, reading.numbered = list(names.values()), not names
    for entry, label, path, value in found:
        label.name = _class_of(value, names, path) if value else ""
        entry.labels.append(label)


def _class_of(value: int, names: dict[int, str], path: Path) -> str:
    name = name_of(value, names)
    if names and name is None:
        raise InputError(
            f"{path} has the unknown class value {value_text(value)}. Add it to the class list; a "
            "colour goes in labelmap.txt, as name:red,green,blue::"
        )
    return name or str(value & ~COLOUR)
