from collections import Counter
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.benchmark import timing
from rcnn_deploy.benchmark.timing import Latency, interleave, speedup


def test_each_job_is_charged_its_own_time_and_not_its_warm_up(monkeypatch):
    ticks = []
    monkeypatch.setattr(timing.time, "perf_counter", lambda: sum(ticks))
    jobs = {"a": lambda index: ticks.append(1 + index), "b": lambda index: ticks.append(10)}
    assert interleave(jobs, rounds=3, warmup=2) == {"a": [1, 2, 3], "b": [10, 10, 10]}
    assert len(ticks) == 10


@given(st.integers(1, 6), st.integers(1, 3))
def test_every_job_takes_every_place_in_the_order_equally_often(count, cycles):
    calls = []
    jobs = {
        str(i): partial(lambda name, index: calls.append((name, index)), i) for i in range(count)
    }
    interleave(jobs, count * cycles, warmup=0)
    assert [index for _, index in calls] == [place // count for place in range(len(calls))]
    places = Counter((name, place % count) for place, (name, _) in enumerate(calls))
    assert list(places.values()) == [cycles] * count**2


def test_percentiles_are_in_milliseconds():
    latency = Latency.of([i / 1000 for i in range(101)])
    assert (latency.median, latency.p90, latency.p99) == pytest.approx((50, 90, 99))


def test_a_speedup_compares_within_rounds():
    assert speedup([2, 20, 8], [1, 10, 100]) == 2
