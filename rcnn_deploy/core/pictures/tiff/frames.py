"""Which of a TIFF's pages are the channels of one picture, and which are further frames."""

from __future__ import annotations

import logging
import math
import re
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
from rcnn_deploy.core.pictures.tiff import ome
from rcnn_deploy.core.pictures.tiff.file import Tiff
from rcnn_deploy.core.pictures.tiff.metadata import read_xml
from rcnn_deploy.core.pictures.tiff.pages import Page
from rcnn_deploy.core.pictures.tiff.picture import Plane, TiffPicture
from rcnn_deploy.core.progress import warn_once

# tifffile logs what it dislikes in files that it reads well. Python would print that.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

# tifffile's axes: channels, samples and wavelengths, and those that a file leaves unnamed.
_CHANNEL_AXES, _UNNAMED_AXES = "CSE", "IQ"
# In the other kinds, such as slide scanners', further series are labels and thumbnails.
_KINDS_WITH_SEVERAL_SERIES = ("generic", "shaped", "ome")
# Bio-Formats and QuPath keep those as further images of an OME-TIFF, under these names.
_NOT_THE_SPECIMEN = re.compile(r"(label|macro|overview|thumbnail)( image)?", re.IGNORECASE)
# Those that tifffile falls back on when no metadata explains the pages.
_PLAIN_KINDS = ("generic", "uniform")
# tifffile writes an array of [height, width, 2] as one page for each row, 2 pixels wide.
_MOST_CHANNELS_AS_WIDTH = 8
# More pages than this are more often a time-lapse or a stack of slices.
_MOST_USUAL_CHANNELS = 8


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
            self._stacks = _find_stacks(tiff, channels)
        self._ends = list(accumulate(stack.frames for stack in self._stacks))
        if self._ends[-1] > limits.MAX_PLANES:
            raise ome.too_many_planes(name)

    def __len__(self) -> int:
        return self._ends[-1]

    def __getitem__(self, index: Any) -> Any:
        number = bisect_right(self._ends, index)
        stack = self._stacks[number]
        with explained(self._tiff.name), self._tiff.lock:
            picture = stack.picture(index - self._ends[number] + stack.frames)
        picture.frames = len(self)
        return picture

    def one_of_each_kind(self) -> list[Picture]:
        """The first frame of each series. Another series may have another size or more channels."""
        return [self[start] for start in (0, *self._ends[:-1])]


def _find_stacks(tiff: Tiff, channels: Channels) -> Sequence[_Stack | _OmeFrame]:
    file = tiff.file
    root = read_xml(file.ome_metadata)
    images = ome.images(root, tiff.name)
    series = [one for one in file.series if one.shape and not one.keyframe.is_mask]
    if not series or (series[0].kind in _PLAIN_KINDS and _is_cut(tiff)):
        raise tiff.cut_short()
    is_unexplained = images and series[0].kind in _PLAIN_KINDS
    if is_unexplained and (frames := ome.own_frames(root, len(file.pages))):
        return [_OmeFrame(tiff, frame) for frame in frames]
    if series[0].kind not in _KINDS_WITH_SEVERAL_SERIES:
        series = series[:1]
    series = [one for one in series if not one.keyframe.is_reduced] or series[:1]
    described = images if len(images) == len(series) else images[:1] * len(series)
    pairs = [(one, described[i] if described else None) for i, one in enumerate(series)]
    pairs = [pair for pair in pairs if not _NOT_THE_SPECIMEN.fullmatch(str(pair[0].name))] or pairs
    return [_Stack(tiff, one, image, channels) for one, image in pairs]


def _is_cut(tiff: Tiff) -> bool:
    """tifffile takes what is left of a stack that has lost its end for a plain, shorter one."""
    listed = (tiff.file.imagej_metadata or {}).get("images", 1)
    return listed > len(tiff.file.pages) or tiff.has_lost_pages()


def _check_channel_count(count: int, name: str) -> None:
    if count > limits.MAX_CHANNELS:
        raise InputError(f"{name} has {count:,} channels; the limit is {limits.MAX_CHANNELS:,}.")


class _OmeFrame:
    """One frame of a dataset that spans several files. It is used as a `_Stack` is."""

    frames = 1

    def __init__(self, tiff: Tiff, frame: ome.Frame) -> None:
        self._tiff, self._frame = tiff, frame

    def picture(self, _: int) -> TiffPicture:
        image, numbers = self._frame
        pages: Any = self._tiff.file.pages
        key = pages[numbers[0]].keyframe
        _check_channel_count(len(numbers) * key.samplesperpixel, self._tiff.name)
        planes: list[Plane] = [Page(self._tiff, pages[n], as_colours=False) for n in numbers]
        return TiffPicture(self._tiff, key, planes, image)


class _Stack:
    """One of tifffile's series: pages of one size, arranged along named axes."""

    def __init__(self, tiff: Tiff, series: Any, image: Element | None, channels: Channels) -> None:
        self._tiff, self._series, self._ome = tiff, series, image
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
            if shape[-1] > _MOST_USUAL_CHANNELS:
                warn_once(
                    f"A TIFF's {shape[-1]:,} pages are taken for channels, since it doesn't say "
                    f"what they are and channel {highest} is wanted. If they are frames, give "
                    "--channels 1."
                )
        self._shape = shape
        self._channel_axes = [i for i, axis in enumerate(axes) if axis in _CHANNEL_AXES]
        self._pixel_axes = [] if self._is_paged else [axes.index("Y"), axes.index("X")]
        taken = self._channel_axes + self._pixel_axes
        self._frame_axes = [i for i in range(len(axes)) if i not in taken]
        self.frames = math.prod(shape[i] for i in self._frame_axes)
        self._planes = math.prod(shape[i] for i in self._channel_axes)
        each = key.samplesperpixel if self._is_paged else 1
        _check_channel_count(self._planes * each, tiff.name)
        # A microscope's palette only tints its intensities for display.
        is_tinted = self._planes > 1 or tiff.file.is_imagej or tiff.file.is_ome
        self._is_tinted = is_tinted and key.photometric == PHOTOMETRIC.PALETTE
        self._shows_tint = self._is_tinted and self._planes == 1 and len(channels) != 1

    def picture(self, frame: int) -> TiffPicture:
        stored = self._picture(frame, as_colours=not self._is_tinted)
        if not self._shows_tint:
            return stored
        shown = self._picture(frame, as_colours=True)
        shown.untinted = stored
        return shown

    def _picture(self, frame: int, as_colours: bool) -> TiffPicture:
        planes: list[Plane]
        if self._is_paged:
            numbers = (self._number(frame, plane) for plane in range(self._planes))
            planes = [self._page(number, as_colours) for number in numbers]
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

    def _page(self, number: int, as_colours: bool) -> Plane:
        key = self._series.keyframe
        number, depth = divmod(number, key.imagedepth)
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
