"""Several folders or files, in any mix of formats, as one dataset."""

import shutil

import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import (
    ReadOptions,
    load_dataset,
    load_every_split,
    load_splits,
    survey_dataset,
    surveyed_splits,
)
from rcnn_deploy.data.shapes import write_shapes
from tests.data import writers
from tests.data.writers import (
    PHOTOS,
    SQUARE,
    TRIANGLE,
    WRITERS,
    Photo,
    coco_document,
    mask_of,
    noted,
    objects,
    put,
    put_image,
    put_mask,
)

BIRDS = [Photo("a", 32, 48, [("bird", SQUARE), ("dog", TRIANGLE)])]


def folders(dataset, root):
    return [str(sample.path.parent.relative_to(root)) for sample in dataset.samples]


@pytest.mark.parametrize("write", WRITERS)
def test_classes_are_joined_by_name(tmp_path, write):
    writers.coco(tmp_path / "old", PHOTOS)
    write(tmp_path / "new", BIRDS)
    paths, options = [tmp_path / "old", tmp_path / "new"], ReadOptions(boxes_only=True)
    joined = load_dataset(paths, options)
    assert joined.class_names == ("cat", "dog", "bird")
    assert objects(joined) == [each for p in paths for each in objects(load_dataset(p, options))]
    assert noted(joined, "unknown to some") == 2


def test_a_folder_keeps_its_own_split_and_the_others_get_a_seeded_one(tmp_path):
    for seed, (name, count) in enumerate({"old/train": 4, "old/val": 2, "new": 20}.items()):
        write_shapes(tmp_path / name, count, seed=seed, size=32)
    paths = [tmp_path / "old", tmp_path / "new"]
    train, val = load_splits(paths, None, ReadOptions(), 0)
    assert folders(train, tmp_path) == ["old/train"] * 4 + ["new"] * 17
    assert folders(val, tmp_path) == ["old/val"] * 2 + ["new"] * 3
    assert surveyed_splits(*survey_dataset(paths, ReadOptions()), 0) == (train, val)
    sizes = {name: len(part) for name, part in load_every_split(paths, ReadOptions())[1].items()}
    assert sizes == {"train": 24, "val": 2}


@pytest.mark.parametrize("seed", range(3))
def test_a_copy_in_another_folder_follows_its_photo(tmp_path, seed):
    write_shapes(tmp_path / "old/train", 8, seed=0, size=32)
    write_shapes(tmp_path / "old/val", 2, seed=1, size=32)
    shutil.copytree(tmp_path / "old/train", tmp_path / "new/a")
    shutil.copytree(tmp_path / "old/val", tmp_path / "new/b")
    train, val = load_splits([tmp_path / "old", tmp_path / "new"], None, ReadOptions(), seed)
    assert folders(train, tmp_path) == ["old/train"] * 8 + ["new/a"] * 8
    assert folders(val, tmp_path) == ["old/val"] * 2


def test_several_validation_folders(tmp_path):
    for seed, name in enumerate("abcd"):
        write_shapes(tmp_path / name, 6, seed=seed, size=32)
    a, b, c, d = (tmp_path / name for name in "abcd")
    train, val = load_splits([a, b], [c, d], ReadOptions(), 0)
    assert (set(folders(train, tmp_path)), set(folders(val, tmp_path))) == ({*"ab"}, {*"cd"})


def test_one_file_in_two_sources_is_read_once_unless_they_disagree(tmp_path):
    writers.coco(tmp_path, PHOTOS)
    first = tmp_path / "annotations/instances.json"
    assert len(load_dataset([tmp_path, first, tmp_path / "images/.."])) == 2
    second = put(tmp_path / "annotations/birds.json", coco_document(BIRDS))
    with pytest.raises(InputError, match=r"labelled twice.*instances\.json and in .*birds\.json"):
        load_dataset([first, second])


def test_boxes_beside_masks(tmp_path):
    writers.coco(tmp_path / "old", PHOTOS)
    writers.coco(tmp_path / "new", BIRDS, masks=False)
    paths = [tmp_path / "old", tmp_path / "new"]
    with pytest.raises(InputError, match=r"masks in \S+old, but only boxes in \S+new.*boxes-only"):
        load_dataset(paths)
    surveyed, _ = survey_dataset(paths, ReadOptions())
    assert surveyed == load_dataset(paths, ReadOptions(boxes_only=True))
    assert noted(surveyed, "only boxes") == 1
    assert load_dataset(paths, ReadOptions(plain_boxes="skip")) == load_dataset(paths[0])
    filled = load_dataset(paths, ReadOptions(plain_boxes="fill"))
    last = filled.samples[-1]
    assert filled.has_masks and mask_of(last.instances[0], last).sum() == 14 * 16


def test_a_folder_of_background_photos_may_join(tmp_path):
    writers.coco(tmp_path / "old", PHOTOS)
    writers.coco(tmp_path / "empty", [Photo("c", 32, 48, [])])
    joined = load_dataset([tmp_path / "empty", tmp_path / "old"])
    assert len(joined) == 3 and joined.has_masks


def test_objects_with_no_name_take_the_only_class_and_never_guess_among_several(tmp_path):
    put_image(tmp_path / "masked/images/a.jpg")
    put_mask(tmp_path / "masked/masks/a.png", np.pad(np.ones((8, 8), np.uint8), ((12,), (20,))))
    put_image(tmp_path / "numbered/a.jpg")
    put(tmp_path / "numbered/a.txt", "0 0.1 0.1 0.9 0.1 0.5 0.9")
    writers.coco(tmp_path / "dogs", PHOTOS[1:])
    writers.coco(tmp_path / "pets", PHOTOS)
    unnamed = [tmp_path / "masked", tmp_path / "numbered"]
    assert load_dataset(unnamed).class_names == ("0",)
    put_image(tmp_path / "other/a.jpg")
    put(tmp_path / "other/a.txt", "1 0.1 0.1 0.9 0.1 0.5 0.9")
    assert load_dataset([tmp_path / "numbered", tmp_path / "other"]).class_names == ("0", "1")
    for path in unnamed:
        with pytest.raises(InputError, match=f"{path.name} doesn't name its classes.*with dog"):
            load_dataset([path, tmp_path / "dogs"])
        with pytest.raises(InputError, match=f"{path.name} doesn't name its classes.*cat, dog"):
            load_dataset([path, tmp_path / "pets"])
    put(tmp_path / "masked/classes.txt", "cat")
    assert objects(load_dataset([tmp_path / "masked", tmp_path / "pets"]))[0][0] == "cat"
