"""One page of a TIFF, a window at a time."""

from __future__ import annotations

import math
import zlib
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import product
from typing import Any

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from rcnn_deploy.core.errors import InputError, install_hint
from rcnn_deploy.core.pictures import photos
from rcnn_deploy.core.pictures.limits import MAX_PIECE_BYTES, check_image_size
from rcnn_deploy.core.pictures.picture import Window, cut
from rcnn_deploy.core.pictures.tiff.file import Tiff

_MOST_PLANES_USED = 4  # red, green, blue and alpha
_DEFLATE = (COMPRESSION.DEFLATE, COMPRESSION.ADOBE_DEFLATE)
_BUILT_IN_CODECS = (COMPRESSION.NONE, *_DEFLATE)
# A tile may be larger than its picture, but no program writes a tile of more bytes for that.
_MOST_PADDED_BYTES = 140_000_000


class Page:
    """page: tifffile's page or frame.

    shift: how many bytes after that page's own samples these lie. ImageJ describes only the first
        page of a long stack.
    depth: the slice, of a page that holds a volume.
    as_colours: whether a palette is looked up. Otherwise it only tints a channel for display.
    """

    def __init__(
        self, tiff: Tiff, page: Any, shift: int = 0, depth: int = 0, as_colours: bool = True
    ) -> None:
        self._tiff, self._page, self._shift, self._depth = tiff, page, shift, depth
        self._key = key = page.keyframe
        self._stored_size = key.imagelength, key.imagewidth
        # As in GDAL, a map's transform refers to the rows as they are stored.
        orientation = 1 if is_georeferenced(key) else key.tags.valueof("Orientation")
        self.orientation = int(orientation) if orientation in photos.TO_UPRIGHT else 1
        self.size = self._stored_size[:: -1 if self.orientation >= 5 else 1]
        self.is_converted = _needs_converting(key, as_colours)
        self.count, self.dtype = key.samplesperpixel, _sample_type(key, tiff.name)
        if self.is_converted:
            is_grey = key.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
            has_alpha = any(key.extrasamples)
            self.count, self.dtype = (1 if is_grey else 3) + has_alpha, np.dtype(np.uint8)
        self._by_pillow = self.is_converted or not _has_codec(key)
        self._check()

    def _check(self) -> None:
        """A header costs nothing to write, so hold it to what the file has before acting on it."""
        key, offsets = self._key, self._page.dataoffsets
        end = self._tiff.file.filehandle.size
        if len(offsets) < math.prod(key.chunked) or max(offsets) + self._shift >= end:
            raise self._tiff.cut_short()
        if self._is_raw and not key.is_tiled and all(offsets) and key.nbytes > end:
            raise self._tiff.cut_short()
        piece = math.prod(key.chunks) * key.dtype.itemsize
        if piece > MAX_PIECE_BYTES and (key.is_tiled or not self._is_raw):
            raise InputError(
                f"{self._tiff.name} is stored in pieces of {piece / 1e9:,.1f} GB, and the limit is "
                f"{MAX_PIECE_BYTES / 1e9} GB. Save it as a tiled TIFF."
            )
        if piece > max(4 * key.nbytes, _MOST_PADDED_BYTES):
            raise InputError(
                f"{self._tiff.name} has tiles that are far larger than its picture. Save it again."
            )

    @cached_property
    def _is_raw(self) -> bool:
        """Whether the file's bytes are the samples themselves."""
        key = self._key
        is_packed = key.bitspersample != 8 * key.dtype.itemsize or key.is_subsampled
        return not is_packed and key.compression == key.predictor == key.fillorder == 1

    def read(self, window: Window, channels: list[int]) -> np.ndarray:
        """[height, width, channels], upright. Only the tiles or strips under it are decoded."""
        if self._by_pillow:
            return cut(self._converted, window, channels)
        swap, down, across = photos.TO_UPRIGHT[self.orientation]
        x1, y1, x2, y2 = window
        if down < 0:
            y1, y2 = self.size[0] - y2, self.size[0] - y1
        if across < 0:
            x1, x2 = self.size[1] - x2, self.size[1] - x1
        stored = (y1, x1, y2, x2) if swap else (x1, y1, x2, y2)
        if self._key.shaped[0] == 1:
            samples = cut(self._read_plane(stored, 0), (0, 0, *self._stored_size[::-1]), channels)
        else:
            samples = np.dstack([self._read_plane(stored, channel) for channel in channels])
        samples = np.abs(samples) if samples.dtype.kind == "c" else samples
        return photos.upright(samples.astype(self.dtype, copy=False), self.orientation)

    def _read_plane(self, window: Window, plane: int) -> np.ndarray:
        key, (x1, y1, x2, y2) = self._key, window
        samples = np.empty((y2 - y1, x2 - x1, key.shaped[4]), key.dtype)
        if not samples.size:
            return samples
        rows = key.tilelength if key.is_tiled else key.rowsperstrip
        columns = key.tilewidth if key.is_tiled else key.imagewidth
        down, across = math.ceil(key.imagelength / rows), math.ceil(key.imagewidth / columns)
        if not key.is_tiled:
            row_bytes = columns * samples[0, 0].nbytes * min(key.shaped[0], _MOST_PLANES_USED)
            self._tiff.make_room((y2 - y1 + 2 * rows) * row_bytes)
        layer, level = divmod(self._depth, key.tiledepth)
        first = (plane * math.ceil(key.imagedepth / key.tiledepth) + layer) * down * across
        for row, column in product(
            range(y1 // rows, (y2 - 1) // rows + 1), range(x1 // columns, (x2 - 1) // columns + 1)
        ):
            index, top, left = first + row * across + column, row * rows, column * columns
            ys = slice(max(y1 - top, 0), min(y2 - top, rows))
            xs = slice(max(x1 - left, 0), min(x2 - left, columns))
            part = samples[top + ys.start - y1 : top + ys.stop - y1]
            part = part[:, left + xs.start - x1 : left + xs.stop - x1]
            if not (self._page.dataoffsets[index] and self._page.databytecounts[index]):
                part[:] = nodata_value(key) or 0  # A sparse file leaves out its empty tiles.
            elif self._is_raw and not key.is_tiled:
                self._read_raw(index, ys, xs, part)
            elif samples.shape[:2] == self._stored_size:  # It is read once, so nothing is kept.
                part[:] = self._decode(index)[level, ys, xs]
            else:
                piece = self._tiff.cached((self._page.offset, index), partial(self._decode, index))
                part[:] = piece[level, ys, xs]
        return samples

    def _read_raw(self, index: int, rows: slice, columns: slice, out: np.ndarray) -> None:
        """An uncompressed strip may be the whole picture, so only the window's bytes are read."""
        stored = self._key.dtype.newbyteorder(self._tiff.file.byteorder)
        pixel, width = out.shape[2] * stored.itemsize, self._key.imagewidth
        start = self._page.dataoffsets[index] + self._shift + columns.start * pixel
        for row, part in enumerate([out] if out.shape[1] == width else out, start=rows.start):
            content = self._tiff.read_bytes(start + row * width * pixel, part.nbytes)
            if len(content) < part.nbytes:
                raise self._tiff.cut_short()
            part[:] = np.frombuffer(content, stored).reshape(part.shape)

    def _decode(self, index: int) -> np.ndarray:
        """A tile or strip, [depth, height, width, samples]."""
        page, key = self._page, self._key
        content = self._tiff.read_bytes(page.dataoffsets[index], page.databytecounts[index])
        if key.compression in _DEFLATE and not _has_imagecodecs():
            # tifffile's stand-in for imagecodecs unpacks all that it is given, however much.
            size = math.prod(key.chunks) * key.dtype.itemsize
            content = zlib.compress(zlib.decompressobj().decompress(content, size), level=0)
        return key.decode(content, index, jpegtables=page.jpegtables, jpegheader=key.jpegheader)[0]

    @cached_property
    def _converted(self) -> np.ndarray:
        """All of it from Pillow, which also has the commonest codecs built in."""
        key, name = self._key, self._tiff.name
        samples = np.empty(0)
        is_deep_colour = not self.is_converted and self.dtype.itemsize > 1 and self.count > 1
        if self.is_converted:
            check_image_size(self.size[0], self.size[1], name)
        # OpenCV, which decodes deep colour, would scramble planes and sees only a first page.
        is_scrambled = is_deep_colour and (key.shaped[0] > 1 or self._page.index)
        # Pillow would swap the bytes of these twice. Bio-Formats writes them.
        is_swapped = self._tiff.file.byteorder == ">" and self.dtype not in ("u1", "i1", "u2")
        try:
            if not (is_scrambled or is_swapped):
                with photos.open_image(self._tiff.reopened(), name) as image:
                    image.seek(self._page.index)
                    samples = photos.decode(image)
        except InputError:
            if self.is_converted:
                raise
        if samples.shape == (*self.size, self.count):
            if self.is_converted or key.photometric != PHOTOMETRIC.MINISWHITE or key.dtype != "u1":
                return samples.astype(self.dtype, copy=False)
            return 255 - samples  # Back to the stored values.
        if self.is_converted:
            raise InputError(f"{name} has colours of an unusual kind. Save it as grey or RGB.")
        raise InputError(f"{name} is a TIFF that needs the 'tiff' extra. {install_hint('tiff')}")


def is_georeferenced(page: Any) -> bool:
    """Whether it has a transform, as a matrix or as a tie point with a pixel's size."""
    return "ModelTransformationTag" in page.tags or (
        "ModelTiepointTag" in page.tags and "ModelPixelScaleTag" in page.tags
    )


def nodata_value(page: Any) -> float | None:
    """GDAL's, as the samples' type holds it. tifffile's own is 0 where there is none."""
    try:
        value = float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))
    except ValueError:
        return None
    if page.dtype.kind in "fc":
        most = float(np.finfo(page.dtype).max)
        return float(np.array(np.clip(value, -most, most), page.dtype).real)
    limits = np.iinfo(page.dtype if page.dtype.kind != "b" else np.uint8)
    return int(value) if value.is_integer() and limits.min <= value <= limits.max else None


