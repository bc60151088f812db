"""Validating on part of the photos. A detector of white shapes stands in for the network."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from rcnn_deploy import Detections
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.evaluation.average_precision import score
from rcnn_deploy.training import validation
from rcnn_deploy.training.settings import TrainSettings
from rcnn_deploy.training.validation import Validation
from tests.data.samples import sample_of, with_instances
from tests.networks import SMALL

TILED = SMALL.replace(class_names=("a",), short_side=100, long_side=100, tile=100)


def white_shapes(image):
    count, labels = cv2.connectedComponents(np.uint8(image[..., 0] > 127))
    return [RleMask.from_mask(labels == number) for number in range(1, count)]


def detect(image):
    shapes = white_shapes(image)
    boxes = np.float32([each.box() for each in shapes]).reshape(-1, 4)
    rle = [each.coco() for each in shapes]
    return Detections.from_labels(
        boxes, np.zeros(len(boxes), int), ("a",), image.shape[:2], rle=rle
    )


@pytest.fixture(scope="module")
def triangles(tmp_path_factory):
    """Ten photos of 35 each."""
    image = np.zeros((300, 420, 3), np.uint8)
    image[...] = np.tile(np.pad(np.tri(30, dtype=np.uint8) * 255, (10, 20)), (5, 7))[..., None]
    instances = tuple(Instance(0, each.box(), False, each) for each in white_shapes(image))
    folder = tmp_path_factory.mktemp("triangles")
    samples = tuple(sample_of(folder / f"{n}.png", 300, 420, instances) for n in range(10))
    for sample in samples:
        save_image(sample.path, image)
    return Dataset(samples, ("a",), True)


@pytest.mark.parametrize("seed", range(3))
def test_tiles_of_a_photo_have_the_labels_of_what_they_show(triangles, seed):
    seen = []
    tiles = Validation(triangles, TILED, TrainSettings(validation_tiles=2, seed=seed))
    marking = tiles.run(lambda image: seen.append(image.shape) or detect(image))
    assert seen == [(100, 100, 3)] * 20
    assert score(marking).mask_ap == score(marking).box_ap == 1
    for photo in marking.photos:  # Those that are cut are crowds, with the mask of their part.
        assert sorted(rle["counts"] for rle in photo.found.rle) == sorted(
            each.segmentation.counts for each in photo.sample.instances
        )
    assert {each.crowd for p in marking.photos for each in p.sample.instances} == {False, True}


def test_a_validation_stops_in_time_and_later_ones_take_the_same_photos(triangles, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(validation, "time", clock)

    def slowly(image):
        clock.now += 10
        return detect(image)

    def paths(marking):
        return [photo.path for photo in marking.photos]

    whole, settings = TILED.replace(tile=0), TrainSettings(time_limit=2)
    timed = Validation(triangles, whole, settings)
    first = paths(timed.run(slowly, seconds=25))
    assert len(first) == 3 and paths(timed.run(slowly)) == first
    assert paths(Validation(triangles, whole, settings, parts=3).run(slowly)) == first


@pytest.mark.parametrize("seed", range(4))
def test_the_shortest_validation_has_an_object_to_find(triangles, seed):
    empty = tuple(with_instances(sample, ()) for sample in triangles.samples[1:])
    data = replace(triangles, samples=(*empty, triangles.samples[0]))
    timed = Validation(data, TILED.replace(tile=0), TrainSettings(time_limit=1, seed=seed))
    assert score(timed.run(detect, seconds=-5)).objects == 35


@pytest.mark.parametrize(
    ("photos", "objects", "is_enough"), [(2, 35, False), (10, 2, False), (10, 3, True)]
)
def test_a_threshold_needs_enough_photos_and_objects(triangles, photos, objects, is_enough):
    samples = tuple(
        with_instances(sample, sample.instances[: objects * (number < photos)])
        for number, sample in enumerate(triangles.samples)
    )
    held_out = Validation(replace(triangles, samples=samples), SMALL, TrainSettings())
    assert held_out.can_choose_threshold == is_enough
