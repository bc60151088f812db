"""The regions of a Label Studio annotation, whose coordinates are percentages of the image."""

import math
from array import array
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.files import embedded
from rcnn_deploy.data.files.schemas import Coordinate, Point, Record, check, coordinates
from rcnn_deploy.data.labels.entries import NO_AREA_SHAPES, Entry, Label
from rcnn_deploy.data.labels.geometry import bounds, ellipse, polygon, turn
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.labels.parts import is_painted, mask_from_picture, mask_from_rows
from rcnn_deploy.data.problems import Problems

GEOMETRY = ("x", "y", "width", "height", "radiusX", "points", "rle", "imageDataURL", "vertices")
Byte = Annotated[int, Field(ge=0, le=255)]


class ResultItem(Record):
    id: str | None = None
    to_name: str | None = None
    original_height: Coordinate | None = None
    original_width: Coordinate | None = None
    value: dict[str, Any] | None = None


def read_regions(results: list[ResultItem], entry: Entry, problems: Problems) -> Iterator[Label]:
    """A region has a result for each control that describes it, and each repeats its geometry."""
    regions: dict[tuple[str | int, str], list[dict[str, Any]]] = {}
    for index, result in enumerate(results):
        value = result.value or {}
        if geometry := [value[key] for key in GEOMETRY if key in value]:
            region = index if result.id is None else result.id
            regions.setdefault((region, repr(geometry)), []).append(value)
    for index, ((region, _), values) in enumerate(regions.items()):
        place = (entry.title, "region", index)
        lists = [item for value in values for key, item in value.items() if key.endswith("labels")]
        stated = check(list[list[str]], lists, *place, "labels")
        names = sorted({name for each in stated for name in each})
        if "x" in values[0] and not values[0].keys() & {"height", "radiusX"}:
            problems.add(NO_AREA_SHAPES, entry.title)
        elif len(names) > 1:
            raise InputError(
                f"{entry.title} has a region with several labels: "
                f"{listing(names, 3):.200}. Leave the one that is its class."
            )
        elif entry.size:
            label = _read_region("".join(names), values[0], entry, place)
            stated_id = region if isinstance(region, str) else None
            label.origin = Origin.of(entry.source, "region", index + 1, stated_id)
            yield label


def _read_region(name: str, value: dict[str, Any], entry: Entry, place: tuple[Any, ...]) -> Label:
    height, width = entry.mask_size()

    def pixels(x: float, y: float) -> tuple[float, float]:
        # Rounded, so that a vertex on a pixel's edge rasterises as it did before the division.
        return round(x * width / 100, 9), round(y * height / 100, 9)

    if "rle" in value:
        packed = bytes(check(list[Byte], value["rle"], *place, "rle"))
        return Label(name, _read_brush(packed, entry))
    if "imageDataURL" in value:
        address = check(str, value["imageDataURL"], *place, "imageDataURL")
        return Label(name, mask_from_picture(embedded.decode(address, entry.source), entry))
    if "points" in value:
        points = check(list[Point], value["points"], *place, "points")
        return Label(name, (polygon(pixels(*point) for point in points),))
    if "radiusX" in value:
        # The editor draws x and y as the centre, though its manual calls them a corner.
        x, y, rx, ry, degrees = coordinates(value, "x y radiusX radiusY rotation?", *place)
        return Label(name, (ellipse(*pixels(x, y), *pixels(rx, ry), math.radians(degrees)),))
    if "vertices" in value:
        raise InputError(f"{entry.title} has a vector region, which can't be read. Use polygons.")
    x, y, across, down, degrees = coordinates(value, "x y width height rotation?", *place)
    (x1, y1), (x2, y2) = pixels(x, y), pixels(x + across, y + down)
    if not degrees % 360:
        return Label(name, box=bounds([(x1, y1), (x2, y2)]))
    corners = turn([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], x1, y1, math.radians(degrees))
    return Label(name, (polygon(corners),), fillable=True)


def _read_brush(packed: bytes, entry: Entry) -> RleMask:
    """The runs are of the RGBA bytes of the whole image, and the mask is the alpha."""
    height, width = entry.mask_size()
    try:
        ends, values = _unpack(packed, 4 * height * width)
    except ValueError:
        raise InputError(
            f"{entry.title} has a brush mask that is damaged, or not of a {width}x{height} image. "
            "Open the task in Label Studio, update it, and export again."
        ) from None
    spans = np.column_stack([np.r_[0, ends[:-1]], ends]) // 4
    has_alpha = spans[:, 0] < spans[:, 1]
    return mask_from_rows(spans[has_alpha][is_painted(values[has_alpha])].ravel(), width, entry)


def _unpack(packed: bytes, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of the `count` values ends, and its value. Raises ValueError if it can't.

    The bits are the count (32), a value's width (5) and four widths for lengths (4 each). Then
    each block says whether it repeats one value (1), which width its length has (2), its length,
    and its value or values. Widths and lengths are stored less one.
    """
    bits, position = f"{int.from_bytes(packed):0{8 * len(packed)}b}", 0

    def take(size: int) -> int:
        nonlocal position
        position += size
        return int(bits[position - size : position], 2)

    if take(32) != count:
        raise ValueError("another size")
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in range(4)]
    ends, values, end = array("q"), array("q"), 0
    while end < count:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for _ in range(1 if repeats else length):
            end += length if repeats else 1
            ends.append(end)
            values.append(take(value_bits))
    if end != count or position > len(bits):
        raise ValueError("the runs don't add up")
    return np.array(ends), np.array(values)
