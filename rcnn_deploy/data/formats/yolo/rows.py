"""The rows of a label file: a box, a polygon, or a box and its keypoints."""

from __future__ import annotations

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.files.parsing import read_text
from rcnn_deploy.data.labels.entries import Label
from rcnn_deploy.data.labels.origins import Origin

ROW = re.compile(r"^\s*\d+(\.0*)?([ \t,;]+[-+.\deE]+){4}", re.MULTILINE)
# A fraction this far outside 0 to 1 is a pixel count.
MAX_FRACTION = 2
# More than any skeleton has. Looking for crossed edges takes the square of this.
MAX_KEYPOINTS = 200
# How many rows are looked at, and how few can't tell keypoints from an odd outline.
SAMPLED_ROWS, TOO_FEW_ROWS = 200, 4


class Row(NamedTuple):
    path: Path
    line: int
    class_id: int
    values: array[float]

    @property
    def place(self) -> Origin:
        return Origin(self.path, "line", self.line)


def read_rows(path: Path) -> Iterator[Row]:
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not (words := line.split()):
            continue
        try:
            class_id, *values = map(float, words)
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: {error!s:.80}. A row is numbers with decimal points, "
                "between spaces."
            ) from None
        if not class_id.is_integer() or class_id < 0:
            raise _unknown_class(Origin(path, "line", number), words[0])
        yield Row(path, number, int(class_id), array("d", values))


def to_label(row: Row, names: dict[int, str], *, poses: bool) -> Label:
    values = row.values[:4] if poses else row.values
    if len(values) < 4 or len(values) % 2:
        raise InputError(
            f"{row.place} has {len(row.values) + 1} numbers. A row is a class and either x y width "
            "height or a polygon's x y pairs; remove any confidence column, or if the rest are "
            "keypoints, put kpt_shape in data.yaml."
        )
    if math.isnan(sum(values)) or max(map(abs, values)) > MAX_FRACTION:
        raise InputError(
            f"{row.place} has coordinates far outside 0 to 1. Divide pixels by the image's size."
        )
    if row.class_id not in names:
        raise _unknown_class(row.place, str(row.class_id))
    if len(values) > 4:
        return Label(names[row.class_id], (values,), origin=row.place)
    x, y, width, height = values
    box = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Label(names[row.class_id], box=box, origin=row.place)


def _unknown_class(place: Origin, number: str) -> InputError:
    return InputError(
        f"{place} has the unknown class {number:.20}. Classes count from 0; add it to the names "
        "in data.yaml or classes.txt."
    )


def are_poses(rows: Sequence[Row]) -> bool:
    """Whether what follows each box is keypoints, as `x y visibility` or as `x y`."""
    rows = [row for row in rows if len(row.values) > 4]
    sample = [row.values for row in rows[:: len(rows) // SAMPLED_ROWS + 1]]
    if not rows or not all(abs(value) <= MAX_FRACTION for values in sample for value in values):
        return False
    if all(len(row.values) % 3 == 1 and set(row.values[6::3]) <= {0, 1, 2} for row in rows):
        # No polygon has a coordinate of 2, but one along the image's edge has 0 and 1.
        return any(2 in row.values[6::3] for row in rows) or _lie_in_their_boxes(sample, 3)
    length = len(sample[0])
    if length % 2 or not 2 <= (length - 4) // 2 <= MAX_KEYPOINTS:
        return False
    if any(len(row.values) != length for row in rows) or not _lie_in_their_boxes(sample, 2):
        return False
    if 2 * sum(map(_is_unlike_an_outline, sample)) <= len(sample):
        return False
    if len(rows) <= TOO_FEW_ROWS:
        raise InputError(
            f"{rows[0].place} could be a polygon, or a box and its keypoints. In a data.yaml with "
            f"the class names, put `task: segment` or `kpt_shape: [{(length - 4) // 2}, 2]`."
        )
    return True


def _lie_in_their_boxes(rows: Sequence[array[float]], step: int) -> bool:
    """Whether nearly all rows start with a box in the image that holds most of their points."""
    count = 0
    for values in rows:
        centre, half = np.array(values[:2]), np.array(values[2:4]) / 2
        points = np.reshape(values[4:], (-1, step))[:, :2]
        points = points[(points > 0).any(axis=1)]  # An unseen keypoint is put at the origin.
        inside = (np.abs(points - centre) <= 1.1 * half).all(axis=1)
        in_image = (half > 0).all() and (np.abs(centre - 0.5) + half <= 0.52).all()
        count += bool(in_image and inside.sum() >= 0.8 * len(points))
    return count >= 0.9 * len(rows)


def _is_unlike_an_outline(values: array[float]) -> bool:
    """Read as a polygon, a box's width and height make a spike, or the edges cross."""
    points = np.reshape(values, (-1, 2))
    if (np.abs(points[1] - points[0]) > 0.55 * points[1]).any():
        return True
    edges = np.roll(points, -1, axis=0) - points
    offsets = points[None] - points[:, None]
    sides = edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]
    straddles = sides * np.roll(sides, -1, axis=1) < -1e-12
    return bool((straddles & straddles.T).any())
