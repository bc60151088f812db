import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.inference.replay.demand import MOST_CAPTURES, Demand, within_bounds


def serve(shapes, few_canvases=False):
    """The captures that are left, how many were made, and how many runs had none."""
    demand, kept, made, missed = Demand(few_canvases), set(), 0, 0
    for shape in shapes:
        if shape not in kept and demand.deserves(shape, kept):
            kept = kept - set(demand.displaced(kept, [shape])) | {shape}
            made += 1
        demand.note(shape)
        missed += shape not in kept
        assert within_bounds(kept)
    return kept, made, missed


def canvases(numbers, batch=1):
    return [(batch, 800, 800 + 32 * int(number)) for number in numbers]


def test_rare_canvases_that_come_first_take_no_place_from_common_ones():
    common = canvases(range(MOST_CAPTURES - 1))
    kept, made, missed = serve(canvases(range(10, 30)) + common * 50)
    assert set(common) < kept and made == MOST_CAPTURES and missed < 40


def test_shared_canvases_are_captured_at_first_sight_but_batches_when_they_recur():
    assert serve(canvases([0, 9, 17]), few_canvases=True)[1:] == (3, 0)
    assert serve(canvases([0]) + canvases([0] * 4, batch=2), few_canvases=True)[1:] == (2, 2)


def test_a_new_video_takes_over_from_old_ones():
    old, new = canvases(range(MOST_CAPTURES)) * 500, canvases([20] * 1000)
    kept, _, missed = serve(old + new)
    assert new[0] in kept and missed < 250


@given(st.integers(0, 999), st.integers(2, 40), st.sampled_from([1, 8]))
def test_canvases_of_like_demand_do_not_keep_displacing_each_other(seed, kinds, batch):
    numbers = np.random.default_rng(seed).integers(0, kinds, 1500)
    assert serve(canvases(numbers, batch))[1] <= 3 * MOST_CAPTURES
