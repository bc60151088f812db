"""Copy photos into a new dataset, in a form that other tools read as we do."""

import shutil
from collections.abc import Collection
from pathlib import Path

from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.images import exif_orientation, load_image, open_image, save_image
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
    with open_image(photo, str(photo)) as image:
        suffixes = _SUFFIXES.get(image.format or "", ())
        is_turned = exif_orientation(image) != 1
        is_usual = suffixes and (not modes or image.mode in modes)
    if is_turned or not is_usual:
        changes.add(TURNED if is_turned else RESAVED, photo)
        save_image(folder / f"{stem}.png", load_image(photo))
        return f"{stem}.png"
    name = stem + (photo.suffix if photo.suffix.lower() in suffixes else suffixes[0])
    with atomic_path(folder / name) as partial:
        shutil.copyfile(photo, partial)
    return name
