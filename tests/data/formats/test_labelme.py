import base64

import numpy as np
import pytest

from rcnn_deploy.core.images import load_image
from rcnn_deploy.data.loading import load_dataset
from tests.data.writers import SQUARE, TRIANGLE, mask_of, noted, objects, put, put_image, put_mask


def shape(points, label="cat", kind="polygon", **more):
    return {"label": label, "points": points, "shape_type": kind, **more}


@pytest.fixture
def load(tmp_path):
    def run(*shapes, image="a.jpg", **more):
        put_image(tmp_path / image)
        document = {"shapes": shapes, "imagePath": "a.jpg", "imageHeight": 32, "imageWidth": 48}
        put(tmp_path / "a.json", document | more)
        return load_dataset(tmp_path)

    return run


def test_group_zero_joins_parts_of_one_class(load):
    dataset = load(
        shape(TRIANGLE),
        shape(TRIANGLE, group_id=0),
        shape(SQUARE, group_id=0),
        shape(SQUARE, "dog", group_id=0),
        shape(SQUARE, "__ignore__"),
    )
    boxes = [(4, 4, 24, 20), (4, 4, 44, 26), (30, 10, 44, 26)]
    assert objects(dataset) == list(zip(["cat", "cat", "dog"], boxes, strict=True))
    assert dataset.class_names == ("cat", "dog") and noted(dataset, "__ignore__") == 1


def test_circles_rectangles_lines_and_points(load):
    dataset = load(
        shape([[20, 15], [23, 19]], kind="circle"),
        shape([[9, 8], [2, 3]], kind="rectangle"),
        *(shape(TRIANGLE, kind=kind) for kind in ("line", "linestrip", "point")),
    )
    assert objects(dataset) == [("cat", pytest.approx((15, 10, 25, 20))), ("cat", (2, 3, 9, 8))]
    assert noted(dataset, "Points and lines") == 3


def test_grouped_rectangles_alone_are_still_boxes(load):
    dataset = load(*(shape([[x, 3], [x + 5, 9]], kind="rectangle", group_id=1) for x in (2, 20)))
    assert objects(dataset) == [("cat", (2, 3, 25, 9))] and not dataset.has_masks


def test_a_mask_shape_is_placed_clipped_and_joined(load, tmp_path):
    put_mask(tmp_path / ".patch.png", np.eye(6, dtype=np.uint8))
    patch = base64.b64encode((tmp_path / ".patch.png").read_bytes()).decode()
    (sample,) = load(
        shape([[45.4, 2], [50.4, 7]], kind="mask", mask=patch, group_id=1),
        shape(SQUARE, group_id=1),
    ).samples
    expected = np.zeros((32, 48), bool)
    expected[10:26, 30:44] = expected[[2, 3, 4], [45, 46, 47]] = True
    assert np.array_equal(mask_of(sample.instances[0], sample), expected)


@pytest.mark.parametrize(("corner", "placed"), [((3.6, 4.9), (4, 5)), ((2.5, -0.6), (2, -1))])
def test_a_masks_corner_is_rounded_as_labelme_rounds_it(load, tmp_path, corner, placed):
    put_mask(tmp_path / ".patch.png", np.ones((6, 6), np.uint8))
    patch = base64.b64encode((tmp_path / ".patch.png").read_bytes()).decode()
    dataset = load(shape([corner, [corner[0] + 5, corner[1] + 5]], kind="mask", mask=patch))
    x, y = placed
    assert objects(dataset) == [("cat", (x, max(y, 0), x + 6, y + 6))]


def test_an_image_that_is_only_embedded(load, tmp_path):
    text = base64.b64encode(put_image(tmp_path / ".a.png").read_bytes()).decode()
    dataset = load(shape(TRIANGLE), image=".elsewhere.jpg", imageData=text)
    assert load_image(dataset.samples[0].path).shape == (32, 48, 3)
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["a.json"]


@pytest.mark.parametrize(("image", "stated"), [("a.png", "old.jpg"), ("pics/b.jpg", "pics\\b.jpg")])
def test_the_image_is_found_by_stem_or_by_path(load, tmp_path, image, stated):
    assert load(shape(TRIANGLE), image=image, imagePath=stated).samples[0].path == tmp_path / image
