"""Training reads the model's channels, and no more of a large picture than it needs."""

from dataclasses import replace

import numpy as np
import pytest

from rcnn_deploy import load_image
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.pictures import limits
from rcnn_deploy.core.pictures.tiff.pages import Page
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.training.batching import decoded
from rcnn_deploy.training.batching.batches import Batches
from rcnn_deploy.training.inputs import check_channels
from rcnn_deploy.training.settings import (
    TrainSettings,
    requested_settings,
    resolve_settings,
    spec_for,
)
from rcnn_deploy.training.validation import Validation
from tests.core.pictures.files import by_gdal, random_samples
from tests.networks import SMALL

SPEC = SMALL.replace(short_side=0, long_side=0, masks=False, brightness="percentiles")


def dataset(*paths, size=(320, 400)):
    objects = Detections.ground_truth([(230, 130, 250, 150)], [0], ("a",), size)
    return Dataset(tuple(Sample(path, objects) for path in paths), ("a",), False)


def east(whole):
    return replace(whole, samples=(whole.samples[0].cut(200, 100, 400, 320),))


@pytest.fixture
def bands(tmp_path):
    """Five bands, dimmer in the east, and the third of them as an ordinary photo."""
    samples = random_samples((320, 400, 5))
    samples[:, 200:] //= 4
    path = by_gdal(tmp_path / "map.tif", samples, tiled=True, blockxsize=32, blockysize=32)
    save_image(tmp_path / "seen.png", load_image(path, 3))
    return dataset(path), dataset(tmp_path / "seen.png")


def test_a_new_run_records_its_channels_and_the_new_rule():
    requested = requested_settings(None, {"channels": (3, "GFP", 1), "image_size": 64})
    spec = spec_for(resolve_settings(requested), None, ["cell"], True)
    assert (spec.channels, spec.brightness, spec.long_side) == ((3, "GFP", 1), "percentiles", 64)
    older = spec.replace(brightness="top_bits")
    tuned = spec_for(resolve_settings({}, True), older, ["cell"], True)
    assert (tuned.channels, tuned.brightness) == (spec.channels, "percentiles")


@pytest.mark.parametrize("storage", ["decoded each time", "kept on disk", "read by window"])
def test_crops_of_a_part_have_the_whole_pictures_scaling(bands, tmp_path, monkeypatch, storage):
    tiff, photo = map(east, bands)
    if storage == "kept on disk":
        monkeypatch.setattr(decoded, "LEAST_PIXELS", 1)
    if storage == "read by window":
        for module in (limits, decoded):
            monkeypatch.setattr(module, "LARGE_PIXELS", 1)
    pixels, read = [], Page.read
    monkeypatch.setattr(
        Page, "read", lambda *a: pixels.append((got := read(*a))[..., 0].size) or got
    )
    settings = TrainSettings(crop=64)
    ours = Batches(tiff, SPEC.replace(channels=[3]), settings).stream(range(6), [0], tmp_path)
    expected = [Batches(photo, SPEC, settings).batch(step) for step in range(6)]
    np.testing.assert_equal([each[0] for each in ours], expected)
    if storage != "decoded each time":
        assert sum(pixels) < 1.5 * 320 * 400


def test_validation_sees_the_same(bands):
    seen = []

    def detect(pixels):
        seen.append(pixels)
        return Detections.ground_truth([], [], ("a",), pixels.shape[:2])

    for data, channels in zip(bands, ([3], []), strict=True):
        spec = SPEC.replace(channels=channels)
        Validation(east(data), spec, TrainSettings()).run(detect)
    assert seen[0].shape == (220, 200, 3)
    np.testing.assert_array_equal(*seen)


def test_channels_are_checked_before_the_first_step(bands, tmp_path):
    tiff, photo = bands
    save_image(tmp_path / "grey.png", np.zeros((320, 400), np.uint8))
    grey, fifth = dataset(tmp_path / "grey.png"), SPEC.replace(channels=[5])
    check_channels(fifth, [grey, tiff], is_chosen=True)
    check_channels(fifth, [grey], is_chosen=False)
    for spec, data, cause in [
        (SPEC, [photo, tiff], "map.tif has 5 channels"),
        (fifth, [tiff, photo], "seen.png has 3 channels"),
        (fifth, [grey], "grey.png has 1 channel:"),
    ]:
        with pytest.raises(InputError, match=cause):
            check_channels(spec, data, is_chosen=True)
