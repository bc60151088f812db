"""`View`: a picture as a network sees it, in RGB uint8, with one scaling for all its windows."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
from PIL import Image

from rcnn_deploy.core.pictures.brightness import Rule, Scaling, Shift, find_scaling, top_bits
from rcnn_deploy.core.pictures.channels import ChannelChoice, Channels, find_channels, read_channels
from rcnn_deploy.core.pictures.limits import check_image_size
from rcnn_deploy.core.pictures.picture import Picture, Pixels, Window, cut

if TYPE_CHECKING:
    from rcnn_deploy.core.spec.stages import PictureSpec

OVERVIEW_SIDE = 4096
# A window of a large picture with more pixels than this is shrunk as it is read.
_MOST_AT_ONCE = 4_000_000
_BACKGROUND = (255, 255, 255)


@dataclass(frozen=True)
class Rendering:
    """How pictures become RGB uint8. remembered: the channels are the model's, not the caller's."""

    channels: Channels = ()
    brightness: Rule = "percentiles"
    remembered: bool = False

    @classmethod
    def of(cls, spec: PictureSpec, channels: ChannelChoice = None) -> Self:
        """A model's own, unless the caller chose other `channels`."""
        asked = read_channels(channels)
        return cls(asked or spec.channels, spec.brightness, not asked)


class Levels(NamedTuple):
    """What a pass over a picture found, which spares another view of it that pass."""

    scaling: Scaling
    opaque: float


