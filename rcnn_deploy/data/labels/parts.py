"""Make one object of what tools store in pieces: groups, holes, patches and runs along rows."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import open_image
from rcnn_deploy.core.masks import RleMask, run_lengths, uncancelled
from rcnn_deploy.data.files.limits import MAX_OUTLINE_PIXELS
from rcnn_deploy.data.labels.entries import Entry, Label, clean_name
from rcnn_deploy.data.labels.geometry import (
    Polygon,
    Segmentation,
    extent,
    rasterise,
    rectangle,
    union,
    without,
)
from rcnn_deploy.data.labels.objects import check_polygons


def join_groups(parts: Iterable[tuple[str | None, Label]], entry: Entry) -> list[Label]:
    """Join the labels that share a class and a group. One with no group stands alone."""
    groups: dict[tuple[str, str | int], list[Label]] = {}
    for index, (group, label) in enumerate(parts):
        groups.setdefault((clean_name(label.name), group or index), []).append(label)
    return [labels[0] if len(labels) == 1 else _joined(labels, entry) for labels in groups.values()]


def _joined(labels: list[Label], entry: Entry) -> Label:
    # A box that is grouped with an outline is that outline's box, and adds nothing.
    outlined = [label.segmentation for label in labels if label.segmentation and not label.fillable]
    name, origin = labels[0].name, labels[0].origin
    if outlined:
        return Label(name, join_segmentations(outlined, entry), origin=origin)
    box = extent(tuple(rectangle(label.extent) for label in labels))
    return Label(name, box=box, origin=origin)


def join_segmentations(pieces: Sequence[Segmentation], entry: Entry) -> Segmentation:
    masks = [piece for piece in pieces if isinstance(piece, RleMask)]
    outlines = tuple(part for piece in pieces if isinstance(piece, tuple) for part in piece)
    return union([*masks, _filled(outlines, entry)]) if masks else outlines


def with_holes(outline: Polygon, holes: Sequence[Polygon], entry: Entry) -> Segmentation:
    return without(_filled([outline], entry), _filled(holes, entry)) if holes else (outline,)


def even_odd(outlines: Sequence[Polygon], entry: Entry) -> Segmentation:
    """The pixels that an odd number of the outlines go round, so that one in another is a hole."""
    if len(outlines) == 1:
        return tuple(outlines)
    edges = [np.cumsum(run_lengths(_filled([each], entry).counts)) for each in outlines]
    return RleMask.from_edges(np.concatenate(edges), *entry.mask_size())


def _filled(outlines: Sequence[Polygon], entry: Entry) -> RleMask:
    parts = tuple(part for part in outlines if len(part) >= 6)
    if not parts:
        return RleMask.from_edges(np.zeros(0, np.int64), *entry.mask_size())
    check_polygons(parts, extent(parts), entry.title)
    return rasterise(parts, *entry.mask_size())


def mask_from_rows(
    edges: np.ndarray, columns: int, entry: Entry, top: int = 0, left: int = 0
) -> RleMask:
    """Place a window `columns` wide on the image, at the cost of its outline and not its area.

    edges: int [2N], where each run starts and ends, counting from 0 along the window's rows.
    """
    height, width = entry.mask_size()
    # Runs down the columns start and end where a pixel differs from the one above it.
    starts, ends = uncancelled(np.r_[edges, edges + columns]).reshape(-1, 2).T
    lengths = ends - starts
    if (total := lengths.sum()) > MAX_OUTLINE_PIXELS:
        raise InputError(
            f"{entry.title} has a mask whose outline is at least {total:,} pixels long, over the "
            f"limit of {MAX_OUTLINE_PIXELS:,}. Smooth it, or export as COCO."
        )
    ys, xs = np.divmod(np.repeat(ends - lengths.cumsum(), lengths) + np.arange(total), columns)
    ys, xs = (ys + top).clip(0, height), xs + left
    return RleMask.from_edges((xs * height + ys)[(xs >= 0) & (xs < width)], height, width)


def mask_from_picture(content: bytes, entry: Entry, top: int = 0, left: int = 0) -> RleMask:
    """Place a picture whose opaque pixels, or if it has no transparency bright ones, are a mask."""
    with open_image(io.BytesIO(content), f"A mask of {entry.title}") as image:
        band = "A" if image.has_transparency_data else "L"
        values = np.asarray(image.convert("LA").getchannel(band))
    return mask_from_patch(is_painted(values), entry, top, left)


def mask_from_patch(pixels: np.ndarray, entry: Entry, top: int, left: int) -> RleMask:
    changes = np.diff(pixels.ravel(), prepend=False, append=False)
    return mask_from_rows(np.flatnonzero(changes), pixels.shape[1], entry, top, left)


def is_painted(values: np.ndarray) -> np.ndarray:
    """Brushes have soft edges and any strength, so a mask ends at half of its peak."""
    return values > values.max(initial=0) // 2
