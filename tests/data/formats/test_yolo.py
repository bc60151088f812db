import math
import shutil
from array import array
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.formats.yolo.rows import Row, are_poses
from rcnn_deploy.data.loading import ReadOptions, load_dataset, load_splits, survey_dataset
from tests.data.writers import noted, objects, put, put_image

ROW = "0.5 0.5 0.25 0.5"
BOX = (18, 8, 30, 24)


@pytest.fixture
def load(tmp_path):
    def run(rows, name="data.yaml", names="names: [cat, dog]"):
        put_image(tmp_path / "images/a.jpg")
        put(tmp_path / "labels/a.txt", rows)
        put(tmp_path / name, names)
        return load_dataset(tmp_path)

    return run


@pytest.mark.parametrize(
    ("name", "names", "expected"),
    [
        ("data.yaml", "names: [yes, 1.10, no]", "no"),
        ("set.yml", "names:\n  7: cat\n  2: dog", "dog"),
        ("classes.txt", "a\r\nb\r\nsea lion \r\n\r\n", "sea lion"),
        ("obj.names", "a\nb\nc", "c"),
        ("notes.json", {"categories": [{"id": 2, "name": "dog"}]}, "dog"),
        ("README.txt", "no names here", "2"),
    ],
)
def test_class_names(load, name, names, expected):
    assert objects(load(f"2 {ROW}", name, names)) == [(expected, BOX)]


def test_slightly_negative_coordinates_and_loose_spacing(load):
    dataset = load("\n 1.0\t-0.001 -0.002  0.5 0 0.5 5e-1 \n\n")
    assert objects(dataset) == [("dog", (0, 0, 24, 16))] and not dataset.problems


def test_pose_rows_give_their_boxes(load):
    dataset = load(f"0 {ROW} 0.1 0.1 2 0.2 0.9 2", names="names: [cat]\nkpt_shape: [2, 3]")
    assert objects(dataset) == [("cat", BOX)]


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (f"2 {ROW}", "unknown class 2"),
        (f"0 {ROW} 0.98", "confidence"),
        ("0 24 16 12 16", "Divide pixels"),
        ("0 0,5 0,5 0,25 0,5", "decimal points"),
    ],
)
def test_a_bad_row_is_named(load, row, words):
    with pytest.raises(InputError, match=rf"a\.txt, line 2.*{words}"):
        load(f"0 {ROW}\n{row}")


def test_an_image_without_labels_is_background(load, tmp_path):
    put_image(tmp_path / "images/b.jpg")
    dataset = load(f"0 {ROW}")
    assert len(dataset) == 2 and noted(dataset, "background") == 1


@pytest.mark.parametrize(
    ("config", "held_out"),
    [
        ("path: D:\\sets\\pets\ntrain: images/one\nval: images/two", "two"),
        ("train: /content/pets/images/two\nval: [../images/one]", "one"),
        ("train: images\nval: list.txt", "two"),
    ],
)
def test_the_split_in_data_yaml(tmp_path, config, held_out):
    for part in ("one", "two"):
        for stem in "abc":
            put_image(tmp_path / f"images/{part}/{stem}.jpg")
            put(tmp_path / f"labels/{part}/{stem}.txt", f"0 {ROW}")
    put(tmp_path / "list.txt", "".join(f"./images/two/{stem}.jpg\n" for stem in "abc"))
    for path in (put(tmp_path / "data.yaml", f"{config}\nnames: [cat]"), tmp_path):
        train, val = load_splits(path, None, ReadOptions(), seed=0)
        assert len(train) == 3 and [s.path.parent.name for s in val.samples] == [held_out] * 3


@pytest.mark.parametrize(
    ("images", "labels", "given"),
    [
        ("train/images", "train/labels", "train"),
        ("train/images", "train/labels", "train/labels"),
        ("images/train", "labels/train", "labels/train"),
        ("obj_train_data", "obj_train_data", "."),
    ],
)
def test_layouts(tmp_path, images, labels, given):
    put_image(tmp_path / images / "a.jpg")
    put(tmp_path / labels / "a.txt", f"0 {ROW}")
    put(tmp_path / "data.yaml", "names: [cat]")
    assert objects(load_dataset(tmp_path / given)) == [("cat", BOX)]


def test_class_lists_that_disagree(load, tmp_path):
    put(tmp_path / "old.yaml", "names: [dog, cat]")
    with pytest.raises(InputError, match="name the classes differently"):
        load(f"0 {ROW}")
    assert objects(load_dataset(tmp_path / "old.yaml")) == [("dog", BOX)]


def rows_of(*numbers):
    return "".join(f"{number} {ROW}\n" for number in numbers)


def names_of(dataset):
    return [name for name, _ in objects(dataset)]


def notes(**numbers):
    return {"categories": [{"id": number, "name": name} for name, number in numbers.items()]}