def _sample_type(page: Any, name: str) -> np.dtype:
    if page.dtype is None:
        raise InputError(f"{name} has {page.bitspersample}-bit samples of an unknown kind.")
    return np.abs(np.zeros(0, page.dtype)).dtype  # A complex sample counts as its magnitude.


def _needs_converting(page: Any, as_colours: bool) -> bool:
    """Whether its samples are something else than amounts of light, such as inks or indices."""
    if page.is_mask:
        return False
    if page.photometric == PHOTOMETRIC.PALETTE:
        return as_colours and page.bitspersample <= 8
    if page.photometric == PHOTOMETRIC.YCBCR:  # The JPEG decoder gives RGB.
        return page.compression != COMPRESSION.JPEG or page.planarconfig != 1
    if page.photometric in (PHOTOMETRIC.SEPARATED, PHOTOMETRIC.CIELAB):
        return True
    is_premultiplied = page.extrasamples == (EXTRASAMPLE.ASSOCALPHA,) and page.samplesperpixel == 4
    is_shallow = page.bitspersample in (1, 2, 4) and page.samplesperpixel == 1
    return is_shallow or (is_premultiplied and page.bitspersample == 8)


def _has_codec(page: Any) -> bool:
    is_simple = page.predictor <= 2 and page.bitspersample in (1, 8, 16, 32, 64, 128)
    return (is_simple and page.compression in _BUILT_IN_CODECS) or _has_imagecodecs()


def _has_imagecodecs() -> bool:
    return bool(find_spec("imagecodecs"))
