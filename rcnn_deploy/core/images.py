"""The one image decoder, for training and prediction alike: upright RGB uint8 [H, W, 3]."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, TiffImageFile

from rcnn_deploy.core.bit_depth import deep_samples, to_eight_bits, to_rgb
from rcnn_deploy.core.errors import InputError, install_hint
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.home import expand_home

MAX_IMAGE_PIXELS = 160_000_000

# Pillow knows more formats, but some of those (EPS) run another program on the file.
_SUFFIXES_BY_FORMAT = {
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
_WRITTEN_SUFFIXES = frozenset(" ".join(_SUFFIXES_BY_FORMAT.values()).split())
IMAGE_SUFFIXES = _WRITTEN_SUFFIXES | {".heic", ".heif", ".hif"}
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")

# By EXIF orientation. Those from 5 up swap height and width.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Pixels = NDArray[np.uint8]
ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Image.Image | np.ndarray


def load_image(source: ImageSource) -> Pixels:
    """Decode a path, encoded bytes or a PIL image, or check an array.

    Returns uint8 [height, width, (r, g, b)], contiguous and upright by EXIF. Transparency is laid
    over white, and 16-bit samples keep the top 8 of the bits in use. An array that already has
    this form is not copied.
    """
    if isinstance(source, np.ndarray):
        return _from_array(source)
    if isinstance(source, Image.Image):
        check_image_size(source.height, source.width, "The PIL image")
        with _explained("The PIL image"):
            return _from_pillow(source, "The PIL image")
    if isinstance(source, bytes | bytearray | memoryview):
        with open_image(io.BytesIO(source), "The encoded image") as image:
            return _from_pillow(image, "The encoded image")
    if isinstance(source, str | os.PathLike):
        # A search of the current folder may have found the file in a subfolder called ~.
        file = Path(source) if os.path.lexists(source) else expand_home(Path(source))
        with open_image(file, str(source)) as image:
            return _from_pillow(image, str(source))
    raise InputError(
        "An image is a path, encoded bytes, a PIL image or an RGB uint8 NumPy array, not "
        f"{type(source).__name__}. For several images, use Predictor.stream."
    )


def image_size(path: str | os.PathLike[str]) -> tuple[int, int]:
    """The (height, width) that `load_image` would give, from the file's header alone."""
    with open_image(Path(path), str(path)) as image:
        height, width = image.height, image.width
        if isinstance(image, TiffImageFile):  # Its size may be the turned one already.
            height, width = image.tag_v2[IMAGELENGTH], image.tag_v2[IMAGEWIDTH]
        return (width, height) if exif_orientation(image) >= 5 else (height, width)


def image_orientation(path: Path) -> int:
    with open_image(path, str(path)) as image:
        return exif_orientation(image)


def check_image_size(height: int, width: int, name: str) -> None:
    if height * width == 0:
        raise InputError(f"{name} is empty: it is {width}×{height} pixels.")
    if height * width > MAX_IMAGE_PIXELS:
        raise InputError(
            f"{name} is {width}×{height}; the limit is {MAX_IMAGE_PIXELS:,} pixels. "
            "Scale it down or cut it into several files."
        )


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
    image = _to_pillow(pixels)
    with atomic_path(file) as partial:
        try:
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
    raise _unusable(array, "To save several pictures, call save_image for each.")


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnidentifiedImageError:
        raise InputError(
            f"{name} is damaged, or not in a format that can be read "
            f"({', '.join(_SUFFIXES_BY_FORMAT)}, HEIC). Save it again as JPEG or PNG."
        ) from None
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} is too large; the limit is {MAX_IMAGE_PIXELS:,} pixels. "
            "Scale it down or cut it into several files."
        ) from None
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError) as error:
        raise InputError(f"Can't read {name}: {error.strerror}.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
        raise InputError(f"{name} can't be decoded: {error}. Copy or save it again.") from error


@contextmanager
def open_image(file: Path | io.BytesIO, name: str) -> Iterator[Image.Image]:
    # Given a name, Pillow maps an uncompressed TIFF to memory, and scrambles it if it is turned.
    with (
        _explained(name),
        file.open("rb") if isinstance(file, Path) else file as stream,
        _identify(stream, name) as image,
    ):
        check_image_size(image.height, image.width, name)
        yield image


def _identify(stream: BinaryIO, name: str) -> Image.Image:
    try:
        return Image.open(stream, formats=tuple(_SUFFIXES_BY_FORMAT))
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
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _from_pillow(image: Image.Image, name: str) -> Pixels:
    # TIFF's decoders turn the picture themselves.
    orientation = 1 if image.format == "TIFF" else exif_orientation(image)
    with ExitStack() as undo:
        if isinstance(image, TiffImageFile):  # Hide its name, for the reason in `open_image`.
            undo.callback(setattr, image, "filename", image.filename)
            image.filename = ""
        deep = deep_samples(image)
        image = to_rgb(image if deep is None else to_eight_bits(deep, name))
        return np.array(image if orientation == 1 else image.transpose(_TO_UPRIGHT[orientation]))


def _from_array(array: np.ndarray) -> Pixels:
    pixels = array[..., None] if array.ndim == 2 else array
    is_picture = array.size and pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)
    if not is_picture or array.dtype not in (np.uint8, np.uint16):
        raise _unusable(array, "For several images, use Predictor.stream.")
    check_image_size(pixels.shape[0], pixels.shape[1], "The array")
    if pixels.dtype == np.uint16:
        return np.array(to_rgb(to_eight_bits(pixels, "The array")))
    if pixels.shape[2] == 4:
        return np.array(to_rgb(Image.fromarray(pixels)))
    return np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else np.ascontiguousarray(pixels)


def _unusable(array: np.ndarray, if_several: str) -> InputError:
    fix = ""
    if array.size == 0:
        fix = "It is empty."
    elif array.dtype not in (np.uint8, np.uint16):
        fix = "Scale it to 0-255 and call .astype(np.uint8); don't normalise it."
    elif array.ndim == 4:
        fix = if_several
    elif array.ndim == 3 and array.shape[2] in (3, 4):
        fix = "Only one channel can have 16 bits. load_image(array) makes 8 bits of it."
    elif array.ndim == 3 and len(array) in (1, 3, 4):
        fix = "Put the channels last: .transpose(1, 2, 0)."
    return InputError(
        "Expected an RGB uint8 array of shape (height, width, 3), but got "
        f"{array.dtype.name} of shape {array.shape}. {fix}".rstrip()
    )
