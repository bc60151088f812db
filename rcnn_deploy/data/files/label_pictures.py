"""Tell a dataset's masks from its photos, without reading its labels.

A name is not enough, since a folder called `masks` may hold photos of masks. A picture is a label
if it is named like one, a photo here goes with it, and its pixels are flat. In a folder of masks
beside photos, flat pixels are enough, since people name masks in many ways, such as mask_1.png.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import is_image_file, open_image
from rcnn_deploy.core.names import common_depth, fold
from rcnn_deploy.core.pictures.opening import is_tiff, open_picture
from rcnn_deploy.data.files.folder import absolute
from rcnn_deploy.data.files.layout import (
    CELLPOSE_ENDING,
    DERIVED_FOLDER,
    IMAGE_FOLDER,
    LABEL_FOLDER,
    MASK_ENDING,
    MASK_FOLDER,
    PANOPTIC_FOLDER,
    PHOTO_ENDING,
    has_cellposes_masks,
    split_named,
)

# LabelMe and Supervisely paint the labels over the photos, so these are not flat.
OVERLAY_FOLDER = re.compile(r"(segmentation.*)?visuali[sz]ations?|masks_human")
SUPERVISELY_MASKS = re.compile(r"masks_(machine|instances)")
# These often hold masks, but `face_masks` may be a whole dataset.
MAYBE_MASK_FOLDER = re.compile(r".*[ _-]masks?|gt|ground[ _-]?truths?")
MASK_FOLDERS = (MASK_FOLDER, DERIVED_FOLDER, PANOPTIC_FOLDER, SUPERVISELY_MASKS)
# How many pictures of one kind are decoded. If all or none are flat, the rest are taken to be so.
SAMPLES = 8
# A picture is flat if it has few values, or if this share of what is not background is solid.
FEW_VALUES, SOLID_SHARE = 16, 0.5
# Compression blurs a black and white mask's edges, but leaves this share near one or the other.
NEAR_LEVELS, NEAR_SHARE = 16, 0.97
JUDGED_SIDE = 8192  # A larger TIFF is judged by a corner of this size.


class Role(IntEnum):
    """What a picture's path says that it is. A label needs a picture of a lower role, its photo."""

    PHOTO = 0
    LABELS = 1  # such as labels/a.png, though `room_labels` may be a whole dataset
    ENDING = 2  # such as a_mask.png
    MASK = 3
    OVERLAY = 4


def label_pictures(files: Sequence[Path]) -> set[Path]:
    """Those of `files` that are masks or drawings of the labels of others among them."""
    roles = _roles(list(filter(is_image_file, files)), has_cellposes_masks(files))
    if not any(role for role, _ in roles.values()):
        return set()
    lowest: dict[str, Role] = {}
    for path, (role, _) in roles.items():
        for stem in map(fold, (path.stem, PHOTO_ENDING.sub("", path.stem))):
            lowest[stem] = min(role, lowest.get(stem, role))

    kinds: dict[tuple[Role, str, str], tuple[list[Path], list[Path]]]
    kinds = defaultdict(lambda: ([], []))
    for path, (role, sign) in roles.items():
        if role:
            has_photo = any(lowest.get(fold(name), role) < role for name in _photo_names(path))
            paired, strays = kinds[role, sign, path.suffix.lower()]
            (paired if has_photo else strays).append(path)
    labels: set[Path] = set()
    has_photos = Role.PHOTO in lowest.values()
    for (role, *_), (paired, strays) in kinds.items():
        if role == Role.OVERLAY:
            labels.update(paired)
        elif (masks := _flat_ones(paired)) or (role == Role.MASK and has_photos):
            # Among masks, one whose photo is gone is still a mask.
            labels.update(masks, _flat_ones(strays))
    return labels


def describe_label_pictures(paths: Sequence[Path]) -> str:
    count = "1 picture" if len(paths) == 1 else f"{len(paths):,} pictures"
    return f"Left out {count} of labels, such as {paths[0]}."


