"""Whether a capture computes what the plain graph does.

The two lay their convolutions out differently, so they round differently, and a near tie in NMS
may go either way. A broken capture is not subtle: it repeats its first input's results, or reads
memory that has been reused. So numbers that no choice affects must all be close, and of those
that follow a choice, most.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.inference.replay.parts import SLOT_MASKS, UNSETTLED, WITNESSES

Arrays = Mapping[str, np.ndarray]

# Of a probability, or relative to the largest value.
TOLERANCES = {"fp32": 1e-3, "fp16": 3e-2}
SAME_BOX_IOU = 0.98
BEST_PROPOSALS = 100
# A box that was clipped to no area overlaps nothing, not even itself, unless it is grown.
_MARGIN = np.array([-1, -1, 1, 1])
_NOISE = 12
_BLOCKS = 7


def trials(
    images: np.ndarray, threshold: float, other_size: tuple[int, int]
) -> Iterator[tuple[np.ndarray, float]]:
    """Two inputs: blocks of colour with no threshold, and the caller's. Noise leaves few ties."""
    random = np.random.default_rng(0)
    colours = random.integers(0, 256, (len(images), _BLOCKS, _BLOCKS, 3), np.uint8)
    rows, columns = (np.arange(side) * _BLOCKS // side for side in other_size)
    for pixels, least in ((colours[:, rows][:, :, columns], 0.0), (images, threshold)):
        noise = random.integers(0, _NOISE, pixels.shape[1:], np.uint8)
        yield np.ascontiguousarray(np.minimum(pixels, 255 - _NOISE) + noise), least


def first_difference(plain: Arrays, replayed: Arrays, precision: str) -> str | None:
    """What the two disagree on, or `None`."""
    deltas, proposals, probabilities = WITNESSES
    tolerance = TOLERANCES[precision]

    def mostly_close(name: str, first: np.ndarray, second: np.ndarray) -> bool:
        ours, theirs = (each[name].reshape(-1, *each[name].shape[2:]) for each in (plain, replayed))
        return _mostly_close(ours[first], theirs[second], tolerance)

    if (
        not np.abs(plain[deltas] - replayed[deltas]).max()
        <= tolerance * np.abs(plain[deltas]).max()
    ):
        return "the RPN's outputs"
    if np.isfinite(replayed[UNSETTLED]).all() and replayed[UNSETTLED].any():
        return None  # Its choices may differ, and would not be used.
    real = [
        np.prod(r[proposals][..., 2:] - r[proposals][..., :2], -1) > 0 for r in (plain, replayed)
    ]
    best = [each & (np.arange(each.shape[1]) < BEST_PROPOSALS) for each in real]
    pairs = _pairs(plain[proposals], replayed[proposals], *best)
    if pairs is None:
        return "the proposals"
    if not mostly_close(probabilities, *pairs):
        return "the class probabilities"

    ranks = np.arange(plain[contract.SCORES].shape[1])
    real = [ranks < each[contract.NUM_DETECTIONS][:, None] for each in (plain, replayed)]
    pairs = _pairs(plain[contract.BOXES], replayed[contract.BOXES], *real)
    if pairs is None:
        return "the objects"
    if not all(mostly_close(name, *pairs) for name in (contract.SCORES, contract.CLASS_IDS)):
        return "the objects' scores or classes"
    if SLOT_MASKS not in plain:
        return None
    first, second = (np.cumsum(each)[at] - 1 for each, at in zip(real, pairs, strict=True))
    if not (real[0].any() or real[1].any()):  # Both then make a mask for an empty box.
        first = second = np.zeros(1, int)
    held = second < len(replayed[SLOT_MASKS])
    masks = plain[SLOT_MASKS][first[held]], replayed[SLOT_MASKS][second[held]]
    return None if _mostly_close(*masks, tolerance) else "the masks"


def _pairs(
    ours: np.ndarray, theirs: np.ndarray, our_real: np.ndarray, their_real: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """The flat indices of like boxes in two [batch, N, 4]; `None` unless about half have one."""
    first: list[int] = []
    second: list[int] = []
    for image, (a, b) in enumerate(zip(ours + _MARGIN, theirs + _MARGIN, strict=True)):
        alike = (box_iou(a[our_real[image]], b) >= SAME_BOX_IOU) & their_real[image]
        for row, partners in zip(np.flatnonzero(our_real[image]), alike, strict=True):
            if partners.any():
                # One box may stand under several classes: take the nearest in rank.
                columns = np.flatnonzero(partners)
                first.append(image * len(a) + int(row))
                second.append(image * len(a) + columns[np.abs(columns - row).argmin()])
    enough = 2 * len(first) + 1 >= max(our_real.sum(), their_real.sum())
    return (np.array(first, int), np.array(second, int)) if enough else None


def _mostly_close(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    errors = np.abs(ours - theirs).mean(axis=tuple(range(1, ours.ndim)))
    return bool(2 * np.count_nonzero(errors <= tolerance) >= len(errors))
