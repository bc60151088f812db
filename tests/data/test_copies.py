"""Copies of a photo are told by their pixels, and never lie on both sides of a split."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rcnn_deploy.data.dataset import Dataset, Instance, Sample
from rcnn_deploy.data.digests import photo_digest
from rcnn_deploy.data.loading import ReadOptions, load_splits
from rcnn_deploy.data.shapes import write_shapes
from tests.data.writers import noted


def names(dataset):
    return [sample.path.name for sample in dataset.samples]


def test_a_digest_follows_the_pixels_and_not_the_file(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (8, 12, 3), np.uint8)

    def digest(name, array=pixels, **options):
        Image.fromarray(array).save(tmp_path / name, **options)
        return photo_digest(tmp_path / name)

    # Released files hold digests, so the rule must never change.
    assert digest("black.png", np.zeros((2, 3, 3), np.uint8)) == "8127219d933535f9"
    assert digest("a.png") == digest("b.png", compress_level=0) == digest("c.bmp")
    assert digest("a.jpg") == digest("b.jpg", comment="edited") != digest("a.png")
    assert digest("a.png") != digest("d.png", pixels.reshape(12, 8, 3))
    assert digest("a.png") != digest("e.png", pixels ^ 1)


@given(st.lists(st.tuples(st.integers(0, 15), st.integers(0, 15)), max_size=20), st.integers(0, 9))
def test_neither_a_name_nor_a_digest_is_on_both_sides(photos, seed):
    objects = (Instance(0, (0, 0, 1, 1)),)
    samples = tuple(
        Sample(Path(f"{name}.rf.{index}.jpg"), 9, 9, objects, str(digest))
        for index, (name, digest) in enumerate([*photos, (20, 20), (21, 21)])
    )
    rest, held_out = (
        {key for s in part.samples for key in (s.path.name.partition("rf")[0], s.digest)}
        for part in Dataset(samples, ("cat",), False).split(0.4, seed)
    )
    assert rest and held_out and not rest & held_out


def test_data_without_copies_is_split_as_the_first_release_split_it(tmp_path):
    write_shapes(tmp_path, 20, seed=0, size=32)
    assert names(load_splits(tmp_path, None, ReadOptions(), 0)[1]) == [
        "shapes_00011.png",
        "shapes_00017.png",
        "shapes_00019.png",
    ]


def test_a_seeded_split_keeps_renamed_copies_together(tmp_path):
    for batch in ("monday", "tuesday"):
        write_shapes(tmp_path / batch, 10, seed=0, size=32)
    labels = tmp_path / "tuesday/annotations.json"
    labels.write_text(labels.read_text().replace("shapes_", "copy_"))
    for image in labels.parent.glob("*.png"):
        image.rename(image.with_name(image.name.replace("shapes_", "copy_")))
    train, val = load_splits(tmp_path, None, ReadOptions(), 0)
    assert (len(train), len(val)) == (16, 4)
    assert not {s.path.read_bytes() for s in train.samples} & {
        s.path.read_bytes() for s in val.samples
    }


@pytest.mark.parametrize(("data", "val"), [(".", None), ("train", "val")])
def test_a_copy_of_a_validation_photo_is_not_trained_on(tmp_path, data, val):
    write_shapes(tmp_path / "train", 3, seed=0, size=32)
    write_shapes(tmp_path / "val", 1, seed=1, size=32)
    shutil.copy(tmp_path / "val/shapes_00001.png", tmp_path / "train/shapes_00002.png")
    train, _ = load_splits(tmp_path / data, val and tmp_path / val, ReadOptions(), 0)
    assert names(train) == ["shapes_00001.png", "shapes_00003.png"]
    assert noted(train, "left out of training") == 1
