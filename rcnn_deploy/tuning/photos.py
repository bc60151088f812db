"""Which photos a search learns from, which it judges by, and which confirm its result."""

from dataclasses import dataclass, replace

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.selection import Selection
from rcnn_deploy.exporting.proof.gate import LEAST_PHOTOS

JUDGING_SHARE = 0.4  # Of all the photos, if narrowing needs some of them.
CONFIRMING_SHARE = 0.4  # Of those that judge.
MOST_JUDGED = 300  # On each side of that.


@dataclass(frozen=True)
class Photos:
    """No photo, and no copy of one, is in two parts. `learning` is None if there are too few."""

    whole: Dataset
    is_labelled: bool
    searching: Dataset
    confirming: Dataset
    learning: Dataset | None


def divide_photos(selection: Selection, is_labelled: bool, narrowing: bool) -> Photos:
    """Narrowing needs no labels, so it takes any photos that the model's training rules out."""
    if len(selection.judged) < LEAST_PHOTOS:
        raise InputError(
            f"Tuning a model takes at least {LEAST_PHOTOS} photos, and there are "
            f"{len(selection.judged)}. Give more photos of its classes. They need no labels."
        )
    whole = selection.whole.with_likeness()
    allowed = {(sample.path, sample.window) for sample in selection.judged.samples}
    judged = replace(
        whole, samples=tuple(s for s in whole.samples if (s.path, s.window) in allowed)
    )
    learning = _others(whole, judged) if narrowing else None
    if learning is not None and len(learning) < len(judged) and len(judged) > LEAST_PHOTOS:
        count = max(round(JUDGING_SHARE * len(whole)), LEAST_PHOTOS)
        fewer = thinned(judged, min(count, 2 * MOST_JUDGED))
        if len(rest := _others(whole, fewer)) >= LEAST_PHOTOS:
            judged, learning = fewer, rest
    if learning is not None and len(learning) < LEAST_PHOTOS:
        learning = None
    return Photos(whole, is_labelled, *judged.split(CONFIRMING_SHARE, seed=0), learning)


def _others(whole: Dataset, part: Dataset) -> Dataset:
    taken = {sample.photo for sample in part.samples}
    return replace(whole, samples=tuple(s for s in whole.samples if s.photo not in taken))


def thinned(data: Dataset, count: int) -> Dataset:
    return data if len(data) <= count else data.split(count / len(data), seed=0)[1]
