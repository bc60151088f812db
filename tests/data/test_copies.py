"""Copies of a photo are told by their pixels, and never lie on both sides of a split."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from rcnn_deploy.data import copies
from rcnn_deploy.data.dataset import Dataset, Instance
from rcnn_deploy.data.loading import ReadOptions, load_dataset, load_splits, split_photos
from rcnn_deploy.data.shapes import write_shapes
from tests.data.samples import photo_digest, sample_of
from tests.data.writers import noted, put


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
        sample_of(Path(f"{name}.rf.{index}.jpg"), 9, 9, objects, str(digest))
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


def scene(seed):
    colours = np.random.default_rng(seed).integers(0, 255, (9, 12, 3), np.uint8)
    return Image.fromarray(colours).resize((160, 120), Image.Resampling.BICUBIC)


def put_labelled(path, image, **options):
    put(path.with_suffix(".txt"), "0 0.5 0.5 0.2 0.2")
    image.save(path, **options)


def likeness_count(folder, images):
    for number, image in enumerate(images):
        put_labelled(folder / f"{number}.png", image)
    return len({sample.likeness for sample in load_dataset(folder).with_likeness().samples})


@pytest.fixture
def thrice(tmp_path):
    """Each of 14 photos, a smaller and stretched copy, and a coarse JPEG."""
    for number in range(14):
        put_labelled(tmp_path / f"a/{number}.png", scene(number))
        put_labelled(tmp_path / f"b/{number}.webp", scene(number).resize((96, 96)), quality=90)
        put_labelled(tmp_path / f"c/{number}.jpg", scene(number), quality=50)
    return tmp_path


@pytest.mark.parametrize("seed", range(3))
def test_resized_and_recompressed_copies_lie_on_one_side(thrice, seed):
    for data in (thrice, [thrice / name for name in "abc"]):
        train, val = load_splits(data, None, ReadOptions(), seed)
        assert (len(train), len(val)) == (36, 6)
        assert not {s.path.stem for s in train.samples} & {s.path.stem for s in val.samples}
    assert [sample.digest for sample in val.samples] == [photo_digest(s.path) for s in val.samples]


def test_a_resized_copy_of_a_validation_photo_is_not_trained_on(thrice):
    put_labelled(thrice / "a/other.png", scene(99))
    train, _ = load_splits(thrice / "a", thrice / "b", ReadOptions(), 0)
    assert names(train) == ["other.png"] and noted(train, "left out of training") == 14
    given = load_dataset(thrice / "a"), load_dataset(thrice / "c")
    assert names(split_photos(*given, 0)[0]) == ["other.png"]
    assert split_photos(*given, 0, by_likeness=False) == given


def test_an_older_run_gets_the_split_that_it_had(thrice):
    _, val = load_splits(thrice, None, ReadOptions(), 0, by_likeness=False)
    assert names(val) == ["0.png", "7.png", "2.webp", "13.jpg", "4.jpg", "5.jpg"]


@pytest.mark.parametrize(("background", "spot"), [(3, 12), (None, 255)])
def test_dark_micrographs_and_a_fixed_cameras_photos_are_not_copies(tmp_path, background, spot):
    images = []
    for number in range(20):
        grey = np.array(scene(0).convert("L")) // 2
        pixels = grey if background is None else np.full_like(grey, background)
        pixels[50:56, 7 * number : 7 * number + 6] = spot
        images.append(Image.fromarray(pixels))
    assert likeness_count(tmp_path, images) == 20


def test_parts_that_differ_by_a_faint_flaw_are_not_copies(tmp_path):
    images = []
    for number in range(10):
        pixels = np.full((120, 160), 230, np.uint8)
        pixels[:30] = 0
        pixels[70:78, 12 * number : 12 * number + 8] -= 25
        images.append(Image.fromarray(pixels))
    assert likeness_count(tmp_path, images) == 10


def test_closer_looks_grow_no_faster_than_the_photos(tmp_path, monkeypatch):
    looks = []
    monkeypatch.setattr(copies, "are_copies", lambda *pair: bool(looks.append(pair)))
    images = [scene(0) for _ in range(60)]
    for number, image in enumerate(images):
        image.putpixel((number, 0), (0, 0, 0))
    assert likeness_count(tmp_path, images) == 60
    assert 30 <= len(looks) <= copies.MOST_MISTAKES * 60


def test_copies_are_suggested_among_many_photos():
    rng = np.random.default_rng(0)
    originals = rng.integers(0, 4000, (3000, 256), np.int16)
    both = np.concatenate([originals, originals + rng.integers(-40, 40, originals.shape, np.int16)])
    pairs = copies._alike_pairs(both, np.full(len(both), 1000)).tolist()
    assert sorted(pairs) == [[n, n + 3000] for n in range(3000)]


@pytest.mark.parametrize("seed", range(10))
def test_a_group_of_most_of_the_photos_is_trained_on(seed):
    sample = sample_of(Path("a.jpg"), 9, 9, (Instance(0, (0, 0, 1, 1)),))
    samples = tuple(
        replace(sample, path=Path(f"{n}.jpg"), digest=str(n), likeness=str(min(n, 2)))
        for n in range(20)
    )
    assert len(Dataset(samples, ("cat",), False).split(0.15, seed)[0]) == 19


def test_real_photos_have_only_their_true_copies(shared):
    def surplus(name):
        dataset = load_dataset(shared / "data" / name).with_likeness()
        return len(dataset.digests) - len({sample.likeness for sample in dataset.samples})

    # Two of the food photos were uploaded twice.
    assert [surplus(name) for name in ("nuclei", "pedestrians", "food")] == [0, 0, 2]
