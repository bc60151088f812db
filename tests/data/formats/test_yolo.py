import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset, load_splits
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
