"""What the names in a dataset say about its parts. A folder's is matched in lower case."""

import re
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from rcnn_deploy.core.names import fold

LABEL_FOLDER = re.compile(r"(.*[ _-])?(annotations?|annots?|anns?|labels?|xmls?|jsons?)")
MASK_FOLDER = re.compile(r"(instance|object|ped|seg|gt)?[ _-]?masks?|instances|segmentationobject")
MASK_ENDING = re.compile(r"(?<=.)[_.-](masks?|seg|instances?|labels?|gt)$", re.IGNORECASE)
# Cellpose's own guess at the masks, and the other pictures that it saves beside a photo.
CELLPOSE_MASKS = "_cp_masks"
CELLPOSE_ENDING = re.compile(
    r"(?<=.)_(flows(_\d)?|dP|cellprob|outlines|cp_output)(_cp_masks)?$|(?<=.)_cp_masks$"
)
# In Cellpose's layout, a_img.tif is the photo of a_masks.tif. The word is the user's choice.
PHOTO_ENDING = re.compile(r"(?<=.)[_-][^\W\d_]+$")
IMAGE_FOLDER = re.compile(r"(jpeg|png)?(images?|imgs?)|photos")
CLASS_FOLDER = re.compile(r"segmentationclass|class[ _-]?masks?")
# Pictures of labels, which share their names with the photos.
DERIVED_FOLDER = re.compile(rf"{CLASS_FOLDER.pattern}|segmentation.+(npy|aug)|.*visuali[sz]ations?")
PANOPTIC_FOLDER = re.compile(r"panoptic_.+")
SPLIT_WORD = re.compile(r"(train|val|test)(?:ing|id|idation)?[ _-]?\d*(?:[ _-]?(?:set|data))?")

Key = tuple[str, ...]  # the folded parts of a path


@lru_cache(maxsize=4096)
def split_named(words: Key) -> str | None:
    """The last of `words` that names a split, as train, val or test."""
    matches = (SPLIT_WORD.fullmatch(fold(word)) for word in reversed(words))
    return next((match[1] for match in matches if match), None)


@lru_cache(maxsize=4096)
def without_roles(folders: Key) -> Key:
    roles = (LABEL_FOLDER, MASK_FOLDER, IMAGE_FOLDER, DERIVED_FOLDER)
    return tuple(name for name in folders if not any(role.fullmatch(name) for role in roles))


@lru_cache(maxsize=4096)
def is_under(role: re.Pattern[str], folders: Key) -> bool:
    return any(role.fullmatch(name) for name in folders)


def has_cellposes_masks(files: Iterable[Path]) -> bool:
    """Without them, lava_flows.png is just a photo."""
    return any(file.stem.endswith("_masks") or file.name.endswith("_seg.npy") for file in files)
