"""Every command finds the same photos, and never takes a dataset's masks for some."""

import logging
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.files import label_pictures
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.photo_search import find_photos
from rcnn_deploy.exporting.photos import list_photos
from rcnn_deploy.inference.runs.inputs import plan_inputs
from rcnn_deploy.inference.sources.frames import read_frames
from rcnn_deploy.inference.sources.paths import expand
from tests.data import writers
from tests.data.writers import PHOTOS, WRITERS, put, put_mask

MASK = np.pad(np.ones((9, 9), np.uint8), ((4, 19), (4, 35)))


def put_photo(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 48, 3), np.uint8)).save(path)
    return path


def found(source):
    """What `predict`, `Predictor.stream`, `export` and `bench` take, which must agree."""
    photos = find_photos(source)
    assert list_photos(source) == photos
    assert [Path(each.label) for each in plan_inputs([str(source)], None, list)] == photos
    assert [Path(frame.source) for frame in read_frames(source, max)] == photos
    return photos


@pytest.mark.parametrize(
    ("photo", "masks"),
    [
        ("images/{}.jpg", ["masks/{}.png"]),
        ("train/images/{}.png", ["train/masks/{}.png", "train/class_masks/{}.png"]),
        ("images/val/{}.tif", ["masks/val/{}.tif"]),
        ("images/{}.jpg", ["masks/{}/0.png", "masks/{}/1.png"]),
        ("{0}/images/{0}.png", ["{}/masks/0.png", "{}/masks/1.png"]),
        ("{}.png", ["{}_mask.png"]),
        ("images/{}_seg.png", ["masks/{}_seg.png"]),
        ("{}.jpg", ["Masks/{}.seg.png"]),
        ("room_labels/{}.png", ["room_labels/{}-gt.png"]),
        ("PNGImages/{}.png", ["PedMasks/{}_mask.png"]),
        ("JPEGImages/{}.jpg", ["SegmentationObject/{}.png", "SegmentationClass/{}.png"]),
        ("JPEGImages/{}.jpg", ["SegmentationClass/{}.png"]),
    ],
)
def test_the_photos_are_those_that_training_takes(tmp_path, photo, masks, caplog):
    for stem in "abc":
        put_photo(tmp_path / photo.format(stem))
        for mask in masks:
            put_mask(tmp_path / mask.format(stem), MASK)
    with caplog.at_level(logging.INFO):
        assert found(tmp_path) == [sample.path for sample in load_dataset(tmp_path).samples]
    assert caplog.text.count(f"Left out {3 * len(masks)} pictures of labels") == 3
    assert expand(f"{tmp_path}/**/*") == found(tmp_path)


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("train_images/{}.jpg", "train_masks/{}.png"),
        ("images/{}.png", "gt/{}.png"),
        ("images/img_{}.png", "masks/mask_{}.png"),
        ("{}.png", "masks/{}_1.png"),
        ("face_masks/{}.png", "face_masks/{}_mask.png"),
    ],
)
def test_masks_in_layouts_that_training_does_not_read(tmp_path, photo, mask):
    photos = [put_photo(tmp_path / name.format(n)) for name in (photo, "z/{}0.png") for n in "ab"]
    for stem in "ab":
        put_mask(tmp_path / mask.format(stem), MASK)
    assert found(tmp_path) == sorted(photos)


@pytest.mark.parametrize("write", WRITERS)
def test_every_format(tmp_path, write):
    write(tmp_path, PHOTOS)
    assert found(tmp_path) == sorted(sample.path for sample in load_dataset(tmp_path).samples)


def test_drawings_compressed_masks_and_masks_whose_photo_is_gone(tmp_path):
    photos = [put_photo(tmp_path / "images/a.jpg")]
    put_photo(tmp_path / "SegmentationClassVisualization/a.jpg")
    many = np.arange(24, dtype=np.uint16).reshape(4, 6).repeat(8, 0).repeat(8, 1)
    for name, values in {"masks/a.jpg": MASK * 255, "labels/a.png": many}.items():
        put_mask(tmp_path / name, values)
        put_mask((tmp_path / name).with_stem("gone"), values)
    assert found(tmp_path) == photos


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
def test_photos_that_are_only_named_like_masks_stay(tmp_path, suffix):
    names = ("ann", "ann_mask", "mask/ann", "no_mask/ann", "labels/ann", "visualizations/other")
    assert sorted(put_photo(tmp_path / f"{name}{suffix}") for name in names) == found(tmp_path)
    assert found(tmp_path / "mask") == [tmp_path / f"mask/ann{suffix}"]


def test_one_photo_among_many_masks_stays(tmp_path):
    photos = [put_photo(tmp_path / f"{number}.png") for number in range(30)]
    for number in range(30):
        put_mask(tmp_path / f"{number}_mask.png", MASK)
    photos.append(put_photo(tmp_path / "17_mask.png"))
    assert found(tmp_path) == sorted(photos)


def test_masks_with_no_photos_are_what_was_asked_for(tmp_path):
    put_mask(tmp_path / "masks/a.png", MASK)
    assert found(tmp_path) == found(tmp_path / "masks") == [tmp_path / "masks/a.png"]


def test_labels_stand_for_their_photos(tmp_path):
    writers.coco(tmp_path, PHOTOS)
    photos = found(tmp_path)
    put_photo(tmp_path / "images/unlabelled.jpg")
    for photo in photos:
        put_mask(tmp_path / f"masks/{photo.stem}.png", MASK)
    for labels in ("annotations", "annotations/instances.json", "masks"):
        assert found(tmp_path / labels) == photos
    for photo in photos:
        photo.unlink()
    with pytest.raises(InputError, match=r"are missing: a\.jpg, b\.jpg"):
        find_photos(tmp_path / "annotations/instances.json")


def test_a_data_yaml_stands_for_the_photos_that_it_lists(tmp_path):
    for split in ("train", "val", "old"):
        put_photo(tmp_path / f"set/images/{split}/a.jpg")
        put(tmp_path / f"set/labels/{split}/a.txt", "0 0.5 0.5 0.2 0.2")
    text = "path: ../set\ntrain: images/train\nval: images/val\nnames: [cat]"
    config = put(tmp_path / "configs/data.yaml", text)
    assert [photo.parent.name for photo in found(config)] == ["train", "val"]


def test_few_pictures_are_opened_and_none_of_a_plain_folder(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(label_pictures, "_is_flat", lambda path: not opened.append(path))
    for folder in ("images", "masks"):
        for number in range(100):
            put(tmp_path / f"{folder}/{number}.png", "")
    assert len(find_photos(tmp_path / "images")) == 100 and not opened
    assert len(find_photos(tmp_path)) == 100 and len(opened) == label_pictures.SAMPLES
