"""The one image decoder, for training and prediction alike: upright RGB uint8 [H, W, 3]."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.pictures.channels import ChannelChoice, read_channels, unasked_channels
from rcnn_deploy.core.pictures.limits import MAX_IMAGE_PIXELS as MAX_IMAGE_PIXELS
from rcnn_deploy.core.pictures.limits import check_image_size as check_image_size
from rcnn_deploy.core.pictures.opening import ImageSource as ImageSource
from rcnn_deploy.core.pictures.opening import is_tiff, open_picture, open_view, unusable_array
from rcnn_deploy.core.pictures.photos import SUFFIXES_BY_FORMAT
from rcnn_deploy.core.pictures.photos import exif_orientation as exif_orientation
from rcnn_deploy.core.pictures.photos import open_image as open_image
from rcnn_deploy.core.pictures.picture import Pixels as Pixels
from rcnn_deploy.core.pictures.png import is_plain, write_png
from rcnn_deploy.core.pictures.view import Rendering, View

_WRITTEN_SUFFIXES = frozenset(" ".join(SUFFIXES_BY_FORMAT.values()).split())
TIFF_SUFFIXES = frozenset({".tif", ".tiff", ".btf", ".tf8"})
IMAGE_SUFFIXES = _WRITTEN_SUFFIXES | TIFF_SUFFIXES | {".heic", ".heif", ".hif"}
# A preview shows the mean of at most this many channels.
_MOST_MIXED = 8


def load_image(source: ImageSource, channels: ChannelChoice = None) -> Pixels:
    """Decode a path, encoded bytes or a PIL image, or check an array.

    Returns uint8 [height, width, (r, g, b)], contiguous and upright by EXIF. Transparency is laid
    over white, and deep or float samples are stretched between two percentiles. An array that
    already has this form is not copied.

    channels: one or three, by number from 1 or by stored name.
    """
    return open_view(source, Rendering(read_channels(channels))).whole()


def preview_image(path: Path) -> Pixels:
    """A picture to tell the file by, which needs no choice of channels and is never too large.

    Checkpoints and runs store digests of it, so for grey and RGB files it must stay as earlier
    releases decoded them. That is why it keeps the top bits.
    """
    picture = open_picture(path)

    def seen(*channels: int) -> Pixels:
        if picture.size[0] * picture.size[1] > MAX_IMAGE_PIXELS:
            return View(picture, channels, "percentiles").overview()
        return View(picture, channels, "top_bits").whole()

    if channels := unasked_channels(picture):
        return seen(*channels)
    count = min(len(picture.channel_names), _MOST_MIXED)
    total = sum(seen(channel).astype(np.uint16) for channel in range(count))
    return np.asarray(total // count, np.uint8)


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The (height, width) of the upright picture, from the file's header alone."""
    if is_tiff(Path(path)):
        return open_picture(path).size
    with open_image(Path(path), str(path)) as image:
        height, width = image.height, image.width
        return (width, height) if exif_orientation(image) >= 5 else (height, width)


def image_orientation(path: Path) -> int:
    if is_tiff(path):
        return open_picture(path).orientation
    with open_image(path, str(path)) as image:
        return exif_orientation(image)


def is_image_file(path: str | os.PathLike[str]) -> bool:
    """Whether the name is an image's. Hidden files, such as macOS's `._photo.jpg`, are not."""
    file = Path(path)
    return file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")


def save_image(path: str | os.PathLike[str], pixels: np.ndarray) -> None:
    """Write RGB uint8 [H, W, 3], or one channel [H, W], atomically, as the suffix says."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(
            f"save_image takes the path first, not {type(path).__name__}: "
            'save_image("out.jpg", pixels).'
        )
    file = expand_home(Path(path))
    if file.suffix.lower() not in _WRITTEN_SUFFIXES:
        raise InputError(
            f"{file} is not an image's name that can be written. End it in .jpg or .png."
        )
    image = None if file.suffix.lower() == ".png" and is_plain(pixels) else _to_pillow(pixels)
    with atomic_path(file) as partial:
        try:
            if image is None:
                write_png(partial, pixels)
            else:
                image.save(partial, quality=92, compress_level=3)
        except (OSError, ValueError) as error:
            if getattr(error, "errno", None):  # The disk's fault, and not the encoder's.
                raise
            raise InputError(
                f"Can't write {file}: {error}. Give RGB uint8, or end the name in .tif."
            ) from None


def _to_pillow(pixels: object) -> Image.Image:
    if not isinstance(pixels, np.ndarray | Image.Image):
        raise InputError(
            f"save_image takes an RGB uint8 NumPy array, not {type(pixels).__name__}. "
            "Get one from load_image(image) or draw(image, detections)."
        )
    array = np.asarray(pixels)
    if array.size and array.ndim in (2, 3):
        with suppress(TypeError):  # Pillow knows which types and channel counts make a picture.
            return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    raise unusable_array(array, "To save several pictures, call save_image for each.")
