"""Which pieces are of one object."""

from __future__ import annotations

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.inference.tiles.links import Link
from rcnn_deploy.inference.tiles.views import EDGE, Piece, View
from rcnn_deploy.inference.tiles.windows import OUTWARD, grown, hull

# Two pieces match from this IoU, inside their windows' overlap.
SAME_IOU = 0.5
# A piece is a part of what covers this much of it.
PART_COVER = 0.7
_POINTS_ON_A_CUT = 9

Group = list[Piece]
Groups = dict[Piece, Group]


def group(pieces: list[Piece], links: list[Link]) -> list[Group]:
    groups = {piece: [piece] for piece in pieces}
    _join_matches(groups, links)
    _join_parts(groups, links)
    _join_coarse(groups, links)
    return list({id(one): one for one in groups.values()}.values())


def loose_sides(piece: Piece, pieces: Group) -> np.ndarray:
    """bool [4]: where it is cut, and the other pieces' windows don't see past all of the cut."""
    loose = (piece.box - piece.view.clear) * OUTWARD > 0
    for side in np.flatnonzero(loose):
        beyond = grown(piece.box, -2 * EDGE)
        beyond[side] = beyond[side - 2] = piece.view.window[side] + OUTWARD[side]
        points = np.linspace(beyond[:2], beyond[2:], _POINTS_ON_A_CUT)[:, None]
        windows = np.array([other.view.window for other in pieces])
        inside = (windows[:, :2] <= points) & (points <= windows[:, 2:])
        loose[side] = not np.all(np.any(np.all(inside, axis=2), axis=1))
    return loose


def _join(groups: Groups, first: Piece, second: Piece) -> None:
    small, large = sorted((groups[first], groups[second]), key=len)
    if small is not large:
        large += small
        groups.update(dict.fromkeys(small, large))


def _any_whole(pieces: Group) -> bool:
    return any(piece.whole for piece in pieces)


def _join_matches(groups: Groups, links: list[Link]) -> None:
    """Best pairs first, those of one class before the rest, and the tiles' before coarse ones.

    A false cluster that joined a cut piece first would keep it from the rest of its object.
    """

    def rank(link: Link) -> tuple[bool, bool, float]:
        is_fine = link.piece.view.zoom == link.other.view.zoom == 1
        return is_fine, link.same_class, link.iou * link.piece.score * link.other.score

    for link in sorted((link for link in links if link.iou >= SAME_IOU), key=rank, reverse=True):
        ours, theirs = groups[link.piece], groups[link.other]
        # What one window told apart stays apart.
        if ours is theirs or {piece.view for piece in ours} & {piece.view for piece in theirs}:
            continue
        # A cut piece that runs two whole objects together must not make them one.
        if (link.piece.whole and link.other.whole) or not (_any_whole(ours) and _any_whole(theirs)):
            _join(groups, link.piece, link.other)


def _join_parts(groups: Groups, links: list[Link]) -> None:
    """A seam can cut one object into several pieces of one tile, such as two legs."""

    def rank(link: Link) -> tuple[bool, float]:
        return groups[link.piece] is groups[link.other], link.cover * link.other.score

    covered = (link for link in links if link.same_class and link.cover >= PART_COVER)
    placed: set[tuple[Piece, View]] = set()
    for part, owner, *_ in sorted(covered, key=rank, reverse=True):
        if (part, owner.view) in placed or _any_whole(groups[part]):
            continue
        placed.add((part, owner.view))
        # A coarser pass leaves small objects out, so its large one may only lie around them.
        if owner.view.zoom <= part.view.zoom or loose_sides(part, groups[part]).any():
            _join(groups, part, owner)


def _join_coarse(groups: Groups, links: list[Link]) -> None:
    """A coarse pass's mask may be too rough to match what finer windows found. Its box will do."""
    across = (link for link in links if link.piece.view.zoom > link.other.view.zoom)
    for link in sorted(across, key=lambda link: -link.iou):
        coarse, fine = groups[link.piece], groups[link.other]
        if link.same_class and all(piece.view.zoom > link.other.view.zoom for piece in coarse):
            box, around = (hull([piece.box for piece in pieces]) for pieces in (coarse, fine))
            inside = box.reshape(2, 2).clip(around[:2], around[2:])
            if box_area(inside) >= PART_COVER * box_area(box):
                _join(groups, link.piece, link.other)
