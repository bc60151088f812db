"""Which windows run, and in which order: the tiles, coarse passes, and second looks."""

from __future__ import annotations

import math

import numpy as np

from rcnn_deploy.inference.tiles.merging import Merged
from rcnn_deploy.inference.tiles.second_looks import LEAST_SCORE, closer_look, second_looks
from rcnn_deploy.inference.tiles.survey import Survey
from rcnn_deploy.inference.tiles.windows import Window, meets

# The first round of second looks adds this share to the tiles, or else this many windows.
FIRST_LOOKS, LEAST_LOOKS = 0.01, 4
# However well they pay, second looks at the tiles' objects add no more than this share.
MOST_LOOKS = 0.25
# A look pays if it refutes an object that scored this much. Fainter ones are expected to be wrong.
LIKELY = 0.5


def find_objects(survey: Survey, longest_learnt: int) -> list[Merged]:
    """The objects, best first.

    longest_learnt: the side in pixels of the model's longest training object; 0 is unknown.
    """
    layout = survey.layout
    finer, *coarser = layout.zooms()
    survey.look(list(layout.grid(finer)))
    first, most = (
        max(math.ceil(share * len(survey.views)), LEAST_LOOKS)
        for share in (FIRST_LOOKS, MOST_LOOKS)
    )
    # These come first, because a second look can take a large object's part for a whole one.
    for zoom in coarser:
        windows = list(layout.grid(zoom))
        if 0 < longest_learnt <= finer * min(layout.tile):
            windows = _on_cut_objects(windows, survey, finer)
        survey.look(windows)
        finer = zoom
    _look_again(survey, first, most)
    _confirm_clusters(survey, first)
    # A false cluster may have taken in a tile's piece of a real object, which must outlive it.
    mixed = (one for one in survey.objects if one.may_be_cluster and one.zoom == 1)
    survey.forget({piece for one in mixed for piece in one.group if piece.view.zoom > 1})
    return [one for one in survey.objects if not one.is_unconfirmed]


def _on_cut_objects(windows: list[Window], survey: Survey, zoom: float) -> list[Window]:
    """Those that show an object which may be too long for windows of this `zoom`."""
    likely = (one for one in survey.objects if survey.sureness(one) >= LEAST_SCORE)
    cut = [one.box for one in likely if one.loose.any() or survey.layout.zoom(one.box) > zoom]
    boxes = np.reshape(cut, (-1, 4))
    return [window for window in windows if meets(boxes, np.array(window)).any()]


def _look_again(survey: Survey, count: int, most: int) -> None:
    """Run the `count` most useful second looks, and two more for each likely object refuted."""
    done: set[Window] = set()
    while count := min(count, most - len(done)):
        before = [one for one in survey.objects if one.zoom == 1 and not one.had_second_look]
        windows = [w for w in second_looks(before, survey) if w not in done][:count]
        survey.look(windows, again=True)
        done.update(windows)
        left = {piece for one in survey.objects for piece in one.group}
        count = 2 * sum(
            survey.sureness(one) >= LIKELY and one.pieces[0] not in left for one in before
        )


def _confirm_clusters(survey: Survey, count: int) -> None:
    """Look closely at `count` possible clusters, and at two more for each that is one object.

    A busy picture has many false ones, which so cost a few runs. The real ones all get their look.
    """
    waiting = [
        one for one in survey.objects if one.may_be_cluster and survey.sureness(one) >= LEAST_SCORE
    ]
    waiting.sort(key=lambda one: -one.score * survey.layout.zoom(one.box))
    while clusters := waiting[:count]:
        waiting = waiting[count:]
        survey.look([closer_look(one, survey.layout) for one in clusters], again=True)
        sure = {piece for one in survey.objects if not one.is_unconfirmed for piece in one.group}
        count = 2 * sum(one.pieces[0] in sure for one in clusters)
