"""From a picture's stored samples to what a viewer should see: 8 bits deep and opaque."""

import io
import struct

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, TiffTags
from PIL import TiffImagePlugin as tiff

from rcnn_deploy.core.errors import InputError

_BACKGROUND = (255, 255, 255)


def to_rgb(image: Image.Image) -> Image.Image:
    """An 8-bit image of any mode as RGB, laid over white where it is transparent."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer, opaque = image.convert("RGBA"), Image.new("RGB", image.size, _BACKGROUND)
    opaque.paste(layer, mask=layer)
    return opaque


def to_eight_bits(samples: np.ndarray, name: str) -> Image.Image:
    """Whole samples of up to 16 bits, [H, W, grey | grey, alpha | r, g, b | r, g, b, alpha]."""
    if samples.dtype.kind == "f" or samples.min() < 0 or samples.max() > 0xFFFF:
        raise InputError(
            f"{name} has {samples.dtype.name} samples, whose range of brightness is unknown. "
            "Save it with 8 or 16 bits a sample."
        )
    if samples.shape[2] in (2, 4):
        colour, alpha = samples[..., :-1], samples[..., -1:]
        return Image.fromarray(np.dstack([_top_bits(colour * (alpha > 0)), _top_bits(alpha)]))
    pixels = _top_bits(samples)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _top_bits(samples: np.ndarray) -> NDArray[np.uint8]:
    """The top 8 of the bits in use, since a 12-bit sensor leaves a 16-bit file's top 4 empty.

    The bits in use are those of the brightest value that two neighbouring pixels reach, so that
    a hot pixel can't darken the rest.
    """
    pairs = (samples[1:], samples[:-1]), (samples[:, 1:], samples[:, :-1])
    peak = max(np.minimum(*pair).max(initial=0) for pair in pairs) or samples.max()
    return (samples >> max(int(peak).bit_length() - 8, 0)).clip(max=255).astype(np.uint8)


def deep_samples(image: Image.Image) -> np.ndarray | None:
    """All the bits of an image that has over 8 a sample, as `to_eight_bits` takes them."""
    if image.mode == "F" or image.mode.startswith("I"):
        grey = np.asarray(image)[..., None]
        if "transparency" not in image.info:
            return grey
        return np.dstack([grey, (grey != image.info["transparency"]) * np.uint16(0xFFFF)])
    content = _undecoded_deep_colour(image)
    if content is None:
        return None
    channels = 4 if image.has_transparency_data else 3
    if isinstance(image, tiff.TiffImageFile) and image.tag_v2.get(tiff.PLANAR_CONFIGURATION) == 2:
        return np.dstack([_tiff_plane(content, image.tag_v2, index) for index in range(channels)])
    import cv2  # Pillow would keep only the high byte of each.

    samples = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    if samples is None:
        raise OSError("its 16-bit samples are truncated or damaged")
    return samples[..., [2, 1, 0, 3][: min(channels, samples.shape[2])]]


def _tiff_plane(content: bytes, tags: tiff.ImageFileDirectory_v2, index: int) -> np.ndarray:
    """One channel of a TIFF that stores them apart, which OpenCV would scramble.

    The file gets a new directory that describes that channel's data as a grey image.
    """
    sizes = tiff.IMAGEWIDTH, tiff.IMAGELENGTH, tiff.ROWSPERSTRIP, tiff.TILEWIDTH, tiff.TILELENGTH
    kept = (*sizes, tiff.COMPRESSION, tiff.PREDICTOR, ExifTags.Base.Orientation)
    fields = {tag: [tags[tag]] for tag in kept if tag in tags}
    fields |= {tiff.BITSPERSAMPLE: [16], tiff.PHOTOMETRIC_INTERPRETATION: [1]}
    for tag in (tiff.STRIPOFFSETS, tiff.STRIPBYTECOUNTS, tiff.TILEOFFSETS, tiff.TILEBYTECOUNTS):
        if tag in tags:
            fields[tag] = np.reshape(tags[tag], (tags[tiff.SAMPLESPERPIXEL], -1))[index].tolist()
    order = "<" if tags.prefix == b"II" else ">"
    body, directory = content[8:], struct.pack(f"{order}H", len(fields))
    for tag, values in sorted(fields.items()):
        value = struct.pack(f"{order}{len(values)}I", *values)
        if len(values) > 1:
            body, value = body + value, struct.pack(f"{order}I", 8 + len(body))
        directory += struct.pack(f"{order}HHI", tag, TiffTags.LONG, len(values)) + value
    head = tags.prefix + struct.pack(f"{order}HI", 42, 8 + len(body))
    return np.asarray(Image.open(io.BytesIO(head + body + directory + bytes(4)), formats=["TIFF"]))


def _undecoded_deep_colour(image: Image.Image) -> bytes | None:
    """The file's bytes, if it has deep colour and Pillow has not already cut that to 8 bits."""
    file, tiles = getattr(image, "fp", None), getattr(image, "tile", None)
    if image.mode not in ("RGB", "RGBA") or not file or not tiles or image.tell():
        return None
    layout = tiles[0].args
    if isinstance(image, tiff.TiffImageFile):
        deep = image.tag_v2[tiff.BITSPERSAMPLE][0] > 8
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
