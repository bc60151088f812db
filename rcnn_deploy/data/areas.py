"""Hold out a strip of a large picture, where there are too few pictures to hold out whole ones.

Pictures that touch on the map form one *scene*, and a single straight line parts a scene, so no
ground is on both sides. Positions in a scene are the pixels of its first picture.
"""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace

import numpy as np

from rcnn_deploy.core.coordinates import to_map, to_pixels
from rcnn_deploy.data.dataset import Dataset, Sample, same_scenes
from rcnn_deploy.data.digests import BUT
from rcnn_deploy.data.problems import Problems

TRIMMED = "Pictures are labelled only in part, and the area around the labels was left out"
# Beyond the outermost labels, nothing says that the picture was labelled at all. This many lengths
# of the usual object still count as background.
MARGIN = 2
LEAST_SIDE = 16  # of a part, in pixels
# An object that the line cuts is lost to both sides, so that is worse than one too many held out.
CUT_COST = 2
_WINDOW = re.compile(r"\d{1,9}(,\d{1,9}){3}")


def split_by_area(whole: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset] | None:
    """(rest, held_out), as `Dataset.split` gives. None if no scene is large enough to be parted.

    That takes a scene with over `fraction` of all objects: a lone picture, or one on the map.
    """
    if len(whole) > 1 and not any(sample.place for sample in whole.samples):
        return None
    counts = [np.count_nonzero(~sample.objects.crowd) for sample in whole.samples]
    sides: tuple[list[Sample], list[Sample]] = [], []
    others: list[Sample] = []
    small_scenes = 0
    for indices in same_scenes(whole.samples):
        scene, count = [whole.samples[i] for i in indices], sum(counts[i] for i in indices)
        can_be_laid_out = len(whole) == 1 or all(sample.place for sample in scene)
        is_large = count > fraction * sum(counts) and count * fraction >= 1
        if (
            can_be_laid_out
            and is_large
            and (parts := _parted(scene, fraction, seed, whole.problems))
        ):
            for side, part in zip(sides, parts, strict=True):
                side += part
        else:
            others += scene
            small_scenes += 1
    if not sides[1]:
        return None
    rest = replace(whole, samples=tuple(others))
    splits = rest.split(fraction, seed) if small_scenes * fraction >= 1 else (rest,)
    for side, dataset in zip(sides, splits, strict=False):
        side += dataset.samples
    train, held_out = map(tuple, sides)
    return replace(whole, samples=train), replace(whole, samples=held_out, problems=Problems())


def training_record(train: Dataset, held_out: Dataset) -> frozenset[str]:
    """The digests of the training photos. That of a split picture names its held-out window."""
    strips = {sample.digest: sample.window for sample in held_out.samples if sample.window}
    whole = {s.digest for s in train.samples if not s.window or s.digest not in strips}
    return frozenset(whole | {f"{d}{BUT}{','.join(map(str, w))}" for d, w in strips.items()})


def unseen_strips(data: Dataset, record: Set[str]) -> Iterator[Sample]:
    """Of each picture that was split, the part that every training in `record` held out."""
    windows = defaultdict(list)
    for digest, _, text in (entry.partition(BUT) for entry in record):
        windows[digest].append(text.split(",") if _WINDOW.fullmatch(text) else [0] * 4)
    for sample in data.with_digests().samples:
        if sample.digest in windows:
            held = np.array([[0, 0, sample.width, sample.height], *windows[sample.digest]], int)
            start, stop = held[:, :2].max(axis=0), held[:, 2:].min(axis=0)
            if (stop - start >= LEAST_SIDE).all():
                yield sample.cut(*start.tolist(), *stop.tolist())