@pytest.mark.parametrize(
    ("text", "used", "expected"),
    [
        ("# pets\ncat\ndog", [1], ["dog"]),
        ("#\n# pets\n#\ncat\n#birds\nowl\n", [0, 1], ["cat", "owl"]),
        ("\ncat\n\ndog\n", [0, 1], ["cat", "dog"]),
        ("cat\n\ndog\n", [0, 2], ["cat", "dog"]),
        ("cat\n# retired\ndog\n", [0, 2], ["cat", "dog"]),
        ("#6 screw\n#8 screw\nnut", [1], ["#8 screw"]),
    ],
)
def test_blank_and_comment_lines_in_a_class_list(load, text, used, expected):
    assert names_of(load(rows_of(*used), "classes.txt", text)) == expected


def test_a_blank_line_that_may_have_a_number_stops(load):
    with pytest.raises(InputError, match="class 2 is 'owl' or 'dog'"):
        load(rows_of(0, 2), "classes.txt", "cat\n\ndog\nowl")


def test_label_studios_numbers_are_in_its_notes(load, tmp_path):
    put(tmp_path / "notes.json", notes(cat=2, dog=0, owl=1))
    assert names_of(load(rows_of(0, 2), "classes.txt", "cat\ndog\nowl")) == ["dog", "cat"]
    with pytest.raises(InputError, match="out of date"):
        load(rows_of(0), "classes.txt", "Katze\nHund\nEule")
    put(tmp_path / "notes.json", notes(cat=0, dog=1))
    assert names_of(load(rows_of(0, 1), "classes.txt", "cat\npuppy")) == ["cat", "puppy"]


def test_a_data_yaml_may_rename_the_listed_classes_but_not_reorder_them(load, tmp_path):
    put(tmp_path / "labels/classes.txt", "Katze\nHund")
    assert names_of(load(rows_of(0))) == ["cat"]
    put(tmp_path / "labels/classes.txt", "dog\ncat")
    with pytest.raises(InputError, match="number the classes differently"):
        load(rows_of(0))
    assert names_of(load_dataset(tmp_path / "data.yaml")) == ["cat"]


def put_parts(root, *folders):
    """An image and its labels in each folder, in which * is `images` or `labels`."""
    for folder, stem in zip(folders, "abcdef", strict=False):
        put_image(root / folder.replace("*", "images") / f"{stem}.jpg")
        put(root / folder.replace("*", "labels") / f"{stem}.txt", rows_of(0))


def splits_of(path):
    dataset, splits = survey_dataset(path, ReadOptions())
    return {sample.path.stem: split for sample, split in zip(dataset.samples, splits, strict=True)}


@pytest.mark.parametrize("layout", ["room_labels/*", "room_labels", "*"])
@pytest.mark.parametrize("other", ["hall/data.yaml", "hall_labels/data.yaml", "data.yaml"])
def test_a_neighbours_names_are_not_taken(tmp_path, layout, other):
    put_parts(tmp_path, layout)
    given = tmp_path / layout.replace("/*", "").replace("*", "labels")
    put(tmp_path / other, "names: [car]")
    put(given / "classes.txt", "sofa")
    assert names_of(load_dataset(given)) == ["sofa"]
    (given / "classes.txt").unlink()
    is_its_own = (layout, other) == ("*", "data.yaml")
    assert names_of(load_dataset(given)) == ["car" if is_its_own else "0"]


