import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from rasterio.warp import transform

from rcnn_deploy import Detections, InputError
from rcnn_deploy.core.masks import Patch, RleMask
from rcnn_deploy.core.measuring import blocks
from rcnn_deploy.core.measuring.scale import read_pixel_size
from tests.maps import PLACES, geotiff

SIZE = (50, 60)


def found(*patches, size=SIZE):
    masks = [RleMask.from_patch(patch, size) for patch in patches]
    boxes, rle = [mask.box() for mask in masks], [mask.coco() for mask in masks]
    return Detections.from_labels(boxes, [0] * len(masks), ["cell"], size, rle)


def block(top, left, height, width):
    return Patch(top, left, np.ones((height, width), bool))


@given(st.lists(st.tuples(*[st.integers(0, 24)] * 4), min_size=1, max_size=8))
def test_rows_agree_with_the_label_image_and_the_picture(boxes):
    objects = found(*(block(*box) for box in boxes))
    image = np.random.default_rng(0).integers(0, 60_000, (*SIZE, 3), np.uint16)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_SIDE", 16)
        rows = objects.to_records(image)
    for row, mask in zip(rows, objects.mask, strict=True):
        assert row["label_area"] == np.count_nonzero(objects.instance_map() == row["object_id"])
        means = [row[f"mean_{channel}"] for channel in (1, 2, 3)]
        assert means == (pytest.approx(image[mask].mean(axis=0)) if mask.any() else [None] * 3)
        assert "unit" not in row


def test_every_channel_of_a_micrograph_in_its_own_values_and_units(tmp_path):
    stack = np.stack([np.full(SIZE, value, np.float32) for value in (-2.5, 0.001, 70_000, 4, 5)])
    stack[0, 5, 7] = np.nan
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "axes": "CYX"}
    tifffile.imwrite(tmp_path / "a.ome.tif", stack, metadata=sizes)
    objects = found(block(5, 7, 20, 40))
    (row,) = objects.to_records(tmp_path / "a.ome.tif")
    assert [row[f"mean_{n}"] for n in range(1, 6)] == [-2.5, 0.001, 70_000, 4, 5]
    assert [row[key] for key in ("unit", "real_area", "real_length")] == ["µm", 200, 20]
    assert row["real_perimeter"] == row["perimeter"] / 2
    (row,) = objects.to_records(tmp_path / "a.ome.tif", pixel_size="2 mm")
    assert (row["unit"], row["real_area"]) == ("mm", 3200)
    with pytest.raises(InputError, match="belong to a 60×50 image"):
        objects.to_records(np.zeros((9, 9), np.uint8))


@pytest.mark.parametrize("degrees", [0, 30, 45, 90])
def test_pixels_that_are_not_square(degrees):
    y, x = (np.mgrid[-200:200, -200:200] + 0.3) * [[[1]], [[0.4]]]
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    inside = (abs(x * cos + y * sin) < 60) & (abs(y * cos - x * sin) < 20)
    (row,) = found(Patch(0, 0, inside), size=inside.shape).to_records(pixel_size="0.4x1um")
    sizes = [row[f"real_{key}"] for key in ("area", "perimeter", "length", "width")]
    assert sizes == pytest.approx([4800, 320, 120, 40], rel=0.025)


@pytest.mark.parametrize("place", PLACES)
def test_a_map_is_measured_on_the_ground(tmp_path, place):
    crs, to_map = PLACES[place]
    path = geotiff(tmp_path / "a.tif", SIZE, crs, to_map)
    (row,) = found(block(5, 7, 20, 40)).to_records(path)
    corners = np.transpose([to_map @ corner for corner in ((7, 5), (47, 5), (7, 25))])
    (longitude,), (latitude,) = transform(crs, "EPSG:4326", *corners[:, :1])
    true_nearby = f"+proj=aeqd +lat_0={latitude} +lon_0={longitude} +datum=WGS84"
    sides = np.hypot(*transform(crs, true_nearby, *corners))[1:]
    assert row["unit"] == "m" and row["real_area"] == pytest.approx(sides.prod(), rel=1e-4)
    # Lengths are rounded to a hundredth of a pixel.
    assert [row["real_length"], row["real_width"]] == pytest.approx(sorted(sides)[::-1], abs=0.003)


@pytest.mark.parametrize(
    "text", ["0.65um", " .65 µm", "0.65 μm/px", "65e-2 Microns", "0.65×0.65um"]
)
def test_a_pixel_size_as_people_type_it(text):
    size = read_pixel_size(text)
    assert (size.x, size.y, size.unit) == (0.65, 0.65, "µm")


@pytest.mark.parametrize("text", ["0.65", "0um", "-1um", "0,65um", "1e999m", "1 parsec", ""])
def test_a_pixel_size_that_is_not_one(text):
    with pytest.raises(InputError, match=r"such as 0\.65um"):
        read_pixel_size(text)


def test_each_band_has_its_own_no_data(tmp_path):
    bands = np.full((*SIZE, 2), 40, np.int16)
    bands[:5, :, 1] = -9999
    (row,) = found(block(0, 0, 10, 10)).to_records(geotiff(tmp_path / "a.tif", bands, nodata=-9999))
    assert row["mean_1"] == row["mean_2"] == 40