def _parted(
    scene: Sequence[Sample], fraction: float, seed: int, problems: Problems
) -> tuple[list[Sample], list[Sample]] | None:
    """The seed chooses the edge along which the strip lies."""
    layouts = [_layout(sample, scene[0]) for sample in scene]
    boxes = np.concatenate(list(map(_boxes_in_scene, scene, layouts)))
    margin = max(MARGIN * np.median((boxes[:, 2:] - boxes[:, :2]).max(axis=1)), LEAST_SIDE)
    labelled = np.r_[boxes[:, :2].min(axis=0) - margin, boxes[:, 2:].max(axis=0) + margin]
    for edge in random.Random(seed).sample(range(4), 4):
        axis, is_at_start = edge % 2, edge < 2
        line = _line(boxes[:, axis], boxes[:, axis + 2], fraction if is_at_start else 1 - fraction)
        if line is None:
            continue
        rest, strip = labelled.copy(), labelled.copy()
        rest[edge] = strip[(edge + 2) % 4] = line
        train, held = (list(_within(scene, layouts, area)) for area in (rest, strip))
        if all(any(sample.has_objects for sample in side) for side in (train, held)):
            if _pixels(train + held) < _pixels(scene) / 2:
                problems.add(TRIMMED, scene[0].path)
            return train, held
    return None


def _line(starts: np.ndarray, ends: np.ndarray, share: float) -> int | None:
    """About `share` of the objects lie before it, and few on it. None if no line parts them."""
    starts, ends = np.sort(starts), np.sort(ends)
    edges = np.unique(np.r_[starts, ends])
    lines = np.rint((edges[1:] + edges[:-1]) / 2)
    # An object that only touches the line counts as cut, as it may go on in the next picture.
    before = np.searchsorted(ends, lines)
    after = len(starts) - np.searchsorted(starts, lines, side="right")
    cut = len(starts) - before - after
    costs = CUT_COST * cut + np.abs(before + cut / 2 - share * len(starts))
    usable = np.flatnonzero((before > 0) & (after > 0))
    return int(lines[usable[costs[usable].argmin()]]) if len(usable) else None


def _layout(sample: Sample, first: Sample) -> np.ndarray:
    """[2, 3]: the matrix that takes (x, y, 1) in the sample to the scene."""
    if sample is first or not (sample.place and first.place):
        return np.eye(2, 3)
    corners = np.array([[0, 0], [sample.width, 0], [0, sample.height]], float)
    origin, right, below = to_pixels(first.place, to_map(sample.place, corners), sample.place.crs)
    return np.c_[(right - origin) / sample.width, (below - origin) / sample.height, origin]


def _boxes_in_scene(sample: Sample, layout: np.ndarray) -> np.ndarray:
    corners = sample.objects.xyxy[~sample.objects.crowd][:, [[0, 1], [2, 1], [0, 3], [2, 3]]]
    points = (corners @ layout[:, :2].T + layout[:, 2]).round(3)
    return np.c_[points.min(axis=1), points.max(axis=1)]


def _within(
    scene: Sequence[Sample], layouts: Sequence[np.ndarray], area: np.ndarray
) -> Iterator[Sample]:
    """Of each picture, a window that lies wholly in `area`, (x1, y1, x2, y2), if there is one."""
    for sample, layout in zip(scene, layouts, strict=True):
        size = np.array([sample.width, sample.height])
        window = np.array([[0, 0], size])
        for (*slopes, offset), low, high in zip(layout, area[:2], area[2:], strict=True):
            # The picture may be turned. It is cut across the axis that comes nearest to the
            # scene's, far enough in to allow for the drift along its other axis.
            axis = int(np.argmax(np.abs(slopes)))
            drift = slopes[1 - axis] * size[1 - axis]
            limits = np.array([low - min(drift, 0), high - max(drift, 0)]) - offset
            start, stop = (limits / slopes[axis]).round(3)[:: 1 if slopes[axis] > 0 else -1]
            window[0, axis] = max(window[0, axis], math.ceil(start))
            window[1, axis] = min(window[1, axis], math.floor(stop))
        if (window[1] - window[0] == size).all():
            yield replace(sample, place=None)
        elif (window[1] - window[0] >= LEAST_SIDE).all():
            yield sample.cut(*window.ravel().tolist())


def _pixels(samples: Sequence[Sample]) -> int:
    return sum(sample.height * sample.width for sample in samples)
