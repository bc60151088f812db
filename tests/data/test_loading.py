import json
import os
from typing import get_args

import pytest
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.files import discovery
from rcnn_deploy.data.formats.table import FORMATS
from rcnn_deploy.data.loading import ReadOptions, load_dataset, load_splits
from rcnn_deploy.data.options import FormatName
from tests.data import writers
from tests.data.writers import (
    PHOTOS,
    SQUARE,
    TRIANGLE,
    WRITERS,
    Photo,
    coco_document,
    noted,
    objects,
    put,
    put_image,
)


def photos(stems, name="cat"):
    return [Photo(stem, 32, 48, [(name, TRIANGLE)]) for stem in stems]


def stems(dataset):
    return "".join(sorted(sample.path.stem for sample in dataset.samples))


def splits(path, val=None, **options):
    return load_splits(path, val, ReadOptions(**options), seed=0)


@pytest.mark.parametrize("write", WRITERS)
def test_split_folders_are_used_even_where_names_repeat(tmp_path, write):
    for split, names in (("train", "abc"), ("valid", "ad"), ("test", "e")):
        write(tmp_path / split, photos(names))
    train, val = splits(tmp_path)
    assert (stems(train), stems(val)) == ("abc", "ad")
    assert all("valid" in sample.path.parts for sample in val.samples)
    assert noted(train, "test split were not used") == 1
    assert stems(load_dataset(tmp_path, prefer="val")) == "ad"
    assert stems(load_dataset(tmp_path, prefer="train")) == "abc"
    assert stems(load_dataset(tmp_path)) == "aabcde"


@pytest.mark.parametrize("write", WRITERS)
def test_a_missing_image_is_not_replaced_by_a_namesake(tmp_path, write):
    for split in ("train", "val"):
        write(tmp_path / split, photos("ab"))
    next((tmp_path / "val").rglob("a.jpg")).unlink()
    with pytest.raises(InputError, match=r"1 of the 4 .* missing: a.* --skip-missing"):
        load_dataset(tmp_path)
    dataset = load_dataset(tmp_path, ReadOptions(skip_missing=True))
    assert stems(dataset) == "abb" and noted(dataset, "missing") == 1


@pytest.mark.parametrize("write", WRITERS)
def test_nor_by_one_from_another_batch(tmp_path, write):
    for batch in ("monday", "tuesday"):
        write(tmp_path / batch, photos("ab"))
    next((tmp_path / "monday").rglob("a.jpg")).unlink()
    with pytest.raises(InputError, match="1 of the 4"):
        load_dataset(tmp_path)


def test_cocos_own_layout_reads_only_the_files_it_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "LARGE_FILE_BYTES", 0)
    put_image(tmp_path / "val2017/a.jpg")
    put(tmp_path / "annotations/instances_val2017.json", coco_document(photos("a")))
    for name in ("instances_train2017", "captions_val2017", "person_keypoints_val2017"):
        put(tmp_path / f"annotations/{name}.json", "not parsed")
    assert stems(load_dataset(tmp_path, prefer="val")) == "a"


def test_data_without_a_split_gets_a_seeded_one(tmp_path):
    writers.coco(tmp_path / "train", photos("abcdefghijklmnopqrst"))
    train, val = splits(tmp_path)
    assert (len(train), len(val)) == (17, 3)
    assert stems(val) != stems(load_splits(tmp_path, None, ReadOptions(), seed=1)[1])


def test_an_image_in_both_splits_is_not_trained_on(tmp_path):
    writers.coco(tmp_path, photos("abc"))
    Image.new("RGB", (48, 32), "red").save(tmp_path / "images/c.jpg")
    put(tmp_path / "annotations/val.json", coco_document(photos("c")))
    assert [stems(part) for part in splits(tmp_path)] == ["ab", "c"]
    train, _ = splits(tmp_path / "annotations/instances.json", tmp_path / "annotations/val.json")
    assert stems(train) == "ab" and noted(train, "left out of training")
    assert noted(splits(*[tmp_path / "annotations/val.json"] * 2)[0], "flatter")


def test_validation_classes_follow_the_training_ones(tmp_path):
    writers.coco(tmp_path / "t", PHOTOS)
    writers.via1(tmp_path / "v", photos("c", "dog"))
    train, val = splits(tmp_path / "t", tmp_path / "v")
    assert val.class_names == train.class_names and objects(val)[0][0] == "dog"
    writers.via1(tmp_path / "v", photos("c", "bird"))
    with pytest.raises(InputError, match=r"c\.jpg .* unknown class 'bird'"):
        splits(tmp_path / "t", tmp_path / "v")


