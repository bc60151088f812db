"""`TiffPicture`: one frame of a TIFF."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from rcnn_deploy.core.pictures import limits
from rcnn_deploy.core.pictures.photos import explained
from rcnn_deploy.core.pictures.picture import RGB, Georeference, Picture, PixelSize, Window, cut
from rcnn_deploy.core.pictures.tiff import metadata
from rcnn_deploy.core.pictures.tiff.file import Tiff
from rcnn_deploy.core.pictures.tiff.pages import Page, is_georeferenced, nodata_value

Plane = Page | np.ndarray  # An array is [height, width, channels].


class TiffPicture(Picture):
    """key: the page whose tags describe it. planes: what holds its channels, in their order."""

    is_tiff = True

    def __init__(self, tiff: Tiff, key: Any, planes: list[Plane], ome: Element | None) -> None:
        self._tiff, self._key, self._planes, self._ome = tiff, key, planes, ome
        first = planes[0]
        if isinstance(first, Page):
            (height, width), self._each = first.size, first.count
            is_converted, self.orientation = first.is_converted, first.orientation
        else:
            (height, width, self._each), is_converted = first.shape, False
        self.name, self.size, self.dtype = tiff.name, (height, width), first.dtype
        limits.check_image_size(height, width, self.name, limits.MAX_TIFF_PIXELS)
        count = self._each * len(planes)
        size = math.prod((height, width, count, self.dtype.itemsize))
        self.is_large = height * width > limits.LARGE_PIXELS or size > limits.LARGE_BYTES
        self.is_tiled, self.is_georeferenced = key.is_tiled, is_georeferenced(key)
        has_points = "ModelTiepointTag" in key.tags or "RPCCoefficientTag" in key.tags
        self.needs_warping = has_points and not self.is_georeferenced
        if not is_converted:
            self.nodata = nodata_value(key)
            self.is_inverted = key.photometric == PHOTOMETRIC.MINISWHITE

        bands = metadata.gdal_bands(key)
        is_one_page = isinstance(first, Page) and len(planes) == 1
        roles = _roles(key, count, is_converted) if is_one_page else [""] * count
        if not is_converted:
            roles = [bands["colorinterp"].get(i, role).lower() for i, role in enumerate(roles)]
        stored = metadata.microscope_names(tiff.file, ome, count) or [""] * count
        self.channel_names = tuple(
            metadata.printable(stored[i] or bands["description"].get(i, ""))
            or (role if role in RGB else "")
            for i, role in enumerate(roles)
        )
        # A band's own name wins: GDAL tags any three 8-bit bands as red, green and blue.
        for words in ([name.lower() for name in self.channel_names], roles):
            if not self.colours and all(words.count(colour) == 1 for colour in RGB):
                self.colours = tuple(map(words.index, RGB))
        if "alpha" in roles:
            self.tagged_alpha = roles.index("alpha")

    def _read(self, window: Window, channels: Sequence[int] | None) -> np.ndarray:
        if self.is_large:
            return self._gather(window, channels)
        return cut(self._samples, window, channels)

    @cached_property
    def _samples(self) -> np.ndarray:
        return self._gather(self.extent, None)

    def _gather(self, window: Window, channels: Sequence[int] | None) -> np.ndarray:
        parts = []
        wanted = range(len(self.channel_names)) if channels is None else channels
        with explained(self.name):
            for number, group in groupby(wanted, key=lambda channel: channel // self._each):
                plane, own = self._planes[number], [channel % self._each for channel in group]
                if isinstance(plane, Page):
                    parts.append(plane.read(window, own))
                else:
                    parts.append(cut(plane, window, own))
        return parts[0] if len(parts) == 1 else np.dstack(parts)

    @cached_property
    def _mask(self) -> Page | None:
        """GDAL marks no-data in a page of its own where JPEG would blur a no-data value."""
        if not self.is_georeferenced:
            return None
        with explained(self.name), self._tiff.lock:
            keys = (series.keyframe for series in self._tiff.file.series)
            masks = [key for key in keys if key.is_mask and key.shape == self.size]
            return Page(self._tiff, masks[0]) if masks else None

    @property
    def may_lack_data(self) -> bool:
        return self._mask is not None or super().may_lack_data

    def is_shown(self, window: Window | None = None) -> NDArray[np.bool_] | bool:
        if self._mask is None:
            return super().is_shown(window)
        with explained(self.name):
            return self._mask.read(self.clip(window), [0])[..., 0] > 0

    @cached_property
    def georeference(self) -> Georeference | None:
        with explained(self.name):
            return metadata.georeference(self._tiff) if self.is_georeferenced else None

    @cached_property
    def pixel_size(self) -> PixelSize | None:
        if self.is_georeferenced:
            return None
        size = metadata.pixel_size(self._tiff.file, self._key, self._ome)
        return size._replace(x=size.y, y=size.x) if size and self.orientation >= 5 else size


def _roles(page: Any, count: int, is_converted: bool) -> list[str]:
    """What TIFF's own tags call each channel."""
    is_colour = is_converted or page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
    roles = list(RGB) if is_colour and count >= 3 else [""]
    extras = ["" if kind == EXTRASAMPLE.UNSPECIFIED else "alpha" for kind in page.extrasamples]
    if len(roles) == 3 and not extras:  # Some writers, such as OpenCV, leave their alpha untagged.
        extras = ["alpha"]
    return (roles + extras + [""] * count)[:count]
