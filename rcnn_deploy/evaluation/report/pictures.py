"""Parts of photos with outlines over them. A picture's bytes are bounded, whatever it shows."""

import base64
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from rcnn_deploy.core.canvas import rescaled
from rcnn_deploy.core.masks import Patch
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.data.dataset import Sample, open_sample
from rcnn_deploy.evaluation.report.captions import captions
from rcnn_deploy.evaluation.report.markup import Html, tag
from rcnn_deploy.evaluation.report.shapes import Shape

MOST_SHAPES = 400
_POINTS_A_PICTURE, _LEAST_POINTS, _MOST_PARTS = 6000, 16, 4
# A large photo is cut so that its typical mistake is at least this share of the picture's side.
_LEAST_SHARE = 1 / 30

Window = tuple[int, int, int, int]  # (x1, y1, x2, y2) in the photo's pixels


@dataclass(frozen=True)
class View:
    """A `window` of a photo, drawn with a long side of `side` units."""

    sample: Sample
    window: Window
    side: int

    @property
    def scale(self) -> float:
        x1, y1, x2, y2 = self.window
        return self.side / max(x2 - x1, y2 - y1)

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in units."""
        x1, y1, x2, y2 = self.window
        return rescaled((x2 - x1, y2 - y1), self.scale)

    def shows(self, shape: Shape) -> bool:
        (x1, y1, x2, y2), (left, top, right, bottom) = shape.box, self.window
        return x1 <= right and x2 >= left and y1 <= bottom and y2 >= top


def busiest_window(sample: Sample, boxes: np.ndarray) -> Window:
    """The whole photo or, if `boxes` would be too small to see, the part that holds the most."""
    side = max(np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1)), 8) / _LEAST_SHARE
    if 1.5 * side >= max(sample.height, sample.width):
        return 0, 0, sample.width, sample.height
    centres, half = (boxes[:, :2] + boxes[:, 2:]) / 2, np.array([side, 0.75 * side]) / 2
    tried = centres[:: len(centres) // 200 + 1]
    held = (np.abs(centres - tried[:, None]) < 0.9 * half).all(axis=2)
    chosen = centres[held[held.sum(axis=1).argmax()]]
    return _window(sample, (chosen.min(axis=0) + chosen.max(axis=0)) / 2, half)


def window_around(sample: Sample, boxes: np.ndarray) -> Window:
    """A square that holds `boxes` and some of their surroundings."""
    near, far = boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)
    return _window(sample, (near + far) / 2, np.full(2, max(0.7 * (far - near).max(), 32)))


def _window(sample: Sample, centre: np.ndarray, half: np.ndarray) -> Window:
    whole = np.array([sample.width, sample.height])
    sides = np.minimum(np.ceil(2 * half), whole)
    near = np.clip(np.round(centre - sides / 2), 0, whole - sides)
    x1, y1, x2, y2 = map(int, (*near, *(near + sides)))
    return x1, y1, x2, y2


class Gallery:
    """Pictures refer to their pixels by id, so that the page holds those once."""

    def __init__(self, rendering: Rendering) -> None:
        self._rendering = rendering
        self._ids: dict[Sample, dict[tuple[Window, tuple[int, int]], str]] = defaultdict(dict)

    def picture(
        self,
        view: View,
        shapes: Sequence[Shape],
        description: str,
        numbers: Mapping[str, int] | None = None,
    ) -> Html:
        """numbers: of the classes, for the captions. Without them, the picture has no captions."""
        ids = self._ids[view.sample]
        photo = ids.setdefault((view.window, view.size), f"p{sum(map(len, self._ids.values()))}")
        visible = [shape for shape in shapes if view.shows(shape)]
        drawn = sorted(visible, key=lambda shape: not shape.stands_out)[:MOST_SHAPES]
        budget = max(_POINTS_A_PICTURE // max(len(drawn), 20), _LEAST_POINTS)
        outlined = [(shape, _outline(view, shape, budget)) for shape in drawn]
        # The large go under the small, so that each can be pointed at.
        paths = (
            tag(
                "path",
                tag("title", ": ".join(filter(None, (shape.caption, shape.remark)))),
                d="".join(f"M{' '.join(map(str, part.ravel().tolist()))}Z" for part in parts),
                class_=shape.style,
            )
            for shape, parts in sorted(outlined, key=lambda pair: -cv2.contourArea(pair[1][0]))
        )
        over, under = (
            captions(outlined, visible, view.size, numbers) if numbers is not None else (None, None)
        )
        drawing = tag(
            "svg",
            tag("use", href=f"#{photo}"),
            paths,
            over,
            viewBox="0 0 {} {}".format(*view.size),
            class_="picture",
            role="img",
            aria_label=description,
        )
        return tag("div", drawing, under)

    def pixels(self) -> Html:
        """What the pictures so far refer to. One photo is decoded at a time."""
        images = []
        for sample, ids in self._ids.items():
            photo = open_sample(sample, self._rendering)
            for ((x1, y1, x2, y2), (width, height)), name in ids.items():
                is_shrunk = x2 - x1 > width or y2 - y1 > height
                size_in_file = (height, width) if is_shrunk else (y2 - y1, x2 - x1)
                part = photo.resized((x1, y1, x2, y2), *size_in_file)
                jpeg = io.BytesIO()
                Image.fromarray(part).save(jpeg, "JPEG", quality=80, subsampling=0)
                address = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
                size = {"width": width, "height": height, "preserveAspectRatio": "none"}
                images.append(tag("image", id=name, href=address, **size))
            del photo, part
        return tag("svg", tag("defs", images), width=0, height=0, aria_hidden="true")


def _outline(view: View, shape: Shape, most_points: int) -> list[np.ndarray]:
    """Polygons around the mask, the largest first, or the box if no mask shows at this scale."""
    contours = _contours(view, shape.mask.patch().cropped(*view.window)) if shape.mask else []
    if not contours:
        corners = np.array(shape.box)[[[0, 1], [2, 1], [2, 3], [0, 3]]]
        return [((corners - view.window[:2]) * view.scale).round().astype(np.int32)]
    tolerance = 1.0
    while True:
        parts = [cv2.approxPolyDP(contour, tolerance, closed=True)[:, 0] for contour in contours]
        if sum(map(len, parts)) <= most_points:
            return parts
        tolerance *= 1.5


def _contours(view: View, patch: Patch) -> list[np.ndarray]:
    """The mask's largest parts and holes, in the view's units."""
    if not (mask := patch.pixels).any():
        return []
    size = rescaled(mask.shape[::-1], view.scale)
    smoothing = cv2.INTER_AREA if view.scale < 1 else cv2.INTER_LINEAR
    scaled = cv2.resize(mask * np.uint8(255), size, interpolation=smoothing)
    offset = round(patch.left * view.scale), round(patch.top * view.scale)
    contours, _ = cv2.findContours(
        (scaled > 127).view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=offset
    )
    return sorted(contours, key=cv2.contourArea, reverse=True)[:_MOST_PARTS]
