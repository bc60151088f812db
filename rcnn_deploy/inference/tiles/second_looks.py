"""Further windows, centred on objects that the grids left cut, in pieces or in doubt."""

from __future__ import annotations

import numpy as np

from rcnn_deploy.inference.tiles.merging import Merged
from rcnn_deploy.inference.tiles.survey import Survey
from rcnn_deploy.inference.tiles.windows import OUTWARD, Layout, Places, Window, grown, hull

# Fainter pieces are seldom objects, and at a low threshold there are many.
LEAST_SCORE = 0.3
# Shares of a tile: the room left around an object, and beyond a cut.
ROOM, GROW = 0.05, 0.2
# A longer object, in tiles, is large enough for a coarse pass to see well.
LONGEST = 1.5
# How much of its window's side a possible cluster fills, in the look that must confirm it.
FILL = 0.7
# What a look is worth. A crowded object is often false, and one that joins up is mostly right.
CROWDED_WORTH, CUT_WORTH, JOINED_WORTH = 3.0, 1.0, 0.3


def second_looks(objects: list[Merged], survey: Survey) -> list[Window]:
    """Windows for the tiles' objects that need one, the most useful first. Neighbours may share."""
    layout = survey.layout
    worths = {one: worth for one in objects if (worth := _worth(one, survey))}
    boxes, places = {}, Places[Merged](layout)
    for one in worths:
        room = np.where(one.loose, GROW, ROOM) * np.tile(layout.tile[::-1], 2)
        boxes[one] = layout.clip(one.box + OUTWARD * room)
        places.add(boxes[one], one)

    def by_worth(some: list[Merged]) -> list[Merged]:
        return sorted(some, key=lambda one: -worths[one])

    windows: dict[Window, float] = {}
    for one in by_worth(list(worths)):
        if (box := boxes.pop(one, None)) is None:
            continue
        most, total = max(layout.zoom(box), 1), worths[one]
        for other in by_worth(places.near(grown(np.array(layout.around(box)), 0.5))):
            if other in boxes and layout.zoom(hull([box, boxes[other]])) <= most:
                box, total = hull([box, boxes.pop(other)]), total + worths[other]
        windows.setdefault(layout.around(box), total)
    return sorted(windows, key=lambda window: -windows[window])


def closer_look(cluster: Merged, layout: Layout) -> Window:
    """It is never shared, because from further away a cluster would pass for an object again."""
    return layout.around(grown(cluster.box, (1 / FILL - 1) / 2))


def _worth(one: Merged, survey: Survey) -> float:
    length, score = survey.layout.zoom(one.box), survey.sureness(one)
    if score < LEAST_SCORE or length > LONGEST:
        return 0
    doubt = 4 * score * (1 - score)  # 1 where the model can't tell, and 0 where it is sure
    if one.is_crowded or one.loose.any() or one.pieces[0].view.zoom > 1:
        return (CROWDED_WORTH if one.is_crowded else CUT_WORTH) + doubt
    # Joined pieces may be two neighbours run together, which a view of the whole tells apart.
    return JOINED_WORTH if len(one.pieces) > 1 and length <= 1 - 2 * ROOM else 0
