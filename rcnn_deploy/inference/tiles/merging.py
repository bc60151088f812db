"""From the pieces that windows show to objects, each once and whole."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.masks import InstanceMask, PackedMask, Patch
from rcnn_deploy.inference.tiles.grouping import PART_COVER, Group, group, loose_sides
from rcnn_deploy.inference.tiles.links import Link
from rcnn_deploy.inference.tiles.views import Piece, View
from rcnn_deploy.inference.tiles.windows import Places, grown, holds, hull

# A piece that looks whole isn't, if the object goes on past its window by this share of its size.
OVERHANG = 0.1
# A model may well miss an object that fills more of a window's side.
MOST_FILL = 0.8
# Pieces under this share of their group's best score count only if the rest don't join up.
FAINT = 0.3


class Merged:
    """An object. Its `pieces` make it up: only one, if a window showed it whole."""

    def __init__(self, group: Group, pieces: Group) -> None:
        self.group, self.pieces = group, pieces
        self.views = {piece.view for piece in group}
        self.zoom = min(view.zoom for view in self.views)
        self.box = hull([piece.box for piece in self.pieces])
        self.score = max(piece.score for piece in self.pieces)
        # bool [4]: the sides at which it is cut, and no piece takes it further.
        self.loose = np.any([loose_sides(piece, self.pieces) for piece in self.pieces], axis=0)
        self.overlaps: set[Merged] = set()

    @property
    def class_id(self) -> int:
        return max(self.pieces, key=lambda piece: piece.score * box_area(piece.box)[0]).class_id

    @property
    def may_be_cluster(self) -> bool:
        """Whether no tile saw any of it, and tiles saw several objects in its place."""
        return self.zoom > 1 and sum(other.score > self.score / 2 for other in self.overlaps) > 1

    def mask(self, image_size: tuple[int, int]) -> InstanceMask:
        masks = [piece.mask for piece in self.pieces if piece.mask is not None]
        if len(masks) == 1:
            return masks[0]
        patches = [mask.patch() for mask in masks]
        spans = np.array([(p.top, p.left, *(axis.stop for axis in p.window)) for p in patches])
        top, left, bottom, right = hull(spans).tolist()
        pixels = np.zeros((bottom - top, right - left), bool)
        for patch in patches:
            pixels[Patch(patch.top - top, patch.left - left, patch.pixels).window] |= patch.pixels
        return PackedMask(Patch(top, left, pixels), image_size)


def merge(views: list[View], places: Places[View], links: list[Link]) -> list[Merged]:
    """The objects, best first."""
    objects = [one for pieces in group(views, links) for one in _objects(pieces)]
    owners = {piece: one for one in objects for piece in one.group}
    for link in links:
        if link.piece.view.zoom > 1 and link.other.view.zoom == 1:
            owners[link.piece].overlaps.add(owners[link.other])
    objects = [one for one in objects if not _refuted(one, places)]
    parts = set(_parts({piece: one for one in objects for piece in one.pieces}, links))
    return sorted((one for one in objects if one not in parts), key=lambda one: -one.score)


def _objects(group: Group) -> Iterator[Merged]:
    """The object from the finest pass that has all of it, and any that reaches far beyond that."""
    for zoom in sorted({piece.view.zoom for piece in group}) if len(group) > 1 else ():
        if pieces := _complete([piece for piece in group if piece.view.zoom == zoom]):
            seen = hull([piece.view.clear for piece in pieces])
            larger = [p for p in group if p.view.zoom > zoom and _overhangs(p, seen)]
            yield Merged([piece for piece in group if piece not in larger], pieces)
            if larger:
                yield from _objects(larger)
            return
    yield Merged(group, group)


def _complete(pieces: Group) -> Group:
    """The best whole piece, or else pieces that join up, or else none."""
    ranked = sorted(pieces, key=lambda piece: -piece.score)
    sure = [piece for piece in ranked if piece.score >= FAINT * ranked[0].score]
    for whole in (piece for piece in ranked if piece.whole):
        if not any(_overhangs(piece, whole.view.clear) for piece in sure):
            return [whole]
    for joined in (sure, ranked):
        if not any(loose_sides(piece, joined).any() for piece in joined):
            return joined
    return []


def _overhangs(piece: Piece, clear: np.ndarray) -> bool:
    return not holds(clear, grown(piece.box, -OVERHANG))


def _refuted(one: Merged, places: Places[View]) -> bool:
    """Whether a better placed window saw nothing there.

    Half of an object can look like another object, and so can a cluster of them from afar.
    """
    cut = one.loose.any()
    if not (cut or one.may_be_cluster):
        return False
    length = max(one.box[2:] - one.box[:2])
    return any(
        view.zoom <= one.zoom if cut else view.zoom < one.zoom and length <= MOST_FILL * view.side
        for view in places.near(one.box)
        if view not in one.views and not view.full and holds(view.clear, one.box)
    )


def _parts(owners: dict[Piece, Merged], links: list[Link]) -> Iterator[Merged]:
    """Objects that another window took, more surely, for a part of one of their own class."""
    for link in links:
        part, whole = owners.get(link.piece), owners.get(link.other)
        # Boxes nest often, and masks of one class seldom.
        if part and whole and link.piece.mask and link.same_class and link.cover >= PART_COVER:
            view = link.other.view
            unseen = view not in part.views and holds(view.window, part.box)
            if unseen and whole.score > part.score and not whole.may_be_cluster:
                yield part
