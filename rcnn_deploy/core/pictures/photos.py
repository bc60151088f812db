"""What Pillow decodes: every format but TIFF, and the TIFFs whose colours need converting."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import BITSPERSAMPLE, TiffImageFile

from rcnn_deploy.core.errors import InputError, RcnnDeployError, install_hint
from rcnn_deploy.core.pictures.limits import MAX_IMAGE_PIXELS, check_image_size, way_around

# Pillow knows more formats, but some of those (EPS) run another program on the file.
SUFFIXES_BY_FORMAT = {
    "JPEG": ".jpg .jpeg .jpe .jfif .mpo",
    "PNG": ".png",
    "BMP": ".bmp",
    "GIF": ".gif",
    "PPM": ".ppm .pgm .pbm .pnm",
    "TIFF": ".tif .tiff",
    "WEBP": ".webp",
    "JPEG2000": ".jp2",
    "AVIF": ".avif",
}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_BAND_PIXELS = 1 << 16

# By EXIF orientation: whether to swap the axes, and then the steps down and across.
TO_UPRIGHT = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def upright(samples: np.ndarray, orientation: int) -> np.ndarray:
    swap, down, across = TO_UPRIGHT[orientation]
    return (samples.swapaxes(0, 1) if swap else samples)[::down, ::across]


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into an error that names the file."""
    try:
        yield
    except RcnnDeployError:
        raise
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is damaged, or not in a format that can be read "
            f"({', '.join(SUFFIXES_BY_FORMAT)}, HEIC). Save it again as JPEG or PNG."
        ) from None
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} is too large; the limit is {MAX_IMAGE_PIXELS:,} pixels. "
            + way_around(MAX_IMAGE_PIXELS)
        ) from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Can't read {name}: {error.strerror}.") from None
    except Exception as error:  # Decoders raise many kinds on a damaged file.
        reason = f"{error!s:.200}" or type(error).__name__
        raise InputError(f"{name} can't be decoded: {reason}. Copy or save it again.") from error


@contextmanager
def open_image(file: Path | io.BytesIO, name: str) -> Iterator[Image.Image]:
    # Given a name, Pillow maps an uncompressed TIFF to memory, and scrambles it if it is turned.
    with (
        explained(name),
        file.open("rb") if isinstance(file, Path) else file as stream,
        _identify(stream, name) as image,
    ):
        check_image_size(image.height, image.width, name)
        yield image


def _identify(stream: BinaryIO, name: str) -> Image.Image:
    try:
        return Image.open(stream, formats=tuple(SUFFIXES_BY_FORMAT))
    except UnidentifiedImageError:
        stream.seek(4)
        if stream.read(4) != b"ftyp" or stream.read(4) not in _HEIF_BRANDS:
            raise
    if find_spec("pillow_heif") is None:
        raise InputError(
            f"{name} is a HEIC photo, which needs the 'heic' extra. {install_hint('heic')}"
        )
    from pillow_heif import HeifImageFile

    stream.seek(0)
    return HeifImageFile(stream)  # Registering it would change Pillow for the whole process.


def exif_orientation(image: Image.Image) -> int:
    try:
        # The base method reads only the header; PNG's override would decode every pixel.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # Viewers show such a picture as stored.
        return 1
    return int(orientation) if orientation in TO_UPRIGHT else 1


def decode(image: Image.Image) -> np.ndarray:
    """All of its bits, upright: [height, width, grey or (r, g, b), and then any alpha]."""
    # TIFF's decoders turn the picture themselves.
    orientation = 1 if image.format == "TIFF" else exif_orientation(image)
    with ExitStack() as undo:
        if isinstance(image, TiffImageFile):  # Hide its name, for the reason in `open_image`.
            undo.callback(setattr, image, "filename", image.filename)
            image.filename = ""
        return upright(np.atleast_3d(_stored_samples(image)), orientation)


def _stored_samples(image: Image.Image) -> np.ndarray:
    if image.mode == "F" or image.mode.startswith("I"):
        grey = np.asarray(image)
        if "transparency" not in image.info:
            return grey
        return np.dstack([grey, (grey != image.info["transparency"]) * np.uint16(0xFFFF)])
    if (content := undecoded_deep_colour(image)) is not None:
        import cv2  # Pillow would keep only the high byte of each.

        samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
        if samples is None:
            raise OSError("its 16-bit samples are truncated or damaged")
        channels = 4 if image.has_transparency_data else 3
        return samples[..., [2, 1, 0, 3][: min(channels, samples.shape[2])]]
    mode = ("L" if image.mode in ("1", "L", "LA") else "RGB") + "A" * image.has_transparency_data
    return _copied(image if image.mode == mode else image.convert(mode))


def _copied(image: Image.Image) -> np.ndarray:
    """In bands that stay in the processor's cache. `np.array` copies the whole three times."""
    image.load()  # A turned TIFF has its true size only now.
    width, height = image.size
    samples = np.empty((height, width, len(image.mode)), np.uint8)
    step = _BAND_PIXELS // width + 1
    for top in range(0, height, step):
        band = image.crop((0, top, width, min(top + step, height)))
        samples[top : top + step] = np.atleast_3d(np.asarray(band))
    return samples


def undecoded_deep_colour(image: Image.Image) -> bytes | None:
    """The file's bytes, if it has deep colour and Pillow has not already cut that to 8 bits."""
    file, tiles = getattr(image, "fp", None), getattr(image, "tile", None)
    if image.mode not in ("RGB", "RGBA") or not file or not tiles or image.tell():
        return None
    layout = tiles[0].args
    if isinstance(image, TiffImageFile):
        deep = image.tag_v2[BITSPERSAMPLE][0] > 8
    elif image.format == "JPEG2000":
        file.seek(0)
        deep = file.read(4096).partition(b"ihdr")[2][10:11] > b"\x07"  # bits a sample, less 1
    elif image.format == "PPM":
        deep = isinstance(layout, tuple) and layout[-1] > 255  # the header's maximum
    else:
        deep = image.format == "PNG" and layout.endswith(";16B")
    if not deep:
        return None
    file.seek(0)
    return bytes(file.read())
