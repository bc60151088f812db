"""From a path, bytes, a PIL image or an array to its pictures, whatever the format."""

from __future__ import annotations

import io
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.pictures import photos
from rcnn_deploy.core.pictures.channels import ChannelError, Channels
from rcnn_deploy.core.pictures.limits import check_image_size
from rcnn_deploy.core.pictures.picture import ArrayPicture, Picture
from rcnn_deploy.core.pictures.view import Levels, Rendering, View
from rcnn_deploy.core.progress import warn_once

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | np.ndarray

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# An array with a longer last axis, and a shorter first one, has its channels first.
_MOST_CHANNELS_LAST = 8


def is_tiff(file: Path | bytes) -> bool:
    """By its content, whatever its suffix."""
    if isinstance(file, bytes):
        return file[:4] in _TIFF_STARTS
    with photos.explained(str(file)):
        if not file.is_file():  # A pipe can be read only once.
            return False
        with file.open("rb") as stream:
            return is_tiff(stream.read(4))


def open_pictures(
    source: ImageSource, channels: Channels = (), name: str | None = None
) -> Sequence[Picture]:
    """Each frame of a TIFF, of which only the header is read, or another source's one picture.

    channels: those that will be used. They tell whether unlabelled pages are frames or channels.
    """
    if isinstance(source, np.ndarray):
        return [_from_array(source, channels)]
    file: Path | bytes
    if isinstance(source, Image.Image):
        name = "The PIL image"
        check_image_size(source.height, source.width, name)
        with photos.explained(name):
            if source.format != "TIFF" or not (content := photos.undecoded_deep_colour(source)):
                return [_from_pillow(source, name)]
        return [open_pictures(content, channels, name)[0]]
    if isinstance(source, bytes | bytearray | memoryview):
        file, name = bytes(source), name or "The encoded image"
    elif isinstance(source, str | os.PathLike):
        # A search of the current folder may have found the file in a subfolder called ~.
        file = Path(source) if os.path.lexists(source) else expand_home(Path(source))
        name = str(source)
    else:
        raise InputError(
            "An image is a path, encoded bytes, a PIL image or an RGB uint8 NumPy array, not "
            f"{type(source).__name__}. For several images, use Predictor.stream."
        )
    if is_tiff(file):
        from rcnn_deploy.core.pictures.tiff.frames import TiffFrames

        return TiffFrames(file, name, channels)
    with photos.open_image(file if isinstance(file, Path) else io.BytesIO(file), name) as image:
        return [_from_pillow(image, name)]


def open_picture(source: ImageSource) -> Picture:
    """The first frame."""
    return open_pictures(source)[0]


def most_channels(path: Path, channels: Channels) -> int:
    """How many channels there are to measure, in the TIFF's frame that has most."""
    from rcnn_deploy.core.pictures.tiff.frames import TiffFrames

    pictures = TiffFrames(path, str(path), channels).one_of_each_kind()
    return max(len((picture.untinted or picture).channel_names) for picture in pictures)


def open_view(
    source: ImageSource | View, rendering: Rendering, levels: Levels | None = None
) -> View:
    """The first frame, as a network sees it. A view stays as it is."""
    if isinstance(source, View):
        return source
    pictures = open_pictures(source, rendering.channels)
    picture = pictures[0]
    if len(pictures) > 1:
        warn_once(
            f"Only the first of the {len(pictures):,} frames of {picture.name} is used. "
            "`predict` and Predictor.stream take them all."
        )
    try:
        return View.of(picture, rendering, levels)
    except ChannelError:
        # An RGB array that can't hold the model's channels is what `load_image` made of them.
        is_rgb = isinstance(source, np.ndarray) and source.shape[2:] == (3,)
        if rendering.remembered and is_rgb and picture.dtype == np.uint8:
            return View.of(picture, Rendering())
        raise


def _from_pillow(image: Image.Image, name: str) -> Picture:
    samples = photos.decode(image)
    return ArrayPicture(samples, name, has_alpha=samples.shape[2] in (2, 4))


def _from_array(array: np.ndarray, channels: Channels) -> Picture:
    samples = array[..., None] if array.ndim == 2 else array
    if not (array.size and samples.ndim == 3 and array.dtype.kind in "uif"):
        raise unusable_array(array, "For several images, use Predictor.stream.")
    height, width, count = samples.shape
    is_plain = count == 1 or (count in (3, 4) and array.dtype in (np.uint8, np.uint16))
    # Floats in three channels are most often a photo that was normalised for another library.
    if not (is_plain or (channels and count <= max(_MOST_CHANNELS_LAST, min(height, width)))):
        raise unusable_array(array, "")
    check_image_size(height, width, "The array")
    is_rgba = count == 4 and array.dtype == np.uint8 and not channels
    return ArrayPicture(samples, "The array", is_rgba or None)


def unusable_array(array: np.ndarray, if_several: str) -> InputError:
    fix = ""
    if array.size == 0:
        fix = "It is empty."
    elif array.ndim == 4:
        fix = if_several
    elif array.ndim == 3 and len(array) < min(array.shape[1:]) and array.shape[2] not in (3, 4):
        fix = "Put the channels last: .transpose(1, 2, 0)."
    elif array.ndim == 3 and array.shape[2] not in (1, 3, 4):
        fix = "Choose one or three of its channels with channels=[...]."
    elif array.dtype not in (np.uint8, np.uint16):
        fix = "Scale it to 0-255 and call .astype(np.uint8); don't normalise it."
    elif array.ndim == 3:
        fix = "Only one channel can have 16 bits. load_image(array) makes 8 bits of it."
    return InputError(
        "Expected an RGB uint8 array of shape (height, width, 3), but got "
        f"{array.dtype.name} of shape {array.shape}. {fix}".rstrip()
    )
