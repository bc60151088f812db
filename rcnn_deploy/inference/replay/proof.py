"""Whether a capture computes what the file's own graph does.

The two may use different kernels, so their layers round differently, and a rounding can tip which
of two boxes is chosen. So the file's graph is given the capture's result of each stage, and works
out only the next. Every number must then be close, and every choice must be the same.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.replay_map import ReplayMap, Result
from rcnn_deploy.inference.replay.capture import Arrays, Capture
from rcnn_deploy.inference.replay.parts import CLASS_WEIGHTS, GIVEN, IOU_NUDGE, UNSETTLED

# Of a probability, or relative to the largest value.
TOLERANCES = {"fp32": 1e-3, "fp16": 3e-2}
BOX_PIXELS = 0.01
# The one near tie that is left is an overlap within a rounding of NMS's threshold. It explains a
# difference only if moving that threshold by one of these removes every difference.
IOU_NUDGES = (0.0, 1e-6, -1e-6, 1e-5, -1e-5)
# How many candidates reach each trial's threshold, for each slot that there is for a mask. The
# first trial fills the detections' NMS, and in the second every object of a batch has its mask.
CANDIDATES_PER_SLOT = (10, 1)
# A probability may round to 0, and a threshold of 0 would send every class of every proposal to
# NMS. CUDA's takes memory by the square of their number.
LEAST_THRESHOLD = 1e-12

_OUTPUTS = (
    Result(name=contract.NUM_DETECTIONS, kind="choices", title="the number of objects"),
    Result(name=contract.CLASS_IDS, kind="choices", title="the objects' classes"),
    Result(name=contract.SCORES, kind="choices", title="the objects' scores"),
    Result(name=contract.BOXES, kind="boxes", title="the objects' boxes"),
)
_NOISE = 12
_BLOCKS = 7


class WrongCaptureError(Exception):
    """A capture differs from the file's graph by more than rounding."""


def blocks(shape: contract.BatchShape, seed: int) -> np.ndarray:
    """uint8 [*shape, 3]: blocks of colour, for a trial that has no photo."""
    colours = np.random.default_rng(seed).integers(0, 256, (shape[0], _BLOCKS, _BLOCKS, 3), "u1")
    rows, columns = (np.arange(side) * _BLOCKS // side for side in shape[1:])
    return colours[:, rows][:, :, columns]


def is_proven(
    capture: Capture,
    reference: Callable[[Arrays], Arrays],
    replay_map: ReplayMap,
    batches: Sequence[np.ndarray],
    precision: str,
) -> bool:
    """Try a capture on two batches, and raise `WrongCaptureError` at any difference.

    Returns false if that shows nothing, because no trial both settled and found objects.
    """
    # Masks may put all of a trial's objects under the threshold. Their scores still show.
    rescored = [r.name for r in replay_map.results if r.from_masks and r.kind == "probabilities"]
    proven = False
    for feeds, replayed in _trials(capture, replay_map, batches):
        if replayed[UNSETTLED].any():
            continue
        feeds |= {GIVEN + result.name: replayed[result.name] for result in replay_map.results}
        runs = (reference(feeds | {IOU_NUDGE: np.array(nudge, np.float32)}) for nudge in IOU_NUDGES)
        wrong = first_difference(next(runs), replayed, replay_map, precision)
        if wrong and (
            wrong.kind != "choices"
            or all(first_difference(run, replayed, replay_map, precision) for run in runs)
        ):
            raise WrongCaptureError(f"it differs from the plain graph in {wrong.title}")
        found = any(replayed[name].any() for name in (contract.NUM_DETECTIONS, *rescored))
        proven |= found and not _lacks_masks(replayed, replay_map)
    return proven


def _trials(
    capture: Capture, replay_map: ReplayMap, batches: Sequence[np.ndarray]
) -> Iterator[tuple[dict[str, np.ndarray], Arrays]]:
    """The inputs and results of each trial, with the background muted so that there are objects."""
    names, resizer = [result.name for result in replay_map.results], capture.resizer

    def run(images: np.ndarray, threshold: float) -> tuple[dict[str, np.ndarray], Arrays]:
        tables = resizer.tables(images.shape[:3], threshold, 0.0)
        feeds = {name: tables[name] for name in (contract.SCORE_THRESHOLD, CLASS_WEIGHTS)}
        return feeds | {contract.IMAGES: images}, capture.run(resizer.upload(images, tables), names)

    noisy = [_with_noise(images) for images in batches]
    # All of these come first, so that each trial follows a run on other pixels. A capture whose
    # results are one run late would pass otherwise.
    thresholds = [
        _threshold(run(images, 1.0)[1][replay_map.probabilities], share * capture.capacity.masks)
        for images, share in zip(noisy, CANDIDATES_PER_SLOT, strict=True)
    ]
    return map(run, noisy, thresholds)


def _with_noise(images: np.ndarray) -> np.ndarray:
    """Flat areas give long chains of equal boxes, which take NMS many passes."""
    noise = np.random.default_rng(0).integers(0, _NOISE, images.shape[1:], np.uint8)
    return np.ascontiguousarray(np.minimum(images, 255 - _NOISE) + noise)


def _threshold(probabilities: np.ndarray, count: int) -> float:
    """The score that `count` candidates reach in the batch's busiest image."""
    scores = np.sort(probabilities[..., 1:].reshape(len(probabilities), -1))
    return float(np.fmax(scores[:, -min(count, scores.shape[1])].max(), LEAST_THRESHOLD))


def first_difference(
    reference: Arrays, replayed: Arrays, replay_map: ReplayMap, precision: str
) -> Result | None:
    """The earliest result on which the two disagree."""
    tolerance, lacks_masks = TOLERANCES[precision], _lacks_masks(replayed, replay_map)
    for result in (*replay_map.results, *_OUTPUTS):
        if result.from_masks and lacks_masks:
            continue
        if not _is_close(reference[result.name], replayed[result.name], result.kind, tolerance):
            return result
    if (name := replay_map.masks) and not lacks_masks:
        count = min(replayed[contract.NUM_DETECTIONS].sum(), len(replayed[name]))
        if not _is_close(
            reference[name][:count], replayed[name][:count], "probabilities", tolerance
        ):
            return Result(name=name, kind="probabilities", title="the masks")
    return None


def _lacks_masks(replayed: Arrays, replay_map: ReplayMap) -> bool:
    """Whether some results are made from masks for which the capture had no slots."""
    if not (replay_map.masks and any(result.from_masks for result in replay_map.results)):
        return False
    return bool(replayed[contract.NUM_DETECTIONS].sum() > len(replayed[replay_map.masks]))


def _is_close(expected: np.ndarray, got: np.ndarray, kind: str, tolerance: float) -> bool:
    if not (np.isfinite(expected).all() and np.isfinite(got).all()):
        return False
    allowed = {
        "features": tolerance * np.abs(expected).max(initial=0),
        "probabilities": tolerance,
        "boxes": BOX_PIXELS,
        "choices": 0,
    }
    return bool(np.abs(expected - got).max(initial=0) <= allowed[kind])
