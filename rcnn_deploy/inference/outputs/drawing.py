"""Masks, boxes and labels drawn over a copy of the image."""

import colorsys
import math
from collections import Counter
from itertools import product
from typing import Literal

import cv2
import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import ImageSource, Pixels
from rcnn_deploy.core.masks import Patch
from rcnn_deploy.inference.outputs.lettering import render

_MASK_OPACITY = 0.4
_LEAST_TEXT_SIZE = 11
_LONGEST_NAME = 60
# More objects than this are a crowd, whose labels would bury the picture at their usual size.
_FEW = 24
_MOST_LABEL_SHARE = 0.4  # of its box's area, in a crowd
_LEGEND_ROWS = 12
_GOLDEN_STEP = 0.381966  # of the colour wheel, which keeps neighbouring numbers far apart

Colour = tuple[int, int, int]
Corners = tuple[int, int, int, int]  # (x1, y1, x2, y2), far corner excluded


def draw(
    image: ImageSource,
    detections: Detections,
    *,
    boxes: bool = True,
    masks: bool = True,
    labels: bool = True,
    colour_by: Literal["class", "object"] = "class",
) -> Pixels:
    """A labelled copy of `image`, RGB uint8. Lines and text grow with the image.

    Among many objects they shrink, a label with no room is cut short or left out, and a legend
    names the colours.
    """
    if not isinstance(detections, Detections):
        # With its package, since supervision has a Detections too.
        kind = f"{type(detections).__module__}.{type(detections).__name__}"
        raise InputError(
            "draw takes an image and then the rcnn_deploy.Detections of that one image, not "
            f"{kind.removeprefix('builtins.')}: draw(image, predictor(image))."
        )
    if colour_by not in ("class", "object"):
        raise InputError(f"colour_by is 'class' or 'object', not {colour_by!r}.")
    picture = detections.load_own_image(image).copy()
    height, width = detections.image_size
    side = _side(detections)
    line, size = max(round(side / 500), 1), max(round(side / 45), _LEAST_TEXT_SIZE)
    numbers = detections.class_id.tolist() if colour_by == "class" else range(len(detections))
    colours = [colour_of(number) for number in numbers]
    corners = np.rint(detections.xyxy).clip(0, (width, height) * 2).astype(int).tolist()

    # The best object is drawn last, on top.
    if masks:
        for patch, colour in zip(detections[::-1].patches(), colours[::-1], strict=False):
            _tint(picture, patch, colour, line)
    if boxes:
        for (x1, y1, x2, y2), colour in zip(corners[::-1], colours[::-1], strict=True):
            cv2.rectangle(picture, (x1, y1), (max(x2 - 1, x1), max(y2 - 1, y1)), colour, line)
    if labels and len(detections) > _FEW:
        unnamed = _label_crowd(picture, detections, corners, colours, size)
        if unnamed and colour_by == "class":
            _legend(picture, detections)
    elif labels:
        texts = [_label(words, size, width) for words in _words(detections)]
        spots = np.zeros((len(texts), 4), int)
        for i, text in enumerate(texts):
            spots[i] = _free_spot(corners[i], text.shape, detections.image_size, spots[:i])
        for i in reversed(range(len(texts))):
            _stamp(picture, texts[i], spots[i], colours[i])
    return picture


def _side(detections: Detections) -> float:
    """The length that lines and text follow: the image's side, or less as a crowd grows."""
    side = math.sqrt(math.prod(detections.image_size))
    if len(detections) <= _FEW:
        return side
    share, typical = _FEW / len(detections), math.sqrt(np.median(detections.box_area))
    return max(side * share, min(side * math.sqrt(share), 6 * typical))


def colour_of(number: int) -> Colour:
    red, green, blue = colorsys.hsv_to_rgb((0.5 + number * _GOLDEN_STEP) % 1, 0.8, 255)
    return round(red), round(green), round(blue)


