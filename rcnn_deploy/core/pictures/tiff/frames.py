"""Which of a TIFF's pages are the channels of one picture, and which are further frames."""

from __future__ import annotations

import logging
import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import PHOTOMETRIC

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures import limits
from rcnn_deploy.core.pictures.channels import Channels
from rcnn_deploy.core.pictures.photos import explained
from rcnn_deploy.core.pictures.picture import Picture
from rcnn_deploy.core.pictures.tiff import metadata
from rcnn_deploy.core.pictures.tiff.file import Tiff
from rcnn_deploy.core.pictures.tiff.pages import Page
from rcnn_deploy.core.pictures.tiff.picture import Plane, TiffPicture

# tifffile logs what it dislikes in files that it reads well. Python would print that.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

# tifffile's axes: channels, samples and wavelengths, and those that a file leaves unnamed.
_CHANNEL_AXES, _UNNAMED_AXES = "CSE", "IQ"
# In the other kinds, such as slide scanners', further series are labels and thumbnails.
_KINDS_WITH_SEVERAL_SERIES = ("generic", "shaped", "ome")
# tifffile writes an array of [height, width, 2] as one page for each row, 2 pixels wide.
_MOST_CHANNELS_AS_WIDTH = 8


class TiffFrames(Sequence[Picture]):
    """Time, depth and position in the order in which they are stored."""

    def __init__(self, source: Path | bytes, name: str, channels: Channels = ()) -> None:
        with explained(name):
            self._tiff = tiff = Tiff(source, name)
            file = tiff.file
            if not file.pages:
                raise tiff.cut_short()
            first = file.pages.first
            size = first.imagelength, first.imagewidth
            limits.check_image_size(*size, name, limits.MAX_TIFF_PIXELS)
            images = metadata.ome_images(file, name)
            series = [one for one in file.series if one.shape and not one.keyframe.is_mask]
            if not series or (series[0].kind in ("generic", "uniform") and _is_cut(tiff)):
                raise tiff.cut_short()
            if series[0].kind not in _KINDS_WITH_SEVERAL_SERIES:
                series = series[:1]
            series = [one for one in series if not one.keyframe.is_reduced] or series[:1]
            omes = images if len(images) == len(series) else images[:1] * len(series)
            self._stacks = [
                _Stack(tiff, one, omes[i] if omes else None, channels)
                for i, one in enumerate(series)
            ]
        self._ends = list(accumulate(stack.frames for stack in self._stacks))
        if self._ends[-1] > limits.MAX_PLANES:
            raise metadata.too_many_planes(name)

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, index: Any) -> Any:
        number = bisect_right(self._ends, index)
        stack = self._stacks[number]
        with explained(self._tiff.name), self._tiff.lock:
            picture = stack.picture(index - self._ends[number] + stack.frames)
        picture.frames = len(self)
        return picture


def _is_cut(tiff: Tiff) -> bool:
    """tifffile takes what is left of a stack that has lost its end for a plain, shorter one."""
    listed = (tiff.file.imagej_metadata or {}).get("images", 1)
    return listed > len(tiff.file.pages) or tiff.has_lost_pages()


class _Stack:
    """One of tifffile's series: pages of one size, arranged along named axes."""

    def __init__(self, tiff: Tiff, series: Any, ome: Element | None, channels: Channels) -> None:
        self._tiff, self._series, self._ome = tiff, series, ome
        key, axes, shape = series.keyframe, series.get_axes(True), series.get_shape(True)
        if axes.endswith("QYX") and shape[-1] <= _MOST_CHANNELS_AS_WIDTH < min(shape[-3:-1]) / 2:
            axes = f"{axes[:-3]}YXC"
        if "Y" not in axes or "X" not in axes:  # Its writer named them otherwise.
            axes = "Q" * (len(shape) - key.ndim) + key.axes
        inner = key.axes.replace("Z", "")
        self._is_paged = axes.replace("C", "S").endswith(inner)
        if self._is_paged:  # Only the axes that run over pages, or over a volume's slices, remain.
            kept = len(axes) - len(inner)
            axes, shape = axes[:kept], shape[:kept]
        highest = max((channel for channel in channels if isinstance(channel, int)), default=1)
        is_grey = key.samplesperpixel == 1 and not set(axes) & set(_CHANNEL_AXES)
        if self._is_paged and is_grey and highest > 1 and axes and axes[-1] in _UNNAMED_AXES:
            axes = f"{axes[:-1]}C"
        self._shape = shape
        self._channel_axes = [i for i, axis in enumerate(axes) if axis in _CHANNEL_AXES]
        self._pixel_axes = [] if self._is_paged else [axes.index("Y"), axes.index("X")]
        taken = self._channel_axes + self._pixel_axes
        self._frame_axes = [i for i in range(len(axes)) if i not in taken]
        self.frames = math.prod(shape[i] for i in self._frame_axes)
        self._planes = math.prod(shape[i] for i in self._channel_axes)
        count = self._planes * (key.samplesperpixel if self._is_paged else 1)
        if count > limits.MAX_CHANNELS:
            raise InputError(
                f"{tiff.name} has {count:,} channels; the limit is {limits.MAX_CHANNELS:,}."
            )

    def picture(self, frame: int) -> TiffPicture:
        planes: list[Plane]
        if self._is_paged:
            planes = [self._page(self._number(frame, plane)) for plane in range(self._planes)]
        else:
            planes = [self._array[frame]]
        return TiffPicture(self._tiff, self._series.keyframe, planes, self._ome)

    def _number(self, frame: int, plane: int) -> int:
        """Of its page in the series."""
        place = [0] * len(self._shape)
        for axes, index in ((self._frame_axes, frame), (self._channel_axes, plane)):
            for axis in reversed(axes):
                index, place[axis] = divmod(index, self._shape[axis])
        return int(np.ravel_multi_index(place, self._shape)) if place else 0

    def _page(self, number: int) -> Plane:
        key = self._series.keyframe
        number, depth = divmod(number, key.imagedepth)
        as_colours = self._planes == 1 or key.photometric != PHOTOMETRIC.PALETTE
        if self._series.is_truncated:
            return Page(self._tiff, key, number * key.nbytes, depth, as_colours)
        if (page := self._series[number]) is None:
            raise InputError(
                f"{self._tiff.name} lacks plane {number + 1:,} of those that it lists. The "
                "recording may have been stopped early."
            )
        return Page(self._tiff, page, 0, depth, as_colours)

    @cached_property
    def _array(self) -> np.ndarray:
        """[frames, height, width, channels], of a series whose pages are not pictures."""
        if self._series.nbytes > limits.MAX_PIECE_BYTES:
            raise InputError(
                f"{self._tiff.name} has its channels last, and is too large to read in that form. "
                "Save it with its channels first."
            )
        samples = self._series.asarray().reshape(self._shape)
        samples = samples.transpose(self._frame_axes + self._pixel_axes + self._channel_axes)
        return samples.reshape(self.frames, *(self._shape[i] for i in self._pixel_axes), -1)