def test_masks_are_not_validated_on_boxes(tmp_path):
    writers.coco(tmp_path / "t", PHOTOS)
    writers.coco(tmp_path / "v", PHOTOS, masks=False)
    with pytest.raises(InputError, match="--boxes-only"):
        splits(tmp_path / "t", tmp_path / "v")
    assert not any(part.has_masks for part in splits(tmp_path / "v", tmp_path / "t"))


def test_a_class_with_no_training_objects_is_noted(tmp_path):
    writers.coco(tmp_path / "train", photos("a"))
    writers.coco(tmp_path / "val", photos("b", "dog"))
    assert noted(splits(tmp_path)[0], "none to train on") == 1


def test_two_formats_in_one_folder(tmp_path):
    writers.labelme(tmp_path, photos("a", "dog"))
    put(tmp_path / "coco.json", coco_document(photos("a")))
    with pytest.raises(InputError, match="--data-format"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, ReadOptions(data_format="labelme")).class_names == ("dog",)
    assert load_dataset(tmp_path / "coco.json").class_names == ("cat",)


def test_two_versions_of_the_labels(tmp_path):
    writers.coco(tmp_path, photos("a"))
    put(tmp_path / "annotations/new.json", coco_document([Photo("a", 32, 48, [("cat", SQUARE)])]))
    with pytest.raises(InputError, match=r"labelled twice.*instances\.json and in .*new\.json"):
        load_dataset(tmp_path)


def test_two_images_that_a_name_could_mean(tmp_path):
    put(tmp_path / "labels.json", coco_document(photos("a")))
    put_image(tmp_path / "big/a.jpg")
    put_image(tmp_path / "small/a.jpg")
    with pytest.raises(InputError, match="could be"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        "C:\\Users\\me\\set\\é b.jpg",
        "/data/upload/3/É B.JPG",
        "https://example.com/set/%C3%A9%20b.jpg",
        "..\\e\u0301 b.jpg",
    ],
)
def test_paths_from_another_machine(tmp_path, name):
    document = coco_document(photos("a"))
    document["images"][0]["file_name"] = name
    put(tmp_path / "result.json", document)
    image = put_image(tmp_path / "set/images/é b.jpg")
    assert load_dataset(tmp_path).samples[0].path == image


def test_what_is_passed_over_is_named(tmp_path):
    writers.labelme(tmp_path, PHOTOS)
    put_image(tmp_path / "new/forgotten.jpg")
    put(tmp_path / "other.json", "[]")
    files = {name for problem in load_dataset(tmp_path).problems for name in problem.files}
    assert files == {str(tmp_path / "new/forgotten.jpg"), str(tmp_path / "other.json")}


def test_a_damaged_image_stops_unless_skipped(tmp_path):
    writers.coco(tmp_path, PHOTOS)
    put(tmp_path / "images/a.jpg", "not a picture")
    with pytest.raises(InputError, match=r"a\.jpg is damaged.*--skip-missing"):
        load_dataset(tmp_path)
    assert noted(load_dataset(tmp_path, ReadOptions(skip_missing=True)), "can't be read") == 1


def test_inputs_that_are_no_dataset(tmp_path):
    for path, words in (
        (tmp_path / "absent", "does not exist"),
        (put_image(tmp_path / "photos/a.jpg").parent, "Found no labelled images"),
        (put(tmp_path / "set.zip", "PK"), "Unpack it"),
        (put(tmp_path / "cut.json", json.dumps(coco_document(PHOTOS))[:-9]), "not valid JSON"),
    ):
        with pytest.raises(InputError, match=words):
            load_dataset(path)


def test_a_pipe_is_refused_and_a_link_loop_ends(tmp_path):
    writers.coco(tmp_path, PHOTOS)
    (tmp_path / "images/again").symlink_to(tmp_path)
    assert stems(load_dataset(tmp_path)) == "ab"
    os.mkfifo(tmp_path / "pipe.json")
    with pytest.raises(InputError, match="not a file"):
        load_dataset(tmp_path)


def test_every_format_that_can_be_asked_for_is_a_row():
    assert set(FORMATS) == set(get_args(FormatName))


def test_a_broken_file_matters_only_where_its_format_is_wanted(tmp_path):
    put_image(tmp_path / "a.jpg")
    box = '<box label="cat" xtl="1" ytl="1" xbr="9" ybr="9"/>'
    (tmp_path / "a.xml").write_text(f'<annotations><image name="a.jpg">{box}</image></annotations>')
    (tmp_path / "b.xml").write_text("<annotation>")
    assert load_dataset(tmp_path, ReadOptions(data_format="cvat")).class_names == ("cat",)
    with pytest.raises(InputError, match=r"b\.xml is not valid XML"):
        load_dataset(tmp_path)
