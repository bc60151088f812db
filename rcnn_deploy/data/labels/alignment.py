"""Bring labels into the upright image's pixels when they were drawn on something else."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import check_image_size, image_orientation
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.labels.entries import Entry, Label
from rcnn_deploy.data.labels.geometry import Box, Polygon, extent
from rcnn_deploy.data.options import LabelFrame
from rcnn_deploy.data.problems import Problems

Size = tuple[int, int]
# EXIF orientation: what makes stored pixels upright, as (transpose, then flip x, flip y).
TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
SCALED = "Images differ in size from their labels, which were scaled to fit"
TURNED = "Images were labelled before their EXIF rotation; the labels were turned upright"
ASSUMED = (
    "Images have an EXIF rotation and were taken as labelled upright "
    "(if not, pass --label-frame stored)"
)


@dataclass(frozen=True)
class Alignment:
    """Labels on a canvas of `size`, which `orientation` turns and a stretch fits to `upright`."""

    size: Size
    orientation: int
    upright: Size

    def move(self, part: Polygon) -> Polygon:
        transpose, flip_x, flip_y = TURNS[self.orientation]
        points = np.array(part).reshape(-1, 2)
        sides = np.array(self.size[::-1])
        if transpose:
            points, sides = points[:, ::-1], sides[::-1]
        points = np.where([flip_x, flip_y], sides - points, points)
        # Rounded, so that 0.5 / 49 * 49 rasterises as 0.5 does.
        return array("d", (points * (self.upright[::-1] / sides)).round(9).tobytes())

    def move_box(self, box: Box) -> Box:
        if box[2] < box[0] or box[3] < box[1]:
            return box
        return extent((self.move(array("d", box)),))

    def move_runs(self, runs: RleMask) -> RleMask:
        transpose, flip_x, flip_y = TURNS[self.orientation]
        for size in ((runs.height, runs.width), self.upright):
            check_image_size(*size, "A mask that must be resized or turned")
        mask = runs.mask().T if transpose else runs.mask()
        mask = np.ascontiguousarray(mask[:: -1 if flip_y else 1, :: -1 if flip_x else 1], np.uint8)
        resized = cv2.resize(mask, self.upright[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return RleMask.from_mask(resized)

    def apply(self, labels: Iterable[Label]) -> None:
        for label in labels:
            if label.box is not None:
                label.box = self.move_box(label.box)
            if isinstance(label.segmentation, RleMask):
                label.segmentation = self.move_runs(label.segmentation)
            elif label.segmentation is not None:
                label.segmentation = tuple(self.move(part) for part in label.segmentation)


def make_upright(
    found: Sequence[tuple[Entry, Path, Size]], frame: LabelFrame | None, problems: Problems
) -> None:
    """Move the labels of each (entry, image, upright size), in place."""
    found = [item for item in found if item[0].labels]
    if frame != "stored":
        for entry, path, upright in found:
            if entry.stretched:
                _undo_stretch(entry, path, upright)
    # One tool labelled every image, so those whose labels show which way up they were drawn
    # decide for those that can't, such as photos turned by 180 degrees.
    votes = [None if frame else _drawn_on_stored(*item) for item in found]
    all_stored = frame == "stored" or (True in votes and False not in votes)
    for (entry, path, upright), vote in zip(found, votes, strict=True):
        orientation = 1
        follows = vote is None and (frame is not None or not entry.stretched)
        if vote or (follows and all_stored):
            orientation = image_orientation(path)
        elif follows and frame is None and entry.size is None and image_orientation(path) != 1:
            problems.add(ASSUMED, path)
        canvas = upright[::-1] if TURNS[orientation][0] else upright
        size = (1, 1) if entry.relative else _canvas_size(entry, path, canvas, frame, problems)
        if orientation != 1:
            problems.add(TURNED, path)
        if size != upright or orientation != 1:
            Alignment(size, orientation, upright).apply(entry.labels)


def _undo_stretch(entry: Entry, path: Path, upright: Size) -> None:
    stated = entry.size
    if stated is None or (stated[0] - stated[1]) * (upright[0] - upright[1]) >= 0:
        return
    if _is_sideways(path) and not entry.has_runs:
        entry.size = stated[::-1]
        outlined = [label for label in entry.labels if label.segmentation]
        Alignment(stated, 1, entry.size).apply(outlined)


def _is_sideways(path: Path) -> bool:
    return TURNS[image_orientation(path)][0]


def _drawn_on_stored(entry: Entry, path: Path, upright: Size) -> bool | None:
    """Whether a quarter-turned image was labelled as stored; None if nothing tells."""
    stored = upright[::-1]
    if entry.relative or stored == upright or entry.size not in (None, stored):
        return None
    if not _is_sideways(path):
        return None
    fits_stored, fits_upright = _fits(entry, stored), _fits(entry, upright)
    if fits_stored != fits_upright:
        return fits_stored
    return True if entry.size else None


def _fits(entry: Entry, size: Size) -> bool:
    height, width = size
    for label in entry.labels:
        if isinstance(label.segmentation, RleMask):
            return (label.segmentation.height, label.segmentation.width) == size
        *_, right, bottom = label.extent
        if right > 1.02 * width + 1 or bottom > 1.02 * height + 1:
            return False
    return True


def _canvas_size(
    entry: Entry, path: Path, actual: Size, frame: LabelFrame | None, problems: Problems
) -> Size:
    """The size of the picture that the labels were drawn on."""
    stated = entry.size
    if stated is None or stated == actual:
        return actual
    swapped = stated == actual[::-1] and _is_sideways(path)
    if not entry.has_runs and (frame in ("upright", "stored") or (swapped and frame is None)):
        problems.add("Stated image sizes are wrong; the labels were used as they are", path)
        return actual
    rounding = max(stated) + max(actual)
    in_proportion = abs(stated[0] * actual[1] - stated[1] * actual[0]) <= rounding
    if frame == "resized" or (in_proportion and _fits(entry, stated)):
        problems.add(SCALED, path)
        return stated
    other = "" if entry.has_runs else ", or --label-frame upright if only the stated size is wrong"
    raise InputError(
        f"{path} is {actual[1]}x{actual[0]}, but {entry.source} labels it as "
        f"{stated[1]}x{stated[0]}. Pass --label-frame resized if the images were stretched "
        f"after labelling{other}. If they were cropped or turned, restore the originals."
    )
