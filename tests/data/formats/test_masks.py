import cv2
import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import load_dataset
from tests.data.writers import noted, objects, put, put_image, put_mask

FIRST, SECOND = (2, 3, 12, 9), (20, 15, 40, 30)


def painted(first, second, dtype=np.uint8):
    values = np.zeros((32, 48, *np.shape(first)), dtype)
    values[3:9, 2:12], values[15:30, 20:40] = first, second
    return values


def boxes(folder):
    return sorted(box for _, box in objects(load_dataset(folder)))


@pytest.mark.parametrize(
    "values",
    [
        painted(1, 2),
        painted(128, 255),
        painted(300, 40_000, np.uint16),
        painted((255, 0, 0), (0, 0, 255)),
        painted((9, 9, 9, 255), (200, 0, 0, 255)),
        painted(255, 255),
        painted(True, True, bool),
    ],
    ids=["ids", "greys", "16-bit", "colours", "rgba", "white", "1-bit"],
)
def test_kinds_of_mask(tmp_path, values):
    put_image(tmp_path / "images/a.jpg")
    put_mask(tmp_path / "masks/a.png", values)
    assert boxes(tmp_path) == [FIRST, SECOND]


def test_a_numbered_object_keeps_its_parts_and_loses_the_void(tmp_path):
    put_image(tmp_path / "images/a.jpg")
    values = painted(1, 1)
    values[31] = 255
    put_mask(tmp_path / "masks/a.png", values)
    put(tmp_path / "classes.txt", "cell\n")
    assert objects(load_dataset(tmp_path)) == [("cell", (2, 3, 40, 30))]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("PNGImages/a.png", "PedMasks/a_mask.png"),
        ("a.jpg", "a_mask.png"),
        ("images/val/a.png", "masks/val/a.png"),
    ],
)
def test_layouts(tmp_path, image, mask):
    put_image(tmp_path / image)
    put_mask(tmp_path / mask, painted(1, 2))
    assert boxes(tmp_path) == [FIRST, SECOND] and not load_dataset(tmp_path).problems


@pytest.mark.parametrize(("image", "masks"), [("a/images", "a/masks"), ("images", "masks/a")])
def test_a_file_for_each_object(tmp_path, image, masks):
    put_image(tmp_path / image / "a.png")
    put_mask(tmp_path / masks / "x.png", painted(255, 0))
    put_mask(tmp_path / masks / "y.png", painted(0, 255))
    assert boxes(tmp_path) == [FIRST, SECOND] and len(load_dataset(tmp_path)) == 1


def test_cvats_coloured_class_masks(tmp_path):
    put_image(tmp_path / "JPEGImages/a.jpg")
    put_mask(tmp_path / "SegmentationObject/a.png", painted((128, 0, 0), (0, 128, 0)))
    put_mask(tmp_path / "SegmentationClass/a.png", painted((1, 2, 3), (90, 90, 90)))
    lines = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ncat:1,2,3::\ndog:90,90,90::\n"
    put(tmp_path / "labelmap.txt", lines)
    assert sorted(objects(load_dataset(tmp_path))) == [("cat", FIRST), ("dog", SECOND)]
    put_mask(tmp_path / "SegmentationClass/a.png", painted((90, 90, 90), (90, 90, 90)))
    assert sorted(objects(load_dataset(tmp_path))) == [("dog", FIRST), ("dog", SECOND)]


def test_a_class_list_that_nothing_assigns_is_noted(tmp_path):
    put_image(tmp_path / "images/a.jpg")
    put_mask(tmp_path / "masks/a.png", painted(1, 2))
    put(tmp_path / "classes.txt", "cat\ndog\n")
    assert noted(load_dataset(tmp_path), "one class was used")


@pytest.mark.parametrize(("name", "words"), [("a.jpg", "JPEG"), ("a.png", "smoothed")])
def test_blurred_masks_are_refused(tmp_path, name, words):
    put_image(tmp_path / "images/a.jpg")
    disc = cv2.circle(np.zeros((32, 48), np.uint8), (20, 15), 11, 255, -1, cv2.LINE_AA)
    put_mask(tmp_path / "masks" / name, disc)
    with pytest.raises(InputError, match=words):
        load_dataset(tmp_path)


RED, GREEN, BLUE = (255, 0, 0), (0, 255, 0), (0, 0, 255)


def put_pairs(root, folder, *pairs):
    for stem, pair in zip("abcdef", pairs, strict=False):
        put_image(root / f"images/{stem}.jpg")
        put_mask(root / folder / f"{stem}.png", painted(*pair))


@pytest.mark.parametrize(
    ("folder", "cat", "dog", "file", "text"),
    [
        ("masks", RED, BLUE, "labelmap.txt", "background:0,0,0::\ncat:255,0,0::\ndog:0,0,255::"),
        ("masks", 1, 2, "classes.txt", "# pets\nbackground\ncat\n\ndog\n"),
        ("class_masks", 1, 3, "classes.txt", "cat\n\ndog"),
        ("SegmentationClass", 1, 2, "class_names.txt", "__ignore__\n_background_\ncat\ndog"),
    ],
)
def test_class_masks_give_an_object_for_each_patch(tmp_path, folder, cat, dog, file, text):
    put_pairs(tmp_path, folder, (dog, dog), (cat, dog))
    put(tmp_path / file, text)
    expected = [("dog", FIRST), ("dog", SECOND), ("cat", FIRST), ("dog", SECOND)]
    assert sorted(objects(load_dataset(tmp_path))) == sorted(expected)


def test_masks_of_zeros_and_ones_are_black_and_white(tmp_path):
    put_pairs(tmp_path, "masks", (1, 1), (1, 1))
    assert boxes(tmp_path) == [FIRST, FIRST, SECOND, SECOND]


@pytest.mark.parametrize(
    "pairs",
    [
        [(RED, RED), (RED, GREEN), (GREEN, BLUE)],
        [(RED, RED)],
        [(1, 1), (1, 1), (1, 2)],
    ],
)
def test_values_that_may_be_classes_stop_until_the_folders_name_says(tmp_path, pairs):
    put_pairs(tmp_path, "masks", *pairs)
    with pytest.raises(InputError, match=r"a\.png.*class_masks.*instance_masks"):
        load_dataset(tmp_path)
    folder = (tmp_path / "masks").rename(tmp_path / "instance_masks")
    assert len(boxes(tmp_path)) == sum(len(set(pair)) for pair in pairs)
    folder.rename(tmp_path / "class_masks")
    assert len(boxes(tmp_path)) == 2 * len(pairs)


def test_a_half_hidden_object_among_numbered_ones_stays_whole(tmp_path):
    put_pairs(tmp_path, "masks", (1, 1), (1, 2), (2, 1))
    assert len(boxes(tmp_path)) == 5
