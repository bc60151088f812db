"""Masks whose values are classes, and how to tell them from masks whose values are objects."""

import re
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.mask_images import COLOUR, WHITE, is_scattered
from rcnn_deploy.data.files.parsing import read_lines
from rcnn_deploy.data.formats.class_lists import BACKGROUND, read_class_list
from rcnn_deploy.data.labels.entries import DEFAULT_CLASS, Reading

NAME_FILES = ("labelmap.txt", "class_names.txt", "classes.txt", "labels.txt")
# CVAT's form is name:red,green,blue:parts:actions.
COLOURED = re.compile(r"([^#].*):(\d{1,3}),(\d{1,3}),(\d{1,3}):.*")
# A class often covers several separate patches, and an object seldom does. The values may be
# classes once this share of them do: the first if files mix different values, or else the second.
SCATTERED_IF_MIXED, SCATTERED_IF_COUNTED = 0.1, 1 / 3


def class_names(folder: Folder, used: Set[int]) -> dict[int, str]:
    """The class for each value of a class mask, without the background."""
    for files in folder.surroundings:
        for path in (path for name in NAME_FILES for path in files if fold(path.name) == name):
            lines = [line for line in read_lines(path) if line != "__ignore__" and line[0] != "#"]
            coloured = [match for line in lines if (match := COLOURED.fullmatch(line))]
            if len(coloured) < len(lines):
                return read_class_list(path, used - {WHITE}, for_masks=True)
            packed = {int(m[2]) << 16 | int(m[3]) << 8 | int(m[4]): m[1] for m in coloured}
            return {COLOUR | colour: name for colour, name in packed.items() if colour}
    return {}


def name_of(value: int, names: Mapping[int, str]) -> str | None:
    if 0 < value <= WHITE and value not in names:
        value = COLOUR | value * 0x010101  # A mask with only greys in it, in a list of colours.
    return names.get(value)


def is_no_class(value: int, names: Mapping[int, str]) -> bool:
    """Whether the value is a background that isn't black, or a void that the list leaves out."""
    name = name_of(value, names)
    return fold(name) in BACKGROUND if name else value == WHITE and len(names) > 1


def hold_classes(masks: Mapping[Path, Mapping[int, RleMask]], names: Mapping[int, str]) -> bool:
    """Whether the values are classes. Raises if they look so, and nothing settles it."""
    sets = [set(objects) for objects in masks.values() if objects]
    values = set[int]().union(*sets)
    if not values or values == {WHITE}:
        return False
    named = all(name_of(value, names) or is_no_class(value, names) for value in values)
    from_one = all(found - {WHITE} == set(range(1, len(found - {WHITE}) + 1)) for found in sets)
    if named and (min(names) > COLOUR or (len(names) > 1 and not from_one)):
        return True
    scattered = [p for p, objects in masks.items() for r in objects.values() if is_scattered(r)]
    total = sum(map(len, sets))
    share = len(scattered) / total
    if len(values) == 1 and len(scattered) > 1 and share > 0.5:
        return True
    if not from_one and _are_mixed(sets, len(values) / total):
        doubtful = share >= SCATTERED_IF_MIXED
    else:
        telling = len(scattered) > 1 or max(values) > COLOUR or (named and len(names) > 1)
        doubtful = telling and share >= SCATTERED_IF_COUNTED
    if doubtful:
        raise InputError(
            f"One value covers separate patches in {scattered[0]}, so the masks' values may be "
            "classes, not objects. Put the masks in a folder called class_masks to make each "
            "patch an object, or instance_masks to make each value one."
        )
    return False


def _are_mixed(sets: Sequence[set[int]], distinct_share: float) -> bool:
    """Objects take a palette's first colours, or new ones each time. Classes do neither."""
    return distinct_share <= 0.75 and len(set(map(frozenset, sets))) > len(set(map(len, sets)))


def only_class(reading: Reading) -> str:
    """The class of objects whose files name none: that of a class list, if it has just one."""
    names = list(class_names(reading.folder, set()).values())
    return names[0] if len(names) == 1 else DEFAULT_CLASS