def is_mask_folder(folder: Path, pictures: Sequence[Path]) -> bool:
    """Whether `folder`, which holds `pictures`, is the masks of a folder of images beside it."""
    place = absolute(folder)
    place = place.parent if split_named((place.name,)) else place
    return (
        MASK_FOLDER.fullmatch(fold(place.name)) is not None
        and any(IMAGE_FOLDER.fullmatch(fold(other.name)) for other in place.parent.glob("*/"))
        and all(map(_is_flat, _sample(pictures)))
    )


def _roles(pictures: Sequence[Path], is_cellposes: bool) -> dict[Path, tuple[Role, str]]:
    """Each picture's role, and the folder's name or the ending that gives it."""
    parents = {path.parts[:-1] for path in pictures}
    # A folder that holds all of the pictures can't tell masks from photos.
    depth = common_depth(parents)
    by_folder = {parent: _folder_role(parent[depth:]) for parent in parents}
    roles = {}
    for path in pictures:
        role, ending = by_folder[path.parts[:-1]], MASK_ENDING.search(path.stem)
        roles[path] = (Role.ENDING, ending[0]) if ending and role[0] < Role.MASK else role
        if is_cellposes and (ending := CELLPOSE_ENDING.search(path.stem)):
            roles[path] = (Role.OVERLAY, ending[0])
    return roles


def _folder_role(folders: Sequence[str]) -> tuple[Role, str]:
    for name in map(fold, reversed(folders)):
        if IMAGE_FOLDER.fullmatch(name):
            break
        if OVERLAY_FOLDER.fullmatch(name):
            return Role.OVERLAY, name
        if any(kind.fullmatch(name) for kind in MASK_FOLDERS):
            return Role.MASK, name
        if LABEL_FOLDER.fullmatch(name) or MAYBE_MASK_FOLDER.fullmatch(name):
            return Role.LABELS, name
    return Role.PHOTO, ""


def _photo_names(mask: Path) -> tuple[str, ...]:
    """The stems that its photo could have. masks/NAME/ and NAME/masks/ have a file an object."""
    stems = (ending.sub("", mask.stem) for ending in (MASK_ENDING, CELLPOSE_ENDING))
    return mask.stem, *stems, *mask.parts[-3:-1]


def _flat_ones(pictures: Sequence[Path]) -> list[Path]:
    verdicts = set(map(_is_flat, _sample(pictures)))
    if len(verdicts) > 1:
        return list(filter(_is_flat, pictures))
    return list(pictures) if True in verdicts else []


def _sample(pictures: Sequence[Path]) -> list[Path]:
    """Some, from the smallest file to the largest, which is where a photo among masks would be."""

    def size(path: Path) -> int:
        return path.stat().st_size if path.exists() else 0

    by_size = sorted(pictures, key=size)
    places = np.linspace(0, len(by_size) - 1, min(SAMPLES, len(by_size))).round().astype(int)
    return [by_size[place] for place in places]


def _is_flat(path: Path) -> bool:
    try:
        if is_tiff(path) and len((picture := open_picture(path)).channel_names) == 1:
            return _has_flat_values(picture.read((0, 0, JUDGED_SIDE, JUDGED_SIDE))[..., 0])
        with open_image(path, str(path)) as image:
            if image.format == "JPEG":
                levels = np.array(image.convert("L").histogram())
                dark, light = levels[:NEAR_LEVELS].sum(), levels[-NEAR_LEVELS:].sum()
                return bool(dark + light >= NEAR_SHARE * levels.sum())
            if len(image.getbands()) > 1:
                return _has_flat_values(np.asarray(image.convert("RGBA")).view(np.uint32)[..., 0])
            return _has_flat_values(np.asarray(image))
    except InputError:  # It stays among the photos, whose reader says what is wrong with it.
        return False


def _has_flat_values(values: np.ndarray) -> bool:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= FEW_VALUES:
        return True
    corner = values[:-1, :-1]
    drawn = corner != distinct[counts.argmax()]
    solid = drawn & (corner == values[1:, :-1]) & (corner == values[:-1, 1:])
    return bool(solid.sum() >= max(SOLID_SHARE * drawn.sum(), 1))
