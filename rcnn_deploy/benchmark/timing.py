"""Timing several calls fairly on a machine whose speed drifts."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


def interleave(
    calls: Mapping[str, Callable[[int], object]], rounds: int, warmup: int
) -> dict[str, list[float]]:
    """Seconds that each call took in each round. A call's argument is the round's index.

    Every round runs each call once, starting one call later than the round before, so that drift
    falls on all alike. `warmup` untimed rounds come first, and also count from 0.
    """
    names = list(calls)
    for index in range(warmup):
        for name in names:
            calls[name](index)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for index in range(rounds):
        for turn in range(len(names)):
            name = names[(index + turn) % len(names)]
            start = time.perf_counter()
            calls[name](index)
            seconds[name].append(time.perf_counter() - start)
    return seconds


@dataclass(frozen=True)
class Latency:
    """Milliseconds."""

    median: float
    p90: float
    p99: float
    mean: float

    @classmethod
    def of(cls, seconds: Sequence[float]) -> Self:
        milliseconds = 1000 * np.asarray(seconds)
        median, p90, p99 = np.percentile(milliseconds, [50, 90, 99]).tolist()
        return cls(median, p90, p99, float(milliseconds.mean()))


def speedup(baseline: Sequence[float], candidate: Sequence[float]) -> float:
    """How many times faster `candidate` is: the median of the ratios within each round.

    Both sides of a ratio saw the same image at about the same moment, so image size and drift
    cancel, as they do not in a ratio of medians.
    """
    return float(np.median(np.divide(baseline, candidate)))
