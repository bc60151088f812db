import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset, load_splits
from tests.data import writers
from tests.data.writers import PHOTOS, noted, objects, put, put_image, put_mask


def box(x1, y1, x2, y2):
    corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
    return f"<bndbox>{corners}</bndbox>"


@pytest.fixture
def load(tmp_path):
    def run(*bodies):
        put_image(tmp_path / "JPEGImages/a.jpg")
        head = "<filename>old.jpg</filename><size><width>0</width><height>0</height></size>"
        items = "".join(f"<object>{body}</object>" for body in bodies)
        put(tmp_path / "Annotations/a.xml", f"<annotation>{head}{items}</annotation>")
        return load_dataset(tmp_path)

    return run


def test_parts_fractions_difficult_and_a_stale_filename(load):
    dataset = load(
        f"<part><name>head</name>{box(3, 3, 5, 5)}</part><name>person</name>{box(1, 1, 48, 32)}",
        f"<name>cat</name><difficult>1</difficult>{box(2.5, 3, 9.25, 3)}",
    )
    assert objects(dataset) == [("person", (0, 0, 48, 32)), ("cat", (1.5, 2, 9.25, 3))]
    assert [instance.crowd for instance in dataset.samples[0].instances] == [False, True]


def test_a_polygon_in_the_xml(load):
    points = "<x1>3</x1><y1>3</y1><x2>21</x2><y2>3</y2><x3>3</x3><y3>13</y3>"
    dataset = load(f"<name>cat</name>{box(3, 3, 21, 13)}<polygon>{points}</polygon>")
    assert dataset.has_masks and objects(dataset) == [("cat", (2, 2, 20, 12))]


@pytest.mark.parametrize(("cat", "dog"), [(1, 2), (2, 1), (40, 9)])
def test_masks_find_their_objects_and_void_is_none(load, tmp_path, cat, dog):
    values = np.zeros((32, 48), np.uint8)
    values[1:12, 1:12] = 255
    values[2:11, 2:11], values[20:30, 20:40], values[0:3, 44:] = cat, dog, 77
    put_mask(tmp_path / "SegmentationObject/a.png", values, palette=True)
    dataset = load(f"<name>cat</name>{box(2, 2, 12, 12)}", f"<name>dog</name>{box(21, 21, 40, 30)}")
    assert objects(dataset) == [("cat", (2, 2, 11, 11)), ("dog", (20, 20, 40, 30))]
    assert noted(dataset, "match no object") == 1


def test_image_sets_give_the_split(tmp_path):
    writers.voc(tmp_path / "VOCdevkit/VOC2012", PHOTOS)
    for task, train, val in (("Main", "a", "b"), ("Segmentation", "b", "a")):
        put(tmp_path / f"VOCdevkit/VOC2012/ImageSets/{task}/train.txt", f"{train}\n")
        put(tmp_path / f"VOCdevkit/VOC2012/ImageSets/{task}/val.txt", f"{val}\n")
    for boxes_only, expected in ((True, "b"), (False, "a")):
        _, held_out = load_splits(tmp_path, None, ReadOptions(boxes_only=boxes_only), seed=0)
        assert [sample.path.stem for sample in held_out.samples] == [expected]


def test_photos_in_a_folder_called_mask(tmp_path):
    put_image(tmp_path / "mask/a.png")
    item = f"<object><name>mask</name>{box(1, 1, 9, 9)}</object>"
    put(tmp_path / "mask/a.xml", f"<annotation>{item}</annotation>")
    assert not load_dataset(tmp_path).has_masks


def test_a_missing_corner_is_named(load):
    with pytest.raises(InputError, match=r"a\.xml: object\.0\.bndbox\.xmin is missing"):
        load("<name>cat</name>")


def test_one_corner_at_zero_shows_how_every_file_counts(load, tmp_path):
    item = f"<object><name>dog</name>{box(5, 6, 20, 21)}</object>"
    put_image(tmp_path / "JPEGImages/b.jpg")
    put(tmp_path / "Annotations/b.xml", f"<annotation>{item}</annotation>")
    dataset = load(f"<name>cat</name>{box(3, 0, 9, 9)}")
    assert objects(dataset) == [("cat", (3, 0, 9, 9)), ("dog", (5, 6, 20, 21))]
    assert objects(load(f"<name>cat</name>{box(3, 1, 9, 9)}"))[1] == ("dog", (4, 5, 20, 21))
    owner = "<owner><name>Label Studio</name></owner>"
    put(tmp_path / "Annotations/b.xml", f"<annotation>{owner}{item}</annotation>")
    assert objects(load_dataset(tmp_path))[1] == ("dog", (5, 6, 20, 21))


def test_a_class_mask_is_shared_out_among_the_boxes(load, tmp_path):
    values = np.zeros((32, 48), np.uint8)
    values[2:20, 2:22] = values[2:20, 24:40] = 1
    put_mask(tmp_path / "masks/a.png", values)
    dataset = load(f"<name>cat</name>{box(25, 3, 40, 20)}", f"<name>cat</name>{box(3, 3, 22, 20)}")
    assert objects(dataset) == [("cat", (24, 2, 40, 20)), ("cat", (2, 2, 22, 20))]
