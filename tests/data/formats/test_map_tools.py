"""Layers and pictures as QGIS, GDAL and QuPath leave them."""

import json

import numpy as np
import pytest
import shapely
from PIL import Image

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.formats.maps import NO_DATA
from rcnn_deploy.data.formats.maps.qupath import REGIONS
from rcnn_deploy.data.loading import load_dataset
from tests.core.pictures.files import by_gdal
from tests.data.formats.test_maps import ON_THE_MAP, SHAPES, collection, names
from tests.data.writers import noted
from tests.maps import HALF_METRE, UTM, geotiff, write_layer


@pytest.mark.parametrize("marked_by", ["mask", "nan"])
def test_polygons_under_any_kind_of_no_data_are_skipped(tmp_path, marked_by):
    pixels = np.full((200, 300), 90, np.float32)
    pixels[:, 170:] = np.nan
    mask = np.isfinite(pixels) if marked_by == "mask" else None
    samples = pixels if mask is None else mask * np.uint8(90)
    by_gdal(tmp_path / "a.tif", samples, mask, crs=UTM, transform=HALF_METRE)
    write_layer(tmp_path / "a.gpkg", ON_THE_MAP)
    dataset = load_dataset(tmp_path)
    assert len(names(dataset)) == 2 and noted(dataset, NO_DATA) == 1


def test_a_polygon_that_was_added_to_our_results_has_their_only_class(tmp_path):
    geotiff(tmp_path / "a.tif")
    write_layer(tmp_path / "a.gpkg", ON_THE_MAP, class_name=["roof", "roof", None])
    assert names(load_dataset(tmp_path / "a.gpkg")) == ["roof"] * 3
    write_layer(tmp_path / "a.shp", ON_THE_MAP, class_name=["roof", "pond", None])
    assert noted(load_dataset(tmp_path / "a.shp"), "no class") == 1


def test_what_a_gis_leaves_beside_its_files_is_no_problem(tmp_path):
    geotiff(tmp_path / "a.tif")
    write_layer(tmp_path / "a.shp", ON_THE_MAP)
    for name in ("a.tif.aux.xml", "a.shp.xml"):
        (tmp_path / name).write_text("<metadata/>")
    assert not noted(load_dataset(tmp_path), "no known label format")


def test_the_region_around_qupaths_cells_is_not_a_cell(tmp_path):
    Image.new("RGB", (300, 200)).save(tmp_path / "a.png")
    region, missed = shapely.box(0, 0, 290, 190), shapely.box(5, 150, 25, 170)
    kinds = ["annotation", "cell", "cell", "detection", "annotation", "tile", "annotation"]
    properties = [{"objectType": kind} for kind in kinds]
    properties[-1]["classification"] = {"name": "Region*"}
    (tmp_path / "a.geojson").write_text(collection([region, *SHAPES, *[missed] * 3], properties))
    dataset = load_dataset(tmp_path)
    expected = shapely.bounds([*SHAPES, missed])
    np.testing.assert_allclose(dataset.samples[0].objects.xyxy, expected, atol=0.01)
    assert noted(dataset, REGIONS) == 3


def test_qupaths_objects_on_a_later_slice_are_not_laid_on_the_first(tmp_path):
    Image.new("RGB", (300, 200)).save(tmp_path / "a.png")
    content = json.loads(collection(SHAPES))
    content["features"][1]["geometry"]["plane"] = {"c": -1, "z": 2, "t": 0}
    (tmp_path / "a.geojson").write_text(json.dumps(content))
    with pytest.raises(InputError, match="past the first of several slices"):
        load_dataset(tmp_path)
