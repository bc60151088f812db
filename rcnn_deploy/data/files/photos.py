"""Copy photos into a new dataset, in a form that other tools read as we do."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.images import exif_orientation, load_image, open_image, save_image
from rcnn_deploy.core.names import UniqueNames
from rcnn_deploy.data.problems import Problems

RENAMED = "Photos were renamed, since a name was taken or is not valid everywhere"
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
# Separators, what Windows forbids, bytes that aren't text, and starts that hide or get trimmed.
_UNSAFE = re.compile(r'[\\/:*?"<>|\x00-\x1f\ud800-\udfff]|^[.\s]')
_MOST_STEM_BYTES = 240


class Photos:
    """One flat folder of photos. No two share a stem, since label files are named by it.

    reserved: stems whose label file would pass for something else.
    modes: the only Pillow modes that the format's tool opens, if it has such a limit.
    """

    def __init__(
        self, folder: Path, changes: Problems, reserved: Collection[str], modes: Collection[str]
    ) -> None:
        self._folder, self._changes, self._modes = folder, changes, modes
        self._stems = UniqueNames(reserved, _MOST_STEM_BYTES)

    def add(self, photo: Path, wanted: str) -> str:
        """Copy the photo's bytes if they will do, or else its pixels. Returns the copy's name."""
        with open_image(photo, str(photo)) as image:
            suffixes = _SUFFIXES.get(image.format or "", ())
            is_turned = exif_orientation(image) != 1
            is_usual = suffixes and (not self._modes or image.mode in self._modes)
        stem = self._stems.take(_UNSAFE.sub("_", wanted))
        if stem != wanted:
            self._changes.add(RENAMED, photo)
        if is_turned or not is_usual:
            self._changes.add(TURNED if is_turned else RESAVED, photo)
            save_image(self._folder / f"{stem}.png", load_image(photo))
            return f"{stem}.png"
        name = stem + (photo.suffix if photo.suffix.lower() in suffixes else suffixes[0])
        with atomic_path(self._folder / name) as partial:
            shutil.copyfile(photo, partial)
        return name
