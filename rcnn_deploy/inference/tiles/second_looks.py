"""Further windows, centred on objects that the grids left cut, in pieces or in doubt."""

from __future__ import annotations

import numpy as np

from rcnn_deploy.inference.tiles.merging import Merged
from rcnn_deploy.inference.tiles.windows import OUTWARD, Layout, Places, Window, grown, hull

# Fainter pieces are seldom objects, and at a low threshold there are many.
LEAST_SCORE = 0.3
# Shares of a tile: the room left around an object, and beyond a cut.
ROOM, GROW = 0.05, 0.2
# A longer object, in tiles, is large enough for a coarse pass to see well.
LONGEST = 1.5
# How much of its window's side a possible cluster fills, in the look that must confirm it.
FILL = 0.7


def second_looks(objects: list[Merged], layout: Layout) -> list[Window]:
    """objects: best first, which is then the windows' order. Neighbours share one if they fit."""
    wanted: dict[int, np.ndarray] = {}
    places = Places[int](layout)
    for index, one in enumerate(objects):
        if one.score >= LEAST_SCORE and (box := _to_see(one, layout)) is not None:
            wanted[index] = box
            places.add(box, index)
    windows = []
    for index in list(wanted):
        if (box := wanted.pop(index, None)) is None:
            continue
        most = max(layout.zoom(box), 1)
        for other in sorted(places.near(grown(np.array(layout.around(box)), 0.5))):
            if other in wanted and layout.zoom(hull([box, wanted[other]])) <= most:
                box = hull([box, wanted.pop(other)])
        windows.append(layout.around(box))
    return windows


def _to_see(one: Merged, layout: Layout) -> np.ndarray | None:
    if one.may_be_cluster:
        box = grown(one.box, (1 / FILL - 1) / 2)
        return box if layout.zoom(box) < 0.9 * one.zoom else None
    # Joined pieces may be two neighbours run together, which a view of the whole tells apart.
    joined = len(one.pieces) > 1 and layout.zoom(one.box) <= 1 - 2 * ROOM
    rough = joined or one.loose.any() or one.pieces[0].view.zoom > 1
    if one.zoom > 1 or not rough or layout.zoom(one.box) > LONGEST:
        return None
    room = np.where(one.loose, GROW, ROOM) * np.tile(layout.tile[::-1], 2)
    return layout.clip(one.box + OUTWARD * room)
