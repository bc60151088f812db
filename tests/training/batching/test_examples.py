"""What a step sees: the model's own resizing, thin masks, and large photos."""

import math
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.pictures import photos as decoder
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.inference.tiles.windows import Layout
from rcnn_deploy.network.preprocess import lay_out, to_canvas
from rcnn_deploy.training.batching import decoded
from rcnn_deploy.training.batching.augment import make_example
from rcnn_deploy.training.batching.batches import Batches
from rcnn_deploy.training.objective.roi_targets import mask_targets
from rcnn_deploy.training.settings import TrainSettings, spec_for
from tests.data.samples import sample_of
from tests.networks import IMPORTED, SAMPLED, SMALL, VARYING

PLAIN = TrainSettings(flips=(), scale_jitter=(1, 1), colour_jitter=0)


def noise(folder, height, width, instances=(), name="noise.bmp"):
    pixels = np.random.default_rng(height).integers(0, 256, (height, width, 3), np.uint8)
    save_image(folder / name, pixels)
    return sample_of(folder / name, height, width, instances), pixels


def example_of(spec, sample, settings=PLAIN, **options):
    return make_example(spec, settings, sample, np.random.default_rng(0), np.ones(1), **options)


def predicted_on(spec, pixels):
    """The resized image as the network's own graph makes it."""
    layout = lay_out(spec, tf.constant(pixels[None]))
    canvas = to_canvas(spec, tf.constant(pixels[None]), layout)[0].numpy()
    return (canvas * spec.pixel_std + spec.pixel_mean)[: layout.resized[0], : layout.resized[1]]


@pytest.mark.parametrize("size", [(301, 403), (50, 61)], ids=["shrunk", "enlarged"])
@pytest.mark.parametrize(
    "source", [None, IMPORTED, SAMPLED, VARYING], ids=["new", "matterport", "torch", "detectron2"]
)
def test_every_start_trains_on_the_pixels_that_it_predicts_on(tmp_path, source, size):
    spec = spec_for(PLAIN, source, ["a"], masks=False)
    sample, pixels = noise(tmp_path, *size)
    gap = np.abs(example_of(spec, sample).image - predicted_on(spec, pixels))
    # Rounding differs by a grey level, and Matterport's code darkens an enlarged image's rim.
    assert gap[2:-2, 2:-2].max() < 1.5


def test_an_object_larger_than_a_tile_is_shrunk_as_the_tiler_shrinks_it(tmp_path):
    spec = SMALL.replace(short_side=64, long_side=64, tile=64, masks=False)
    sample, pixels = noise(tmp_path, 400, 400, (Instance(0, (5, 5, 395, 395)),))
    view = open_view(pixels, Rendering())
    fed = Layout((400, 400), (64, 64), (64, 64), coarser=4).cut(view, (0, 0, 400, 400))
    assert np.abs(example_of(spec, sample).image - predicted_on(spec, fed)).max() < 1.5


@given(st.integers(0, 10_000), st.sampled_from([14, 28]), st.integers(1, 3))
def test_a_crack_has_a_target_all_along_its_length(seed, pool, width):
    random, drawn = np.random.default_rng(seed), np.zeros((900, 1200), np.uint8)
    across = np.linspace(20, random.integers(600, 1180), 5)
    bends = np.c_[across, random.permutation(np.linspace(20, random.integers(500, 880), 5))]
    cv2.polylines(drawn, [bends.astype(np.int32)], False, 1, (width + 1) // 2)
    runs, spec = (
        RleMask.from_mask(drawn),
        SMALL.replace(mask_pool=pool, short_side=900, long_side=0),
    )
    sample = sample_of("crack.png", 900, 1200, (Instance(0, runs.box(), False, runs),))
    example = example_of(spec, sample, load=lambda _: np.zeros((900, 1200, 3), np.uint8))
    roi = np.float32(example.boxes + random.uniform(0, 20, 4) * [-1, -1, 1, 1])
    (target,) = mask_targets(example.masks, example.mask_extents, roi, spec.mask_size).numpy()

    points = np.argwhere(drawn)[:, ::-1] + 0.5
    cells = ((points - roi[0, :2]) / (roi[0, 2:] - roi[0, :2]) * spec.mask_size).astype(int)
    crossed = np.zeros_like(target)
    crossed[cells[:, 1], cells[:, 0]] = 1
    assert target[cells[:, 1], cells[:, 0]].mean() > 0.9
    assert not (target > cv2.dilate(crossed, np.ones((3, 3)))).any()


@pytest.mark.parametrize("pool", [14, 28])
@pytest.mark.parametrize("shape", ["diagonal", "corner"])
def test_no_width_of_a_straight_stroke_slips_between_the_samples(pool, shape):
    spec, (rows, columns) = SMALL.replace(mask_pool=pool), np.indices((300, 300))
    shifts = np.float32([[dx, dy, dx, dy] for dx in range(-2, 3) for dy in range(-2, 3)])
    for width in range(1, 16):
        across = abs(rows - columns) * 2 if shape == "diagonal" else abs(np.minimum(rows, columns))
        runs = RleMask.from_mask(across < width)
        sample = sample_of("line.png", 300, 300, (Instance(0, runs.box(), False, runs),))
        example = example_of(spec, sample, load=lambda _: np.zeros((300, 300, 3), np.uint8))
        masks, extents = (np.repeat(x, 25, 0) for x in (example.masks, example.mask_extents))
        rois = example.boxes + shifts + np.float32([-2, -2, 2, 2])
        assert mask_targets(masks, extents, rois, spec.mask_size).numpy().any((1, 2)).all(), width


@pytest.fixture
def large_photos(tmp_path, monkeypatch):
    monkeypatch.setattr(decoded, "LEAST_PIXELS", 10_000)
    monkeypatch.setattr(decoder, "open_image", Mock(wraps=decoder.open_image))
    thing = (Instance(0, (30, 30, 50, 50)),)
    samples = [noise(tmp_path, 200 + n, 300, thing, f"{n}.bmp")[0] for n in range(3)]
    spec = SMALL.replace(short_side=0, long_side=0, masks=False)
    return Batches(Dataset(tuple(samples), ("a",), False), spec, TrainSettings(crop=64))


def decodings_for_the_same_batches(batches, folder):
    before = set(folder.iterdir())
    streamed = [each[0] for each in batches.stream(range(12), [0], folder)]
    decodings = decoder.open_image.call_count
    np.testing.assert_equal(streamed, [batches.batch(step) for step in range(12)])
    assert set(folder.iterdir()) == before
    return decodings


def test_a_large_photo_is_decoded_once_for_all_its_crops(large_photos, tmp_path):
    assert decodings_for_the_same_batches(large_photos, tmp_path) == 3


def test_photos_past_the_room_on_disk_are_decoded_and_counted(
    large_photos, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(decoded, "MOST_BYTES", math.prod((2, 202, 300, 3)))
    assert decodings_for_the_same_batches(large_photos, tmp_path) == 2 + 4
    assert "1 large photos don't fit" in caplog.text


def test_a_full_disk_costs_only_time(large_photos, tmp_path, monkeypatch):
    full = Mock(**{"write.side_effect": OSError(28, "No space left on device")})
    monkeypatch.setattr(decoded.tempfile, "TemporaryFile", lambda dir: full)
    assert decodings_for_the_same_batches(large_photos, tmp_path) == 12
