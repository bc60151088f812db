import base64
import zlib

import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset, survey_dataset
from tests.data.native_writers import supervisely_bitmap
from tests.data.writers import SQUARE, mask_of, noted, objects, put, put_image, put_mask

CORNERS = {"exterior": [[9, 7], [2, 3]], "interior": []}
RECTANGLE = {"geometryType": "rectangle", "points": CORNERS}
RINGS = {"exterior": SQUARE, "interior": [[[34, 14], [40, 14], [40, 20], [34, 20]]]}


def write(folder, *figures, name="a.jpg.json", **more):
    put_image(folder / "img/a.jpg")
    listed = [{"classTitle": "cat"} | figure for figure in figures]
    put(folder / "ann" / name, {"size": {"height": 32, "width": 48}, "objects": listed} | more)
    return folder


def first_mask(folder):
    (sample,) = load_dataset(folder).samples
    (instance,) = sample.instances
    return mask_of(instance, sample)


def test_a_rectangle_includes_both_corner_pixels(tmp_path):
    assert objects(load_dataset(write(tmp_path, RECTANGLE))) == [("cat", (2, 3, 10, 8))]


def test_an_oriented_box_turns_by_radians(tmp_path):
    turned = {"geometryType": "oriented_bbox", "points": [[10, 12], [29, 17]], "angle": np.pi / 2}
    assert objects(load_dataset(write(tmp_path, turned))) == [
        ("cat", pytest.approx((17, 5, 23, 25)))
    ]


def test_a_polygons_holes_stay_empty(tmp_path):
    mask = first_mask(write(tmp_path, {"geometryType": "polygon", "points": RINGS}))
    assert mask.sum() == 14 * 16 - 36 and not mask[14:20, 34:40].any()
    island = {"exterior": [[36, 16], [38, 16], [38, 18], [36, 18]]}
    whole = {"geometryType": "multipolygon", "parts": [RINGS, island]}
    assert first_mask(write(tmp_path, whole)).sum() == mask.sum() + 4


def test_bound_figures_are_one_object_and_a_bitmaps_origin_is_x_then_y(tmp_path):
    bitmap = supervisely_bitmap(np.array([[1, 0, 1]]), 7, 2) | {"instance": "k"}
    outline = {"geometryType": "polygon", "points": RINGS, "instance": "k"}
    assert np.argwhere(first_mask(write(tmp_path, bitmap, outline))[:9]).tolist() == [
        [2, 7],
        [2, 9],
    ]


@pytest.mark.parametrize("pack", [bytes, zlib.compress])
def test_an_alpha_mask_ends_at_half_of_its_strength(tmp_path, pack):
    put_mask(tmp_path / ".m.png", np.array([[10, 200, 255, 90]], np.uint8))
    data = base64.b64encode(pack((tmp_path / ".m.png").read_bytes())).decode()
    figure = {"geometryType": "alpha_mask", "bitmap": {"data": data, "origin": [0, 0]}}
    assert np.argwhere(first_mask(write(tmp_path, figure))).tolist() == [[0, 1], [0, 2]]


@pytest.mark.parametrize("given", ["", "ds0", "ds0/datasets/inner", "ds0/ann/a.json"])
def test_meta_json_orders_the_classes_and_gives_old_files_their_shapes(tmp_path, given):
    shapes = {"zebra": "bitmap", "nose": "point", "cat": "rectangle"}
    put(tmp_path / "meta.json", {"classes": [{"title": t, "shape": s} for t, s in shapes.items()]})
    for folder in (tmp_path / "ds0", tmp_path / "ds0/datasets/inner"):
        write(folder, {"points": CORNERS}, {"classTitle": "nose"}, name="a.json")
        put(folder / "img_info/a.jpg.json", {"id": 1})
    dataset = load_dataset(tmp_path / given)
    assert dataset.class_names == ("zebra", "cat")
    assert set(objects(dataset)) == {("cat", (2, 3, 10, 8))}
    assert noted(dataset, "Points and lines") and not noted(dataset, "passed over")


def test_datasets_named_as_splits_are_splits(tmp_path):
    for name in ("train", "val"):
        write(tmp_path / name, RECTANGLE)
    dataset, splits = survey_dataset(tmp_path, ReadOptions())
    assert [s.path.parts[-3] for s in dataset.samples] == splits == ["train", "val"]


def test_videos_and_other_geometry_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="Supervisely video"):
        load_dataset(write(tmp_path, frames=[]))
    with pytest.raises(InputError, match="geometryType 'cuboid_2d'"):
        load_dataset(write(tmp_path, {"geometryType": "cuboid_2d"}))