class View:
    """It has an array's `shape` and takes an array's two slices, but reads only what is asked.

    channels: the picture's one or three, counted from 0.
    """

    def __init__(self, picture: Picture, channels: tuple[int, ...], rule: Rule) -> None:
        self.picture, self.channels, self.rule = picture, channels, rule
        self.window = picture.extent  # what it shows of the picture
        self._whole: Pixels | None = None

    @classmethod
    def of(cls, picture: Picture, rendering: Rendering, levels: Levels | None = None) -> Self:
        if levels:
            picture.opaque = levels.opaque
        channels = find_channels(picture, rendering.channels, rendering.remembered)
        view = cls(picture, channels, rendering.brightness)
        if levels:
            view.scaling = levels.scaling
        return view

    @property
    def shape(self) -> tuple[int, int, int]:
        x1, y1, x2, y2 = self.window
        return y2 - y1, x2 - x1, 3

    @cached_property
    def scaling(self) -> Scaling:
        """Finding it takes a pass over a large picture."""
        return find_scaling(self.picture, self.channels, self.rule)

    @property
    def levels(self) -> Levels:
        return Levels(self.scaling, self.picture.opaque)

    def part(self, window: Window) -> View:
        """A view of this window alone, with the whole picture's scaling."""
        part = copy.copy(self)
        part.scaling, part.window = self.scaling, self._in_picture(window)
        part._whole = None if self._whole is None else cut(self._whole, window)
        return part

    def whole(self) -> Pixels:
        """[height, width, 3], contiguous. It may be the picture's own samples."""
        if self._whole is None:
            check_image_size(*self.shape[:2], self.picture.name)
            if self.picture.dtype == np.uint8 and not self.picture.is_large:
                self._whole = self._render(self.window)
            else:
                self._whole = self._assembled(self.window)
        self._whole = np.ascontiguousarray(self._whole)
        return self._whole

    def loaded(self) -> Self:
        """Itself, decoded now unless it is read by window."""
        if not self.picture.is_large:
            self.whole()
        return self

    def __getitem__(self, key: tuple[slice, slice]) -> Pixels:
        if self._whole is not None:
            return self._whole[key]
        (y1, y2, _), (x1, x2, _) = map(slice.indices, key, self.shape[:2])
        return self._render(self._in_picture((x1, y1, x2, y2)))

    def has_data(self, window: Window) -> bool:
        """Whether any of the window is more than no-data."""
        picture = self.picture
        return not picture.may_lack_data or any(
            picture.has_data(picture.read(block, self.channels), block).any()
            for block in picture.blocks(self._in_picture(window))
        )

    def resized(self, window: Window, height: int, width: int) -> Pixels:
        """The window's part in the view at this size, in memory that follows that size."""
        x1, y1, x2, y2 = self._inside(window)
        factor = min((y2 - y1) // height, (x2 - x1) // width)
        if self.picture.is_large and self._whole is None and (x2 - x1) * (y2 - y1) > _MOST_AT_ONCE:
            pixels = self._assembled(self._in_picture(window), max(factor, 1))
        else:
            pixels = self[y1:y2, x1:x2]
        return _resized(pixels, height, width)

    def overview(self, side: int = OVERVIEW_SIDE) -> Pixels:
        """All of it, reduced if its long side is over `side`."""
        height, width, _ = self.shape
        scale = min(side / max(height, width), 1)
        size = (max(round(length * scale), 1) for length in (height, width))
        return self.resized((0, 0, width, height), *size)

    def _assembled(self, window: Window, factor: int = 1) -> Pixels:
        """The window, `factor` times smaller, made of blocks so that little else is in memory."""
        left, top, right, bottom = window
        shape = math.ceil((bottom - top) / factor), math.ceil((right - left) / factor), 3
        pixels = np.empty(shape, np.uint8)
        for x1, y1, x2, y2 in self.picture.blocks(window, factor):
            part = pixels[(y1 - top) // factor : math.ceil((y2 - top) / factor)]
            part = part[:, (x1 - left) // factor : math.ceil((x2 - left) / factor)]
            part[:] = _resized(self._render((x1, y1, x2, y2)), *part.shape[:2])
        return pixels

    def _inside(self, window: Window) -> Window:
        height, width, _ = self.shape
        x1, y1, x2, y2 = window
        return max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)

    def _in_picture(self, window: Window) -> Window:
        (left, top), (x1, y1, x2, y2) = self.window[:2], self._inside(window)
        return x1 + left, y1 + top, x2 + left, y2 + top

    def _render(self, window: Window) -> Pixels:
        picture = self.picture
        pixels = picture.read(window, self.channels)
        if self.scaling is not None:
            pixels = self.scaling.apply(picture, pixels)
        # The models that keep the top bits learnt from deep pictures that were never inverted.
        if picture.is_inverted and not isinstance(self.scaling, Shift):
            pixels = 255 - pixels
        if len(self.channels) == 1:
            pixels = np.repeat(pixels, 3, axis=2)
        if picture.alpha is None or picture.alpha in self.channels or not pixels.size:
            return pixels
        laid = Image.new("RGB", pixels.shape[1::-1], _BACKGROUND)
        laid.paste(Image.fromarray(pixels), mask=Image.fromarray(self._opacity(window)[..., 0]))
        return np.array(laid)

    def _opacity(self, window: Window) -> Pixels:
        picture = self.picture
        assert picture.alpha is not None
        alpha = picture.read(window, [picture.alpha])
        if self.scaling is None:
            return alpha
        if self._alpha_shift:
            return self._alpha_shift.apply(picture, alpha)
        return np.rint(np.nan_to_num(alpha * (255 / picture.opaque)).clip(0, 255)).astype(np.uint8)

    @cached_property
    def _alpha_shift(self) -> Shift | None:
        assert self.picture.alpha is not None
        is_shifted = isinstance(self.scaling, Shift)
        return top_bits(self.picture, [self.picture.alpha]) if is_shifted else None


def _resized(pixels: Pixels, height: int, width: int) -> Pixels:
    if pixels.shape[:2] == (height, width):
        return pixels
    import cv2

    is_shrunk = pixels.shape[0] > height or pixels.shape[1] > width
    method = cv2.INTER_AREA if is_shrunk else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width, height), interpolation=method), np.uint8)
