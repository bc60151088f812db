"""From the pieces that windows show to objects, each once and whole."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.masks import InstanceMask, Patch, RleMask
from rcnn_deploy.inference.tiles.grouping import PART_COVER, Group, group, loose_sides
from rcnn_deploy.inference.tiles.links import Link
from rcnn_deploy.inference.tiles.views import Piece, View
from rcnn_deploy.inference.tiles.windows import Places, grown, holds, hull

# A piece that looks whole isn't, if the object goes on past its window by this share of its size.
OVERHANG = 0.1
# A model may well miss an object that fills more of a window's side.
MOST_FILL = 0.8
# A window shows an object from close by if the object fills this much of its side.
CLOSE_FILL = 0.5
# Pieces under this share of their group's best score count only if the rest don't join up.
FAINT = 0.3
# What tiles saw in a large object's place counts against it from this share of its score.
RIVAL = 0.8


class Merged:
    """An object. Its `pieces` make it up: only one, if a window showed it whole."""

    def __init__(self, group: Group, pieces: Group, is_bridge: bool = False) -> None:
        """is_bridge: only coarse pieces hold together several objects that tiles saw all of."""
        self.group, self.pieces, self._is_bridge = group, pieces, is_bridge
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
    def covers_several(self) -> bool:
        """Whether it comes from a coarse window, and tiles saw several objects in its place."""
        others = sum(other.score > RIVAL * self.score for other in self.overlaps - {self})
        return self.pieces[0].view.zoom > 1 and (others > 1 or self._is_bridge)

    @property
    def may_be_cluster(self) -> bool:
        """Whether it covers several objects, and no window has shown it from close by."""
        return self.covers_several and self.pieces[0].view.fill(self.box) < CLOSE_FILL

    @property
    def is_crowded(self) -> bool:
        """Whether one tile alone saw it, between smaller and surer objects."""
        return len(self.group) == 1 and self.zoom == 1 and self.pieces[0].is_crowded

    @property
    def had_second_look(self) -> bool:
        return any(view.is_second_look for view in self.views)

    @property
    def is_chance_find(self) -> bool:
        """Whether only second looks saw it, which were there for other objects."""
        return all(view.is_second_look for view in self.views)

    @property
    def is_unconfirmed(self) -> bool:
        """Whether it is too doubtful to report, unless a further window bears it out."""
        in_doubt = self.zoom > 1 or self.loose.any() or self.is_crowded
        return self.may_be_cluster or (self.is_chance_find and in_doubt)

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
        return RleMask.from_patch(Patch(top, left, pixels), image_size)


def merge(pieces: list[Piece], places: Places[View], links: list[Link]) -> list[Merged]:
    """The objects, best first."""
    in_tiles = group(
        [piece for piece in pieces if piece.view.zoom == 1],
        [link for link in links if link.piece.view.zoom == link.other.view.zoom == 1],
    )
    firsts = {members[0]: members for members in in_tiles}
    objects = [one for members in group(pieces, links) for one in _objects(members, firsts)]
    owners = {piece: one for one in objects for piece in one.group}
    for link in links:
        if link.piece.view.zoom > 1 and link.other.view.zoom == 1:
            owners[link.piece].overlaps.add(owners[link.other])
    objects = [one for one in objects if not _refuted(one, places)]
    parts = set(_parts({piece: one for one in objects for piece in one.pieces}, links))
    return sorted((one for one in objects if one not in parts), key=lambda one: -one.score)


def _objects(group: Group, in_tiles: dict[Piece, Group]) -> Iterator[Merged]:
    """The object from the finest pass that has all of it, and any that reaches far beyond that.

    in_tiles: the groups that the tiles make by themselves, each under one of its pieces.
    """
    zooms = sorted({piece.view.zoom for piece in group})
    parts = [in_tiles[piece] for piece in group if piece in in_tiles]
    is_bridge = len(zooms) > 1 and sum(bool(_complete(part)) for part in parts) > 1
    for zoom in zooms[is_bridge:] if len(group) > 1 else ():
        if pieces := _complete([piece for piece in group if piece.view.zoom == zoom]):
            seen = hull([piece.view.clear for piece in pieces])
            larger = [p for p in group if p.view.zoom > zoom and _overhangs(p, seen)]
            yield Merged([piece for piece in group if piece not in larger], pieces, is_bridge)
            if larger:
                yield from _objects(larger, in_tiles)
            return
    yield Merged(group, [p for p in group if p.view.zoom > 1] if is_bridge else group, is_bridge)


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

    Half of an object can look like another object. So can the gap between objects, and a cluster
    of them from afar.
    """
    # Any other tile will do against these, but against a cluster only a closer window.
    weak = one.loose.any() or one.is_chance_find or one.is_crowded
    if not (weak or one.may_be_cluster):
        return False
    return any(
        view.zoom <= one.zoom if weak else view.zoom < one.zoom and view.fill(one.box) <= MOST_FILL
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
            # What no tile saw any of may only lie around the objects that tiles did see.
            around = whole.is_unconfirmed or (whole.zoom > 1 and whole.covers_several)
            if unseen and whole.score > part.score and not around:
                yield part
