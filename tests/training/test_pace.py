from types import SimpleNamespace

import pytest

from rcnn_deploy.training import pace


def test_the_steps_that_fit_leave_time_for_every_validation(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pace, "time", clock)
    timer = pace.Pace(validation_steps=10, steps_between_validations=100)
    for seconds in (60, 9, 2, 2):  # The first two trace the graph.
        clock.now += seconds
        timer.count_step()
    assert timer.seconds_for(0) == 10 * 2 + pace.SAVING_SECONDS
    with timer.validating():
        clock.now += 50
    clock.now += 2
    timer.count_step()
    assert timer.seconds_for(200) == pytest.approx(200 * 2 + 3 * 50)
    assert timer.steps_within(551) == 200 and timer.steps_within(10) < 0


def test_no_more_time_is_kept_for_a_validation_than_it_may_take(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(pace, "time", clock)
    timer = pace.Pace(1000, steps_between_validations=10_000, most_validation_seconds=20)
    for _ in range(3):
        clock.now += 1
        timer.count_step()
    assert timer.steps_within(100) == 100 - 20 - pace.SAVING_SECONDS - 1
