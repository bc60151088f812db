"""Which windows run besides the tiles, and what becomes of objects that they leave in doubt."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from rcnn_deploy import Predictor
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.inference.tiles.tiler import Tiler
from tests.conftest import ROOT
from tests.inference.tiles.stand_in import SPEC, StandIn, best_matches, blocks, boxes, paint

TILE = 64
SMALL_CANVAS = SPEC.model_copy(update={"short_side": 128})


def run(numbers, detect, spec=SMALL_CANVAS, **changes):
    return Tiler(spec.model_copy(update=changes), TILE).run(paint(numbers), detect)


def together(*results):
    fields = ("xyxy", "confidence", "class_id")
    arrays = (np.concatenate([getattr(one, name) for one in results]) for name in fields)
    masks = sum((one.instance_masks for one in results), ())
    return Detections(*arrays, SPEC.class_names, (TILE, TILE), masks)


def invented(box, score):
    (found,) = StandIn()([paint(blocks((TILE, TILE), box))])
    return replace(found, confidence=np.float32([score]))


class Blurred(StandIn):
    """From four tiles away or more, it takes the cells that lie close together for one object."""

    def detect(self, image):
        found = super().detect(image)
        if not len(found) or found.box_area.max() > 25:
            return found
        near = cv2.morphologyEx(np.uint8(image.any(axis=2)), cv2.MORPH_CLOSE, np.ones((3, 3)))
        blurred = super().detect(paint(near))
        return blurred[np.max(blurred.xyxy[:, 2:] - blurred.xyxy[:, :2], axis=1) < 16]


@settings(max_examples=2)
@example(360)  # A cluster matches a cell's corner that a tile has cut off.
@example(510)  # A cluster takes in the cut pieces of two cells.
@given(st.integers(330, 560))
def test_no_false_cluster_stays_however_many_there_are_and_they_cost_few_runs(side):
    starts = [at + step for at in range(8, side - 56, 72) for step in (0, 24)]
    cells = [(x, y, x + 18, y + 18) for x in starts for y in starts]
    detect, empty = Blurred(), StandIn()
    assert boxes(run(blocks((side, side), *cells), detect)) == sorted(cells)
    run(np.zeros((side, side), int), empty)
    assert len(detect.batches) - len(empty.batches) <= len(cells) / 8  # half of the clusters


def test_every_real_object_that_only_a_coarse_pass_sees_is_confirmed_with_what_lies_on_it():
    numbers, count = np.zeros((640, 640), int), 0
    for x in range(20, 540, 128):
        for y in range(20, 540, 128):
            numbers[y : y + 88, x : x + 88] = 2 * count + 2
            numbers[y + 12 : y + 28, x + 12 : x + 28] = 4 * count + 1
            numbers[y + 52 : y + 68, x + 52 : x + 68] = 4 * count + 3
            count += 1

    def cells_and_whole_trays(number, part):
        holes = cv2.connectedComponents(np.uint8(~np.pad(part, 1)))[0] - 2
        return number % 2 or (holes == 2 and max(part.shape) < 56)

    found = run(numbers, StandIn(sees=cells_and_whole_trays))
    assert np.bincount(found.class_id).tolist() == [count, 2 * count]


@pytest.mark.parametrize(("longest", "coarse"), [(40, 0), (64, 0), (65, 16), (300, 17), (0, 17)])
def test_coarse_passes_run_as_far_as_the_model_may_have_learnt_objects_so_long(longest, coarse):
    detect = StandIn()
    run(np.zeros((700, 700), int), detect, longest_trained_object=longest)
    assert len(detect.batches) == 13 * 13 + coarse


def test_a_coarse_window_also_runs_where_the_tiles_show_a_cut_object():
    numbers = blocks((700, 700), (20, 20, 140, 140))

    def one_corner_or_all(_, part):
        return part.shape in ((44, 44), (30, 30))

    detect = StandIn(sees=one_corner_or_all)
    ((_, iou),) = best_matches(run(numbers, detect, longest_trained_object=40), numbers)
    assert iou > 0.95 and len(detect.batches) == 13 * 13 + 1


def test_a_large_picture_takes_fewer_runs_than_tiles_that_overlap_by_a_fifth():
    """Most objects are cut by a seam here, and a second look at each would add a quarter."""
    tall = [(x, y, x + 12, y + 38) for x in range(3, 1040, 41) for y in range(5, 760, 59)]
    detect = StandIn()
    assert boxes(run(blocks((800, 1066), *tall), detect, SPEC)) == sorted(tall)
    assert len(detect.batches) < 16 * 21


@pytest.mark.parametrize(("score", "power"), [(0.7, 0), (0.25, 3)], ids=["plain", "lowered"])
def test_the_gap_between_objects_is_dropped_if_a_second_look_finds_nothing_there(score, power):
    cells = [(64, 64, 80, 80), (96, 96, 112, 112)]
    in_middle_tile = [(11, 11, 27, 27), (43, 43, 59, 59)]

    def misled(images):
        (found,) = StandIn()(images)
        is_fooled = boxes(found) == in_middle_tile
        return [together(found, invented((14, 14, 46, 46), score)) if is_fooled else found]

    assert boxes(run(blocks((170, 170), *cells), misled, mask_score_power=power)) == cells


def test_second_looks_go_on_while_they_refute_pieces_up_to_a_quarter_of_the_tiles():
    def counted(fooled):
        runs = []

        def misled(images):
            runs.append(1)
            is_fooled = len(runs) <= 169 and len(runs) % 13 and len(runs) % fooled == 0
            return [invented((50, 24, 64, 40), 0.6)] if is_fooled else StandIn()(images)

        found = run(np.zeros((700, 700), int), misled, longest_trained_object=40)
        return len(found), len(runs) - 169 - 17

    assert counted(7)[0] == 0
    assert counted(1)[1] <= 43


def busy(side, seed):
    """A shape of 28 to 52 pixels in each cell of 64."""
    random, picture = np.random.default_rng(seed), np.full((side, side, 3), 70, np.uint8)
    centres = np.mgrid[32:side:64, 32:side:64].reshape(2, -1).T
    for centre in centres:
        radius, colour = int(random.integers(14, 27)), random.integers(140, 255, 3).tolist()
        centre = centre + random.integers(radius - 29, 30 - radius, 2)
        if random.integers(2):
            cv2.circle(picture, centre.tolist(), radius, colour, -1)
        else:
            cv2.rectangle(
                picture, (centre - radius).tolist(), (centre + radius).tolist(), colour, -1
            )
    return picture


@pytest.mark.parametrize(("side", "tile"), [(1024, 128), (832, 160)])
def test_a_real_model_seldom_invents_large_objects_on_a_busy_picture_and_finds_a_real_one(
    side, tile
):
    picture = busy(side, seed=side)
    picture[128:384, 192:448] = 70
    cv2.circle(picture, (320, 256), 110, (250, 250, 200), -1)
    found = Predictor(ROOT / "models/shapes.onnx", "cpu", 1, tile=tile)(picture)
    lengths = (found.xyxy[:, 2:] - found.xyxy[:, :2]).max(axis=1)
    np.testing.assert_allclose(found.xyxy[lengths.argmax()], [210, 146, 430, 366], atol=12)
    assert np.sum(lengths > tile) - 1 <= 0.01 * len(found)
    assert len(found) == pytest.approx((side // 64) ** 2 - 15, rel=0.06)
