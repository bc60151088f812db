"""From the pieces that windows show to objects, each once and whole."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.masks import InstanceMask, PackedMask, Patch
from rcnn_deploy.inference.tiles.links import Link
from rcnn_deploy.inference.tiles.views import EDGE, Piece, View
from rcnn_deploy.inference.tiles.windows import OUTWARD, Places, grown, holds, hull

# Two pieces are of one object from this IoU, inside their windows' overlap.
SAME_IOU = 0.5
# A loose piece belongs to an object that covers this much of it.
PART_COVER = 0.7
# A piece that looks whole isn't, if the object goes on past its window by this much of its size.
OVERHANG = 0.1

Group = list[Piece]


@dataclass(frozen=True)
class Merged:
    """An object, as the pieces that make it up: one, if any window showed it whole."""

    pieces: Group
    box: np.ndarray
    loose: np.ndarray  # bool [4]: the sides at which it is cut, and no piece takes it further

    @property
    def score(self) -> float:
        return max(piece.score for piece in self.pieces)

    @property
    def class_id(self) -> int:
        return max(self.pieces, key=lambda piece: piece.score * box_area(piece.box)[0]).class_id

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
    groups = {piece: [piece] for view in views for piece in view.pieces}
    _join_matches(groups, links)
    _join_parts(groups, links)
    _join_coarse(groups, links)
    objects = [_best(group) for group in _distinct(groups)]
    return sorted((one for one in objects if not _refuted(one, places)), key=lambda one: -one.score)


def _distinct(groups: dict[Piece, Group]) -> list[Group]:
    return list({id(group): group for group in groups.values()}.values())


def _join(groups: dict[Piece, Group], first: Piece, second: Piece) -> None:
    small, large = sorted((groups[first], groups[second]), key=len)
    large += small
    groups.update(dict.fromkeys(small, large))


def _join_matches(groups: dict[Piece, Group], links: list[Link]) -> None:
    """Best pairs first. What one window told apart stays apart."""

    def rank(link: Link) -> tuple[bool, float]:
        first, second = link.first, link.second
        return first.class_id == second.class_id, link.iou * first.score * second.score

    for link in sorted((link for link in links if link.iou >= SAME_IOU), key=rank, reverse=True):
        ours, theirs = groups[link.first], groups[link.second]
        if {piece.view for piece in ours} & {piece.view for piece in theirs}:
            continue
        # A cut piece that runs two whole objects together must not make them one.
        bridge = not (link.first.whole and link.second.whole)
        if not (bridge and any(p.whole for p in ours) and any(p.whole for p in theirs)):
            _join(groups, link.first, link.second)


def _join_parts(groups: dict[Piece, Group], links: list[Link]) -> None:
    """A seam can cut one object into several pieces of one tile, such as two legs."""
    covers = [
        ((groups[part] is groups[owner], link.shared / area * owner.score), part, owner)
        for link in links
        for part, owner, area in (
            (link.first, link.second, link.first_area),
            (link.second, link.first, link.second_area),
        )
        if not part.whole and link.shared >= PART_COVER * area and part.class_id == owner.class_id
    ]
    placed: set[tuple[Piece, View]] = set()
    for _, part, owner in sorted(covers, key=lambda cover: cover[0], reverse=True):
        group = groups[part]
        free = (part, owner.view) not in placed and not any(piece.whole for piece in group)
        placed.add((part, owner.view))
        # A coarser pass leaves small objects out, so its large one may only lie around them.
        seen = owner.view.zoom <= part.view.zoom or _loose_sides(part, group).any()
        if free and seen and group is not groups[owner]:
            _join(groups, part, owner)


def _join_coarse(groups: dict[Piece, Group], links: list[Link]) -> None:
    """A coarse pass's mask may be too rough to match what finer tiles found. Its box will do."""
    extents = {id(group): hull([piece.box for piece in group]) for group in _distinct(groups)}
    for link in sorted(links, key=lambda link: -link.iou):
        fine, coarse = sorted((link.first, link.second), key=lambda piece: piece.view.zoom)
        if fine.class_id != coarse.class_id or groups[fine] is groups[coarse]:
            continue
        if all(piece.view.zoom > fine.view.zoom for piece in groups[coarse]):
            box, around = extents[id(groups[coarse])], extents[id(groups[fine])]
            if box_area(box.reshape(2, 2).clip(around[:2], around[2:])) >= PART_COVER * box_area(
                box
            ):
                _join(groups, fine, coarse)


def _loose_sides(piece: Piece, group: Group) -> np.ndarray:
    """bool [4]: where it is cut, and no other piece's window sees past the cut."""
    loose = (piece.box - piece.view.clear) * OUTWARD > 0
    windows = np.array([other.view.window for other in group])
    reach = 2 * EDGE * (piece.view.window[2] - piece.view.window[0])
    for side in np.flatnonzero(loose):
        edge = piece.box + OUTWARD * -reach
        edge[side] = edge[side - 2] = piece.view.window[side] + OUTWARD[side]
        loose[side] = not ((windows - edge) * OUTWARD >= 0).all(axis=1).any()
    return loose


def _best(group: Group) -> Merged:
    """From the finest pass that has all of it: a whole piece, or else pieces that join up."""
    if len(group) == 1 and group[0].whole:
        return Merged(group, group[0].box, np.zeros(4, bool))
    sure = max(piece.score for piece in group) / 2
    extent = hull([piece.box for piece in group if piece.score >= sure])
    core = grown(extent, -OVERHANG)
    for zoom in sorted({piece.view.zoom for piece in group}):
        pieces = [piece for piece in group if piece.view.zoom == zoom]
        if whole := [piece for piece in pieces if piece.whole and holds(piece.view.clear, core)]:
            best = max(whole, key=lambda piece: piece.score)
            return Merged([best], best.box, np.zeros(4, bool))
        joined = _joined(pieces)
        seen = hull([piece.view.clear for piece in pieces])
        if not joined.loose.any() and holds(seen, core):
            return joined
    return _joined(group)


def _joined(pieces: Group) -> Merged:
    loose = np.any([_loose_sides(piece, pieces) for piece in pieces], axis=0)
    return Merged(pieces, hull([piece.box for piece in pieces]), loose)


def _refuted(one: Merged, places: Places[View]) -> bool:
    """Whether it is a cut-off part, which a window that showed all around it took for nothing."""
    if not one.loose.any():
        return False
    zoom = min(piece.view.zoom for piece in one.pieces)
    own = {piece.view for piece in one.pieces}
    return any(
        view.zoom <= zoom and view not in own and not view.truncated and holds(view.clear, one.box)
        for view in places.near(one.box)
    )
