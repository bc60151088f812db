"""Copy photos into a new dataset, in a form that other tools read as we do."""

import shutil
from collections.abc import Collection
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.images import (
    image_orientation,
    load_image,
    open_image,
    preview_image,
    save_image,
)
from rcnn_deploy.core.pictures.channels import ChannelError
from rcnn_deploy.core.pictures.opening import is_tiff
from rcnn_deploy.data.problems import Problems

TURNED = "Photos with an EXIF rotation were saved upright as PNG, since tools differ on it"
RESAVED = "Photos of a kind that other tools can't open were saved as 8-bit PNG"

# The kinds that labelling and training tools all open.
_SUFFIXES = {
    "JPEG": (".jpg", ".jpeg"),
    "MPO": (".jpg", ".jpeg"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "TIFF": (".tif", ".tiff"),
    "WEBP": (".webp",),
}


def copy_photo(
    photo: Path, folder: Path, stem: str, modes: Collection[str], changes: Problems
) -> str:
    """Copy the photo's bytes if they will do, or else its pixels. Returns the copy's name."""
    kind, mode = _kind_and_mode(photo)
    suffixes, is_turned = _SUFFIXES.get(kind, ()), image_orientation(photo) != 1
    if is_turned or not suffixes or (modes and mode not in modes):
        changes.add(TURNED if is_turned else RESAVED, photo)
        try:
            pixels = load_image(photo)
        except ChannelError:  # Whoever corrects the labels should see every channel.
            pixels = preview_image(photo)
        save_image(folder / f"{stem}.png", pixels)
        return f"{stem}.png"
    name = stem + (photo.suffix if photo.suffix.lower() in suffixes else suffixes[0])
    with atomic_path(folder / name) as partial:
        shutil.copyfile(photo, partial)
    return name


def _kind_and_mode(photo: Path) -> tuple[str, str]:
    """In Pillow's words. A TIFF that Pillow can't open has no mode."""
    try:
        with open_image(photo, str(photo)) as image:
            return image.format or "", image.mode
    except InputError:
        if is_tiff(photo):
            return "TIFF", ""
        raise
