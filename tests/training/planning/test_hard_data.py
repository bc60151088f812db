"""Data for which the usual plan can't work."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.data.labels.geometry import extent, polygon
from rcnn_deploy.training.planning.scale import object_boxes, object_sides, photo_scales, tile_side
from rcnn_deploy.training.settings import requested_settings
from tests.data.samples import sample_of
from tests.networks import SMALL
from tests.training.planning.test_rules import AERIAL, GPU, PEOPLE, WINDOWS, photos, plan, squares

SNAPSHOTS = photos((240, 320), (60, 60), 4, count=30)
CHECKPOINT = SMALL.replace(short_side=800, long_side=1333, stem_width=64, pyramid_width=256)


def joined(first, second):
    return replace(first, samples=first.samples + second.samples)


def with_masks(data):
    return replace(data, has_masks=True)


def small_size(spec, data):
    return np.quantile(np.sqrt(object_sides(spec, data).prod(1)), 0.25)


def cracks(size, length, width):
    """One slanting line a photo."""
    shift, end = width * math.sqrt(2), 20 + length
    outline = (polygon([(20, 20), (20 + shift, 20), (end + shift, end), (end, end)]),)
    crack = (Instance(0, extent(outline), False, outline),)
    return Dataset(
        tuple(sample_of(Path(f"{n}.png"), *size, crack) for n in range(20)), ("a",), True
    )


def fullest_view(spec, data):
    """The most objects in a whole photo, or in a tile that starts at any tenth object."""
    most = 0
    for sample in data.samples:
        boxes, side = object_boxes(sample), tile_side(spec, sample)
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        inside = (((centres >= c) & (centres < c + side)).all(1).sum() for c in centres[::10])
        most = max(most, max(inside) if side else len(boxes))
    return most


@settings(max_examples=25)
@given(
    st.sampled_from([(1500, 2000), (4000, 3000), (6000, 8000)]),
    st.integers(25, 50),
    st.integers(1, 40),
    st.integers(1, 30),
    st.sampled_from([None, SMALL.replace(short_side=320, long_side=448)]),
)
def test_large_photos_among_small_ones_keep_their_objects(size, side, count, objects, source):
    large = photos(size, (side, side), objects, count)
    made = plan(joined(SNAPSHOTS, large), source=source)
    assert small_size(made.spec, large) >= 12 and small_size(made.spec, SNAPSHOTS) >= 16
    assert photo_scales(made.spec, SNAPSHOTS).max() <= 2
    assert made.settings.crop or not made.spec.tile


def test_a_few_long_photos_of_tiny_objects_are_not_shrunk_while_the_others_are_enlarged():
    usual, long = photos((256, 256), (12, 12), 20, 60), photos((600, 1270), (12, 12), 200, 2)
    made = plan(joined(usual, long), hardware=GPU)
    assert photo_scales(made.spec, long).tolist() == [1, 1] and not made.spec.tile
    assert photo_scales(made.spec, usual).min() > 1.5
    assert plan(joined(usual, photos((600, 1270), (90, 90), 9, 2)), hardware=GPU).spec.shrink


def test_large_photos_of_large_objects_change_nothing():
    portraits = photos((3000, 4000), (900, 900), 4, count=10)
    made = plan(joined(SNAPSHOTS, portraits))
    assert (made.spec.short_side, made.spec.tile, made.cautions) == (320, 0, [])


@pytest.mark.parametrize(
    ("size", "side", "objects"),
    [
        ((512, 512), 7, 3000),
        ((300, 900), 8, 1100),
        ((1024, 1024), 7, 9000),
        ((2000, 2000), 90, 2000),
    ],
)
@pytest.mark.parametrize("source", [None, CHECKPOINT], ids=["new", "fine-tuned"])
def test_every_object_of_a_dense_photo_can_be_reported(size, side, objects, source):
    data = photos(size, (side, side), objects, count=2)
    made = plan(data, source=source)
    assert fullest_view(made.spec, data) <= made.spec.max_detections <= 1000


def test_a_dense_cluster_is_counted_wherever_the_tiles_fall():
    cluster = photos((300, 300), (20, 20), 1500, count=1).samples[0]
    moved = tuple(replace(i, box=tuple(np.add(i.box, 618))) for i in cluster.instances)
    data = replace(AERIAL, samples=(sample_of(Path("a.png"), 3000, 3000, moved),) * 2)
    made = plan(data)
    assert fullest_view(made.spec, data) <= made.spec.max_detections


@pytest.mark.parametrize(("objects", "is_possible"), [(3000, True), (6000, False)])
def test_without_tiles_the_caps_rise_as_far_as_they_can(objects, is_possible):
    data = photos((1024, 1024), (16, 16), objects, count=2)
    made = plan(data, requested_settings(None, {"image_size": 1024}), GPU)
    assert (made.spec.max_detections >= objects) == is_possible
    assert any("can report only 5,000" in text for text in made.cautions) != is_possible


def test_cracks_get_finer_masks_and_stay_visible():
    data = cracks((1024, 1024), length=150, width=4)
    made = plan(data, hardware=GPU)
    assert made.spec.mask_size == 56 and not made.cautions and not made.spec.follows_masks
    assert 4 * photo_scales(made.spec, data).min() > 1.5


def test_a_plan_for_cracks_is_repeated_by_its_file(tmp_path):
    data = cracks((1024, 1024), length=150, width=4)
    made = plan(data)
    assert plan(data, requested_settings(made.write(tmp_path), {})).spec == made.spec


def test_a_checkpoints_masks_stop_correcting_objects_that_are_thin():
    source = plan(squares(1, 1)).spec
    thin = plan(cracks((1024, 1024), length=150, width=4), source=source).spec
    assert (thin.mask_box_share, thin.mask_score_power) == (0, 0)
    assert plan(squares(1, 1), source=source).spec.mask_score_power == source.mask_score_power > 0


def test_cracks_that_no_mask_can_hold_are_named():
    made = plan(cracks((1024, 1024), length=900, width=2))
    assert "too thin for a mask of 56" in made.cautions[0] and not made.settings.crop
    assert made.to_json()["cautions"] == made.cautions == list(made.blocks())[2:]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (photos((120, 120), (30, 30), 2, count=2500), {}),
        (joined(photos((256, 256), (14, 14), 9, 280), photos((520, 696), (14, 14), 27, 200)), {}),
        (photos((300, 300), (60, 60), 3, count=600), {"source": CHECKPOINT}),
        (photos((120, 120), (30, 30), 2, count=300), {"requested": {"time_limit": 5}}),
    ],
    ids=["thumbnails", "micrographs", "a checkpoint's size", "a time limit"],
)
def test_photos_are_not_enlarged_at_the_cost_of_the_schedule(data, options):
    options |= {"val": replace(data, samples=data.samples[:30])}
    made = plan(with_masks(data), **options)
    assert photo_scales(made.spec, data).max() <= 1.01
    assert photo_scales(plan(data, hardware=GPU, **options).spec, data).max() > 2


def test_a_few_small_photos_are_still_enlarged():
    data = with_masks(photos((120, 120), (30, 30), 2, count=100))
    assert plan(data).spec.short_side == 320


def test_a_starved_schedule_names_the_time_that_is_enough():
    data = with_masks(photos((480, 640), (110, 300), 1, count=1500))
    (caution,) = plan(data, val=PEOPLE).cautions
    minutes = int(caution.partition("--time-limit ")[2].split()[0])
    assert not plan(data, {"time_limit": minutes}, val=PEOPLE).cautions


def test_specks_are_named_and_ordinary_data_gets_no_caution():
    assert "take closer photos" in plan(photos((500, 500), (2, 2), 5)).cautions[0]
    shrunk = plan(WINDOWS, requested_settings(None, {"image_size": 128}))
    assert "larger --image-size" in shrunk.cautions[0]
    assert not any(plan(data).cautions for data in (PEOPLE, WINDOWS, AERIAL))


def test_validation_of_huge_photos_takes_a_few_tiles_if_time_is_short():
    assert plan(AERIAL, {"time_limit": 1}).settings.validation_tiles == 1
    assert 1 < plan(AERIAL, {"time_limit": 30}).settings.validation_tiles < 30
    assert plan(AERIAL, {"time_limit": 3000}).settings.validation_tiles == 0