def _tint(picture: Pixels, patch: Patch, colour: Colour, line: int) -> None:
    if patch.pixels.size == 0:
        return
    region, inside = picture[patch.window], patch.pixels.view(np.uint8)
    blend = np.column_stack([np.eye(3) * (1 - _MASK_OPACITY), np.multiply(colour, _MASK_OPACITY)])
    cv2.copyTo(cv2.transform(region, blend), inside, region)
    contours, _ = cv2.findContours(
        inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(patch.left, patch.top)
    )
    cv2.polylines(picture, contours, isClosed=True, color=colour, thickness=line)


def _words(detections: Detections) -> list[list[str]]:
    """Each name and score. They are apart so that the score follows a right-to-left name too."""
    pairs = zip(detections.class_id, detections.confidence, strict=True)
    names = detections.class_names
    return [[names[i], f"{score:.2f}"][: 1 + detections.scored] for i, score in pairs]


def _label(words: list[str], size: int, room: int) -> np.ndarray:
    """One line, shrunk to `room` pixels while it stays readable."""
    parts = [w if len(w) <= _LONGEST_NAME else w[: _LONGEST_NAME - 3] + "..." for w in words]
    while True:
        margin = np.zeros((len(render("", size)), size // 4), np.uint8)
        text = np.hstack([margin, *(x for part in parts for x in (render(part, size), margin))])
        if text.shape[1] <= room or size == _LEAST_TEXT_SIZE:
            return text
        size = max(size * room // text.shape[1], _LEAST_TEXT_SIZE)


def _label_crowd(
    picture: Pixels, detections: Detections, boxes: list[Corners], colours: list[Colour], size: int
) -> bool:
    """Label, best first, wherever there is room. Returns whether any object is left unnamed."""
    height, width = detections.image_size
    taken, named = np.zeros((height, width), bool), 0
    for words, (x1, y1, x2, y2), colour in zip(_words(detections), boxes, colours, strict=True):
        for skipped, above in product(range(len(words)), (True, False)):
            text = _label(words[skipped:], size, width)[:height, :width]
            rows, columns = text.shape
            left, top = min(x1, width - columns), min(max(y1 - rows * above, 0), height - rows)
            under = taken[top : top + rows, left : left + columns]
            if text.size <= _MOST_LABEL_SHARE * (x2 - x1) * (y2 - y1) and not under.any():
                under[:] = True
                _stamp(picture, text, (left, top, left + columns, top + rows), colour)
                named += not skipped
                break
    return named < len(detections)


def _legend(picture: Pixels, detections: Detections) -> None:
    """The commonest classes in their colours, with their counts, down from the top left corner."""
    height, width = detections.image_size
    size, top = max(round(math.sqrt(height * width) / 70), _LEAST_TEXT_SIZE), 0
    for class_id, count in Counter(detections.class_id.tolist()).most_common(_LEGEND_ROWS):
        text = _label([detections.class_names[class_id], f"({count})"], size, width)[:, :width]
        if top + len(text) > height / 2:
            return
        _stamp(picture, text, (0, top, text.shape[1], top + len(text)), colour_of(class_id))
        top += len(text)


def _free_spot(
    box: Corners, shape: tuple[int, ...], image_size: tuple[int, int], taken: np.ndarray
) -> Corners:
    """Above the box, or else the first place down its side that no other label covers."""
    rows, columns = min(shape[0], image_size[0]), min(shape[1], image_size[1])
    left = min(box[0], image_size[1] - columns)
    tops = np.arange(box[1] - rows, max(box[1], box[3]) + 1, rows).clip(0, image_size[0] - rows)
    beside = taken[(taken[:, 0] < left + columns) & (taken[:, 2] > left)]
    covered = (beside[:, 1] < tops[:, None] + rows) & (beside[:, 3] > tops[:, None])
    top = int(tops[covered.sum(axis=1).argmin()])
    return left, top, left + columns, top + rows


def _stamp(picture: Pixels, text: np.ndarray, spot: Corners | np.ndarray, colour: Colour) -> None:
    left, top, right, bottom = spot
    ink = 0 if np.dot(colour, (0.299, 0.587, 0.114)) > 130 else 255
    cover = text[: bottom - top, : right - left, None] / np.float32(255)
    picture[top:bottom, left:right] = np.rint(np.multiply(colour, 1 - cover) + ink * cover)
