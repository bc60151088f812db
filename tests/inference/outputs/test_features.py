import json

import numpy as np
import pytest
import rasterio
import shapely
from hypothesis import given
from hypothesis.extra.numpy import arrays
from rasterio.features import rasterize

from rcnn_deploy import Detections, InputError
from rcnn_deploy.core.borders import polygons_with_holes
from rcnn_deploy.core.masks import Patch, RleMask
from rcnn_deploy.core.pictures.picture import Georeference
from rcnn_deploy.inference.outputs import features
from rcnn_deploy.inference.outputs.features import write_geojson, write_geopackage
from tests.maps import HALF_METRE, PLACES, UTM, moved, read_layer, reprojected

SIZE = (40, 700)
NAME = 'roof "é" <b>'


def speckled(count=6):
    """Noise has every way in which parts and holes can touch. The last mask is empty."""
    shares = np.r_[np.linspace(0.3, 0.999, count), 0]
    noise = np.random.default_rng(0).random((count + 1, *SIZE)) < shares[:, None, None]
    noise[:-2, :, 25:] = False
    rle = [RleMask.from_mask(mask).coco() for mask in noise]
    return Detections.from_labels(
        [[0, 0, 25, 40]] * len(rle), [1] * len(rle), ["a", NAME], SIZE, rle
    )


def place(crs, transform):
    return Georeference(transform[:6], crs and rasterio.CRS.from_user_input(crs).to_wkt())


@given(arrays(bool, (7, 8)).filter(np.any))
def test_any_mask_is_exactly_a_valid_multipolygon(pixels):
    polygons = polygons_with_holes(Patch(2, 3, pixels))
    shape = shapely.MultiPolygon([(outer, holes) for outer, *holes in polygons])
    assert shape.is_valid and shape.area == pixels.sum()
    assert np.array_equal(rasterize([shape], (9, 11))[2:, 3:], pixels)


@pytest.mark.parametrize("name", PLACES)
@pytest.mark.parametrize("write", [write_geojson, write_geopackage])
def test_gdal_reads_valid_polygons_in_the_right_place(tmp_path, monkeypatch, name, write):
    monkeypatch.setattr(features, "_AT_ONCE", 4)
    (crs, transform), found = PLACES[name], speckled()
    path = tmp_path / ("a.geojson" if write is write_geojson else "a.gpkg")
    write(path, found, place(crs, transform))
    stated, shapes, columns = read_layer(path)
    assert stated == ("EPSG:4326" if write is write_geojson else crs)
    assert shapely.is_valid(shapes).all()
    for polygon in shapely.get_parts(shapes):
        assert polygon.exterior.is_ccw and not any(hole.is_ccw for hole in polygon.interiors)
    for shape, mask in zip(shapes, found.mask[:-1], strict=True):
        in_pixels = moved(reprojected(shape, stated, crs), ~transform)
        assert np.array_equal(rasterize([in_pixels], SIZE), mask)
    equal_area = [reprojected(shape, stated, "EPSG:6933").area for shape in shapes]
    assert columns.pop("area_m2") == pytest.approx(equal_area, rel=1e-3)
    assert columns == {
        **{"object_id": [1, 2, 3, 4, 5, 6], "class_id": [1] * 6, "class_name": [NAME] * 6},
        **{"confidence": [1] * 6, "area": found.area[:-1].tolist()},
    }


def test_an_object_across_the_antimeridian_is_cut_there(tmp_path):
    fiji = place("EPSG:32760", rasterio.Affine(1, 0, 819_450, 0, -1, 8_140_000))
    write_geojson(tmp_path / "a.geojson", speckled()[5], fiji)
    _, (shape,), columns = read_layer(tmp_path / "a.geojson")
    assert shape.is_valid and shape.bounds[::2] == (-180, 180)
    assert max(part.bounds[2] - part.bounds[0] for part in shape.geoms) < 0.01
    area = sum(reprojected(part, "EPSG:4326", "EPSG:32760").area for part in shape.geoms)
    assert area == pytest.approx(columns["area"][0], rel=1e-3)


@pytest.mark.parametrize("where", [None, place(None, HALF_METRE)])
def test_without_a_place_on_earth_geojson_is_qupaths(tmp_path, where):
    boxes = Detections.from_labels([[1, 2, 11.5, 12], [5, 5, 5, 9]], [0, 0], [NAME], SIZE)
    write_geojson(tmp_path / "a.geojson", boxes, where)
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert shapely.geometry.shape(feature["geometry"]).equals(shapely.box(1, 2, 11.5, 12))
    properties = feature["properties"]
    assert (properties["objectType"], properties["classification"]) == ("detection", {"name": NAME})
    assert properties["measurements"] == {"object_id": 1, "confidence": 1, "area": 105}


def test_a_local_grid_has_no_longitude_but_has_a_geopackage(tmp_path):
    site = Georeference(HALF_METRE[:6], 'LOCAL_CS["site",UNIT["metre",1]]')
    with pytest.raises(InputError, match="Use --save gpkg"):
        write_geojson(tmp_path / "a.geojson", speckled(), site)
    write_geopackage(tmp_path / "a.gpkg", speckled(), site)
    assert [path.name for path in tmp_path.iterdir()] == ["a.gpkg"]
    assert read_layer(tmp_path / "a.gpkg")[1][0].bounds[0] == 733_600


def test_no_objects_make_an_empty_layer(tmp_path):
    for write, name in ((write_geojson, "a.geojson"), (write_geopackage, "a.gpkg")):
        write(tmp_path / name, speckled()[:0], place(UTM, HALF_METRE))
        assert len(read_layer(tmp_path / name)[1]) == 0


def test_a_geopackage_is_the_same_every_time(tmp_path):
    for name in ("a.gpkg", "b.gpkg"):
        write_geopackage(tmp_path / name, speckled(), place(UTM, HALF_METRE))
    assert (tmp_path / "a.gpkg").read_bytes() == (tmp_path / "b.gpkg").read_bytes()