def test_two_datasets_in_one_folder_do_not_share_names(tmp_path):
    put_parts(tmp_path, "room/*", "hall/*")
    put(tmp_path / "room/classes.txt", "sofa")
    put(tmp_path / "hall/data.yaml", "train: images\nnames: [car]")
    with pytest.raises(InputError, match="differently"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("given", [".", "data.yaml"])
@pytest.mark.parametrize("train", ["train/images", "lists/train.txt"])
def test_what_data_yaml_does_not_list_is_left_out(tmp_path, given, train):
    put_parts(tmp_path, "train/*", "val/*", "holdout/*", "test/*")
    put(tmp_path / "runs/predict/labels/a.txt", f"7 {ROW} 0.9")
    put(tmp_path / "lists/train.txt", "train/images/a.jpg")
    put(tmp_path / "data.yaml", f"train: {train}\nval: val/images\ntest:\nnames: [cat]")
    assert splits_of(tmp_path / given) == {"a": "train", "b": "val"}
    dataset = load_dataset(tmp_path / given)
    assert noted(dataset, "doesn't list") == 3 and len(dataset.problems) == 1
    assert splits_of(tmp_path / "test") == {"d": None}


def test_a_listed_folders_missing_image_still_stops(tmp_path):
    put_parts(tmp_path, "train/*", "train/*")
    (tmp_path / "train/images/b.jpg").unlink()
    with pytest.raises(InputError, match="missing: b"):
        load_dataset(put(tmp_path / "data.yaml", "train: train/images\nnames: [cat]"))


@pytest.mark.parametrize(
    ("layout", "file", "text"),
    [
        ("pets/*/{}", "data.yaml", "path: /content/pets\ntrain: images/one\nval: images/two"),
        ("pets/*/{}", "data.yaml", "path: ../datasets/pets\ntrain: images/one\nval: images/two"),
        ("{}/*", "config/data.yaml", "train: ../one/images\nval: ../two/images"),
        ("*/{}", "config/data.yaml", "path: ..\ntrain: images/one\nvalid: images/two"),
        ("*/{}", "config/data.yaml", "train: ROOT/images/one\nval: ROOT/images/two"),
        ("*/{}", "data.yaml", "train: images/one\nvalidation: images/two"),
    ],
)
def test_ways_to_state_a_split(tmp_path, layout, file, text):
    put_parts(tmp_path, layout.format("one"), layout.format("two"))
    config = put(tmp_path / file, text.replace("ROOT", str(tmp_path)) + "\nnames: [cat]")
    assert splits_of(config) == splits_of(tmp_path) == {"a": "train", "b": "val"}


def test_roboflows_paths_do_not_lead_to_a_neighbour(tmp_path):
    put_parts(tmp_path, "pets/train/*", "train/*", "valid/*")
    text = "train: ../train/images\nval: ../valid/images\nnames: [cat]"
    assert splits_of(put(tmp_path / "pets/data.yaml", text)) == {"a": "train"}


def test_a_copy_of_a_dataset_keeps_its_split(tmp_path):
    put_parts(tmp_path / "old", "*/one", "*/two")
    text = f"path: {tmp_path / 'old'}\ntrain: images/one\nval: images/two\nnames: [cat]"
    put(tmp_path / "old/data.yaml", text)
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    assert splits_of(tmp_path / "new") == {"a": "train", "b": "val"}


def test_a_split_that_is_not_where_stated_goes_by_its_folder(tmp_path):
    put_parts(tmp_path, "train/*", "val/*")
    put(tmp_path / "data.yaml", "train: train/images\nval: valid/images\nnames: [cat]")
    assert splits_of(tmp_path) == {"a": "train", "b": "val"}


def test_files_that_list_different_images_stop(tmp_path):
    put_parts(tmp_path, "one/*", "two/*")
    put(tmp_path / "fold1.yaml", "train: one\nval: two\nnames: [cat]")
    put(tmp_path / "fold2.yaml", "train: two\nval: one\nnames: [cat]")
    with pytest.raises(InputError, match="list different images"):
        load_dataset(tmp_path)


def test_a_count_without_names(tmp_path):
    put_parts(tmp_path, "*")
    put(tmp_path / "model.yaml", "nc: 80\ndepth_multiple: 0.33")
    config = put(tmp_path / "data.yaml", "train: images\nnc: 2")
    assert load_dataset(config).class_names == load_dataset(tmp_path).class_names == ("0", "1")
    put(tmp_path / "classes.txt", "cat\ndog")
    assert load_dataset(config).class_names == ("cat", "dog")


@pytest.mark.parametrize(
    "points", ["0.4 0.4 2 0 0 0", "0.4 0.4 1 0.6 0.6 1", "0.4 0.3 2.000000", "0.4 0.3 0.6 0.7 0 0"]
)
def test_keypoints_are_known_without_kpt_shape(load, points):
    assert objects(load(f"0 {ROW} {points}\n" * 5)) == [("cat", BOX)] * 5


def test_one_row_that_could_be_a_pose_stops_until_data_yaml_says(load):
    row = f"0 {ROW} 0.4 0.3 0.6 0.7"
    with pytest.raises(InputError, match=r"kpt_shape: \[2, 2\]"):
        load(row)
    assert load(row, names="names: [cat]\ntask: segment").has_masks


@settings(max_examples=200, derandomize=True)
@given(
    corners=st.integers(3, 12),
    centre=st.tuples(st.floats(0.3, 0.7), st.floats(0.3, 0.7)),
    radii=st.tuples(st.floats(0.01, 0.15), st.floats(0.01, 0.15)),
    start=st.floats(0, math.tau),
)
def test_convex_outlines_are_not_poses(corners, centre, radii, start):
    values = array("d")
    for angle in (start + math.tau * corner / corners for corner in range(corners)):
        values.append(centre[0] + radii[0] * math.cos(angle))
        values.append(centre[1] + radii[1] * math.sin(angle))
    assert not are_poses([Row(Path(), 1, 0, values)] * 5)


def test_an_outline_along_the_images_edge_is_no_pose(load):
    assert load("0 0 0 1 0 1 1 0 1 0 0").has_masks
