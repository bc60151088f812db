import tracemalloc
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy import draw
from rcnn_deploy.inference.tiles import survey
from rcnn_deploy.inference.tiles.tiler import Tiler
from tests.inference.tiles.stand_in import (
    SPEC,
    StandIn,
    best_matches,
    blocks,
    boxes,
    paint,
    scatter,
)

TILE = 64


def run(numbers, detect=None, spec=SPEC, **options):
    return Tiler(spec, TILE).run(paint(numbers), detect or StandIn(), **options)


@settings(max_examples=12)
@given(st.integers(0, 999), st.integers(30, 200), st.integers(90, 200), st.sampled_from([24, 130]))
def test_each_object_comes_back_once_and_whole(seed, height, width, longest):
    numbers = scatter(seed, (height, width), 12, longest)
    matches = best_matches(run(numbers), numbers)
    assert [number for number, _ in matches] == list(range(1, numbers.max() + 1))
    assert all(iou > 0.95 for _, iou in matches)


@pytest.mark.parametrize("masks", [True, False])
@settings(max_examples=10)
@given(st.integers(0, 70), st.integers(0, 70), st.integers(6, 70), st.integers(6, 45))
def test_touching_objects_of_one_class_stay_apart_wherever_the_seams_fall(masks, x, y, long, wide):
    truth = [(x, y, x + long, y + wide), (x, y + wide, x + long, y + 2 * wide)]
    truth.append((x + long, y, x + long + 20, y + 2 * wide))
    spec = SPEC.model_copy(update={"masks": masks})
    found = run(blocks((170, 170), *truth), StandIn(masks), spec)
    assert boxes(found) == sorted(truth)
    assert (found.rle is not None) == masks


def test_a_seam_that_cuts_two_legs_apart_leaves_one_object():
    numbers = np.zeros((170, 64), int)
    numbers[5:160, 10:50] = 1
    numbers[20:, 20:40] = 0
    assert best_matches(run(numbers), numbers) == [(1, 1.0)]


def test_a_coarse_pass_finds_what_no_tile_recognises_and_keeps_the_objects_on_it():
    numbers = np.zeros((256, 256), int)
    cv2.circle(disc := np.zeros((256, 256), np.uint8), (128, 128), 110, 1, -1)
    numbers[disc > 0], numbers[100:120, 50:70] = 1, 3

    def only_whole_shapes(number, part):
        return number == 3 or 45 < len(part) == part.shape[1] < 60

    found = run(numbers, StandIn(sees=only_whole_shapes))
    (_, large), (_, small) = best_matches(found, numbers)
    assert large > 0.9 and small == 1


def test_an_object_whose_other_part_goes_unseen_gets_a_tile_of_its_own():
    numbers = blocks((64, 117), (40, 10, 72, 40))
    found = run(numbers, StandIn(sees=lambda _, part: part.shape[1] > 20))
    assert boxes(found) == [(40, 10, 72, 40)]


def test_a_part_that_looks_like_another_class_is_not_reported():
    def misled(images):
        results = StandIn()(images)
        return [replace(one, class_id=np.int32(one.box_area > 300)) for one in results]

    found = run(blocks((64, 117), (58, 10, 90, 40)), misled)
    assert (boxes(found), found.class_id.tolist()) == ([(58, 10, 90, 40)], [1])


def test_the_cap_holds_for_each_tile():
    numbers = blocks((64, 600), *[(x, 20, x + 12, 32) for x in range(0, 600, 30)])
    found = run(numbers, StandIn(cap=4))
    assert (len(found), found.truncated) == (20, False)
    assert run(numbers, StandIn(cap=2)).truncated


def test_a_full_window_may_have_lost_objects_to_the_threshold():
    """A model that lowers scores by their masks gives full lists of fewer than its cap."""
    numbers = blocks((256, 256), (80, 80, 200, 200))

    def full_where(is_full):
        def detect(images):
            return [replace(one, truncated=bool(is_full(one))) for one in StandIn()(images)]

        return run(numbers, detect)

    assert full_where(lambda found: len(found) == 0).truncated
    # Only the coarse pass of the whole picture sees the object at a quarter of its size.
    coarse = []

    def is_coarse(found):
        coarse.append(np.array_equal(found.xyxy, [[20, 20, 50, 50]]))
        return coarse[-1]

    assert not full_where(is_coarse).truncated and any(coarse)


def test_a_narrow_picture_is_padded_to_square_tiles_which_come_in_batches():
    detect = StandIn()
    found = run(blocks((9, 500), (100, 0, 130, 9)), detect, batch_size=4)
    assert (boxes(found), found.image_size) == ([(100, 0, 130, 9)], (9, 500))
    assert {shape for batch in detect.batches for shape in batch} == {(TILE, TILE, 3)}
    assert [len(batch) for batch in detect.batches[:3]] == [4, 4, 2]


def test_an_empty_picture_gives_empty_arrays():
    found = run(np.zeros((100, 100), int))
    assert (found.xyxy.shape, found.mask.shape, found.truncated) == ((0, 4), (0, 100, 100), False)


def test_work_grows_with_the_area(monkeypatch):
    compared, links = [], survey.links
    monkeypatch.setattr(survey, "links", lambda *views: compared.append(1) or links(*views))
    nothing, counts = StandIn()([np.zeros((TILE, TILE, 3), np.uint8)]), []
    for width in (6000, 24000):
        compared.clear()
        Tiler(SPEC, TILE).run(np.zeros((100, width, 3), np.uint8), lambda _: nothing)
        counts.append(len(compared))
    assert counts[1] < 5 * counts[0]


def test_no_object_takes_a_plane_of_the_picture():
    image = paint(blocks((1200, 1200), *[(x, x, x + 70, x + 70) for x in range(0, 1100, 100)]))
    found = Tiler(SPEC, 200).run(image, StandIn())
    draw(image, found)
    tracemalloc.start()
    found.to_json(), found.polygons, found.area
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(found) == 11 and peak < 1200 * 1200 / 2


def test_a_cluster_that_looks_like_one_object_only_from_afar_is_dropped():
    cells = [(x, y, x + 16, y + 16) for x in (100, 132) for y in (100, 132)]

    def from_afar(images):
        (found,) = StandIn()(images)
        if len(found) < 4 or found.box_area.max() > 25:
            return [found]
        return StandIn()([paint(blocks((TILE, TILE), (25, 25, 37, 37)))])

    assert boxes(run(blocks((256, 256), *cells), from_afar)) == sorted(cells)


def test_a_part_that_one_tile_takes_for_a_whole_object_is_dropped():
    def unsure_of_the_tip(images):
        (found,) = StandIn()(images)
        if found.xyxy.tolist() != [[40, 10, 64, 40]]:
            return [found]
        (tip,) = StandIn()([paint(blocks((TILE, TILE), (44, 10, 52, 20)))])
        return [replace(tip, confidence=np.float32([0.6]))]

    assert boxes(run(blocks((64, 100), (40, 10, 80, 40)), unsure_of_the_tip)) == [(40, 10, 80, 40)]


def test_a_coarse_pass_that_overshoots_does_not_replace_what_a_tile_saw_whole():
    def overshooting(images):
        (found,) = StandIn()(images)
        coarse = len(found) and found.box_area[0] < 200
        return StandIn()([paint(blocks((TILE, TILE), (0, 2, 40, 10)))]) if coarse else [found]

    assert (4, 8, 52, 40) in boxes(run(blocks((256, 256), (4, 8, 52, 40)), overshooting))
