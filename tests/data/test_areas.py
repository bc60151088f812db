from itertools import product

import numpy as np
import pytest
import rasterio
import shapely

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.areas import TRIMMED, training_record, unseen_strips
from rcnn_deploy.data.loading import load_splits, survey_dataset, surveyed_splits
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.training.planning.cost import Hardware
from rcnn_deploy.training.planning.rules import make_plan
from rcnn_deploy.training.planning.scale import photo_scales
from rcnn_deploy.training.settings import requested_settings, resolve_settings, spec_for
from tests.data.writers import noted
from tests.maps import HALF_METRE, geotiff, moved, write_layer

Affine = rasterio.Affine


def town(folder, pictures, size=(300, 300), area=(300, 300), seed=0):
    """Houses on a jittered grid over `area`, under pictures that are placed by their transforms."""
    random = np.random.default_rng(seed)
    corners = np.array(list(product(range(5, area[1] - 30, 35), range(5, area[0] - 30, 35))))
    corners += random.integers(0, 15, corners.shape)
    houses = shapely.box(*corners.T, *(corners + 14).T)
    places = {
        geotiff(folder / f"{i}.tif", size, transform=HALF_METRE @ p): p
        for i, p in enumerate(pictures)
    }
    write_layer(folder / "town.gpkg", [moved(house, HALF_METRE) for house in houses])
    return houses, places


def ground(dataset, places):
    windows = [(s.window or (0, 0, s.width, s.height), places[s.path]) for s in dataset.samples]
    return shapely.union_all([moved(shapely.box(*window), place) for window, place in windows])


def scored(dataset, places, houses):
    """The indices of the houses that count as objects in the dataset."""
    found = set()
    for sample in dataset.samples:
        boxes = sample.objects.xyxy[~sample.objects.crowd] + (sample.window or (0, 0))[:2] * 2
        centres = [moved(shapely.box(*box).centroid, places[sample.path]) for box in boxes]
        found |= {int(shapely.distance(houses, centre).argmin()) for centre in centres}
    return found


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("pictures", "size"),
    [
        ([Affine.identity()], (300, 300)),
        ([Affine.translation(x, y) for x, y in product((0, 120), repeat=2)], (180, 180)),
        ([Affine.translation(x, y) for x, y in product((0, 100, 200), repeat=2)], (100, 100)),
        ([Affine.identity(), Affine.translation(60, -40) @ Affine.rotation(20)], (300, 300)),
        ([Affine.identity(), Affine.translation(0, 300) @ Affine.scale(1, -1)], (300, 300)),
    ],
    ids=["one", "overlapping", "adjoining", "turned", "flipped"],
)
def test_no_ground_and_no_object_is_on_both_sides(tmp_path, pictures, size, seed):
    houses, places = town(tmp_path, pictures, size, seed=seed)
    train, val = load_splits(tmp_path, None, ReadOptions(), seed)
    assert ground(train, places).intersection(ground(val, places)).area < 1e-6
    learnt, held = scored(train, places, houses), scored(val, places, houses)
    assert not learnt & held
    assert 0.08 < len(held) / len(houses) < 0.3 and len(learnt | held) >= 0.85 * len(houses)
    assert not noted(train, "flatter") and not noted(train, TRIMMED)


def test_the_seed_decides_and_inspect_agrees(tmp_path):
    town(tmp_path, [Affine.identity()])
    surveyed = survey_dataset(tmp_path, ReadOptions())
    windows = []
    for seed in range(4):
        parts = load_splits(tmp_path, None, ReadOptions(), seed)
        assert parts == surveyed_splits(*surveyed, seed)
        windows.append(parts[1].samples[0].window)
    assert len(set(windows)) > 1


def test_only_what_every_training_held_out_is_unseen(tmp_path):
    town(tmp_path, [Affine.identity()])
    whole = survey_dataset(tmp_path, ReadOptions())[0]
    splits = [load_splits(tmp_path, None, ReadOptions(), seed) for seed in range(4)]
    for first, second in product(splits, repeat=2):
        record = training_record(*first) | training_record(*second)
        common = shapely.intersection(
            *(shapely.box(*v.samples[0].window) for _, v in (first, second))
        )
        windows = [strip.window for strip in unseen_strips(whole, record)]
        assert windows == ([common.bounds] if common.area else [])
        assert not whole.without(record) and not list(unseen_strips(whole, record | whole.digests))


def test_a_parts_masks_are_the_pictures(tmp_path):
    town(tmp_path, [Affine.identity()])
    whole = survey_dataset(tmp_path, ReadOptions())[0].samples[0].objects.mask.any(axis=0)
    for dataset in load_splits(tmp_path, None, ReadOptions(), 0):
        (part,) = dataset.samples
        x1, y1, x2, y2 = part.window
        assert np.array_equal(part.objects.mask.any(axis=0), whole[y1:y2, x1:x2])


def test_ground_far_from_any_label_is_not_taken_for_background(tmp_path):
    _, places = town(tmp_path, [Affine.identity()], (900, 900))
    train, val = load_splits(tmp_path, None, ReadOptions(), 0)
    assert all(ground(part, places).within(shapely.box(0, 0, 320, 320)) for part in (train, val))
    assert noted(train, TRIMMED) == 1


def test_many_separate_pictures_are_held_out_whole(tmp_path):
    town(tmp_path, [Affine.translation(105 * i, 0) for i in range(10)], (100, 100), (100, 1050))
    train, val = load_splits(tmp_path, None, ReadOptions(), 0)
    assert (len(train), len(val)) == (8, 2)
    assert not any(sample.window for sample in train.samples + val.samples)


def test_a_picture_with_few_objects_is_not_enough(tmp_path):
    town(tmp_path, [Affine.identity()], area=(100, 100))
    with pytest.raises(InputError, match="at least 2 images, or one with 7 objects"):
        load_splits(tmp_path, None, ReadOptions(), 0)


@pytest.mark.parametrize("requested", [{}, {"image_size": 256}])
def test_the_plan_shows_both_parts_and_the_whole_at_one_scale(tmp_path, requested):
    town(tmp_path, [Affine.identity()])
    whole, splits = survey_dataset(tmp_path, ReadOptions())
    parts, requested = surveyed_splits(whole, splits, 0), requested_settings(None, requested)
    settings = resolve_settings(requested)
    spec = spec_for(settings, None, whole.class_names, whole.has_masks)
    spec = make_plan(settings, spec, requested, parts, Hardware.detect(0)).spec
    scales = [photo_scales(spec, dataset).item() for dataset in (whole, *parts)]
    assert scales == pytest.approx([scales[0]] * 3, rel=0.01)
