import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import rasterio
import shapely
from PIL import Image

from rcnn_deploy.core.coordinates import to_map
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.formats.maps import ELSEWHERE, NO_DATA
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.photo_search import find_photos
from rcnn_deploy.inference.outputs.features import write_geojson, write_geopackage
from tests.data.writers import noted
from tests.maps import HALF_METRE, PLACES, UTM, geotiff, moved, read_layer, reprojected, write_layer

COURT = shapely.box(20, 30, 80, 90).difference(shapely.box(40, 50, 60, 70))
WINGS = shapely.MultiPolygon([shapely.box(100, 20, 120, 50), shapely.box(130, 20, 150, 50)])
SLANTED = shapely.Polygon([(200.3, 100.2), (260.7, 120.9), (245.1, 170.4), (185.6, 150.8)])
SHAPES = [COURT, WINGS, SLANTED]
ON_THE_MAP = [moved(shape, HALF_METRE) for shape in SHAPES]


def names(dataset):
    return [name for sample in dataset.samples for name in sample.objects.class_name.tolist()]


def collection(shapes, properties=(), **members):
    features = [
        {"type": "Feature", "geometry": shape and shape.__geo_interface__, "properties": own}
        for shape, own in zip(shapes, properties or [None] * len(shapes), strict=True)
    ]
    return json.dumps({"type": "FeatureCollection", "features": features} | members)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_labels_go_to_pixels_and_back_within_half_a_pixel(tmp_path, place, suffix):
    crs, transform = PLACES[place]
    geotiff(tmp_path / "data/town.tif", crs=crs, transform=transform)
    stated = "EPSG:3857" if place == "degrees" else "EPSG:4326"
    shapes = [reprojected(moved(shape, transform), crs, stated) for shape in SHAPES]
    write_layer(tmp_path / f"data/houses{suffix}", shapes, stated)
    (sample,) = load_dataset(tmp_path / "data").samples
    np.testing.assert_allclose(sample.objects.xyxy, shapely.bounds(SHAPES), atol=0.01)
    outline = to_map(sample.place, np.reshape(sample.instances[2].segmentation, (-1, 2)), stated)
    returned = moved(reprojected(shapely.Polygon(outline), stated, crs), ~transform)
    assert returned.hausdorff_distance(SLANTED) < 0.01
    assert sample.objects.area[:2].tolist() == [COURT.area, WINGS.area]

    for write, name in ((write_geojson, "back.geojson"), (write_geopackage, "back.gpkg")):
        write(tmp_path / name, sample.objects, sample.place)
        written_crs, written, _ = read_layer(tmp_path / name)
        back = [moved(reprojected(shape, written_crs, crs), ~transform) for shape in written]
        assert shapely.is_valid(written).all()
        assert shapely.hausdorff_distance(back[:2], SHAPES[:2]).max() < 0.01
        # A slanted edge comes back as steps, so it is judged at the centres of their pixels.
        centres = shapely.points(np.mgrid[180:270, 95:175].reshape(2, -1).T + 0.5)
        differing = centres[shapely.within(centres, back[2]) != shapely.within(centres, SLANTED)]
        assert (shapely.distance(differing, SLANTED.boundary) < 0.25).all()
        assert back[2].centroid.distance(SLANTED.centroid) < 0.1


def test_geojson_that_states_no_system_is_in_degrees_or_else_in_the_pictures_own(tmp_path):
    geotiff(tmp_path / "a.tif")
    in_degrees = [reprojected(shape, UTM, "EPSG:4326") for shape in ON_THE_MAP]
    for shapes in (in_degrees, ON_THE_MAP):
        (tmp_path / "a.json").write_text(collection(shapes))
        (sample,) = load_dataset(tmp_path).samples
        np.testing.assert_allclose(sample.objects.xyxy, shapely.bounds(SHAPES), atol=0.01)


def test_one_layer_labels_every_picture_that_it_lies_on(tmp_path):
    for name, x in (("west", 0), ("east", 140), ("far", 5000)):
        shift = rasterio.Affine.translation(x, 0)
        geotiff(tmp_path / f"{name}.tif", (200, 140), transform=HALF_METRE @ shift)
    nowhere = moved(shapely.box(900, 0, 950, 50), HALF_METRE)
    write_layer(tmp_path / "town.gpkg", [*ON_THE_MAP, nowhere, ON_THE_MAP[0].centroid])
    dataset = load_dataset(tmp_path)
    assert {s.path.stem: len(s.objects) for s in dataset.samples} == {"west": 2, "east": 2}
    assert [noted(dataset, text) for text in (ELSEWHERE, "Points", "no label file")] == [1, 1, 1]
    assert len(find_photos(tmp_path / "town.gpkg")) == 2


def test_a_file_for_each_chip_with_another_name_as_in_spacenet(tmp_path):
    for number, house in enumerate((shapely.box(50, 9, 100.2, 40), shapely.box(99.8, 9, 130, 40))):
        place = HALF_METRE @ rasterio.Affine.translation(100 * number, 0)
        geotiff(tmp_path / f"RGB_img{number}.tif", (100, 100), transform=place)
        write_layer(tmp_path / f"buildings_img{number}.geojson", [moved(house, HALF_METRE)])
    assert [s.objects.area.tolist() for s in load_dataset(tmp_path).samples] == [[1550], [930]]


def test_a_coordinate_system_that_has_no_code(tmp_path):
    own = "+proj=tmerc +lon_0=-87.5 +x_0=500000 +ellps=GRS80 +towgs84=59.8,7.3,-41.8"
    geotiff(tmp_path / "a.tif", crs=own)
    write_layer(tmp_path / "a.shp", [reprojected(shape, own, UTM) for shape in ON_THE_MAP])
    write_layer(tmp_path / "a.gpkg", ON_THE_MAP, own)
    for name in ("a.shp", "a.gpkg"):
        (sample,) = load_dataset(tmp_path / name).samples
        np.testing.assert_allclose(sample.objects.xyxy, shapely.bounds(SHAPES), atol=0.05)


def test_an_empty_layer_makes_its_picture_background(tmp_path):
    for name, shapes in (("a", ON_THE_MAP), ("b", [])):
        geotiff(tmp_path / f"images/{name}.tif")
        (tmp_path / "labels").mkdir(exist_ok=True)
        (tmp_path / f"labels/{name}.geojson").write_text(collection(shapes))
    assert [len(sample.objects) for sample in load_dataset(tmp_path).samples] == [3, 0]


def test_polygons_under_a_blank_margin_are_skipped(tmp_path):
    pixels = np.full((200, 300), 90, np.uint8)
    pixels[:, 170:] = 0
    geotiff(tmp_path / "a.tif", pixels, nodata=0)
    write_layer(tmp_path / "a.gpkg", ON_THE_MAP)
    dataset = load_dataset(tmp_path)
    assert len(names(dataset)) == 2 and noted(dataset, NO_DATA) == 1


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_the_class_is_a_known_attribute_or_the_chosen_one(tmp_path, suffix):
    geotiff(tmp_path / "a.tif")
    classes, roofs = ["grange", "église", "屋根"], ["flat", "flat", "tiled"]
    write_layer(tmp_path / f"a{suffix}", ON_THE_MAP, Class=classes, roof=roofs)
    assert names(load_dataset(tmp_path)) == classes
    assert names(load_dataset(tmp_path, ReadOptions(class_attribute="roof"))) == roofs
    assert set(names(load_dataset(tmp_path, ReadOptions(class_attribute="none")))) == {"object"}
    with pytest.raises(InputError, match="Did you mean roof"):
        load_dataset(tmp_path, ReadOptions(class_attribute="rof"))


def test_an_attribute_that_may_be_the_class_stops_the_reading(tmp_path):
    geotiff(tmp_path / "a.tif")
    shapes = [*ON_THE_MAP, moved(shapely.box(0, 0, 9, 9), HALF_METRE)]
    others = {"building": ["yes"] * 4, "name": ["x", "", "x", ""], "label": [1, 2, 3, 4]}
    write_layer(tmp_path / "a.geojson", shapes, **others)
    (tmp_path / "classes.txt").write_text("house\n")
    assert load_dataset(tmp_path).class_names == ("house",)
    (tmp_path / "a.geojson").unlink()
    write_layer(tmp_path / "a.geojson", shapes, species=["oak", "ash"] * 2, **others)
    with pytest.raises(InputError, match=r"could be 'species' \(oak, ash\)\. Pass --class-attr"):
        load_dataset(tmp_path)


def test_several_layers_over_one_picture(tmp_path):
    geotiff(tmp_path / "a.tif")
    write_layer(tmp_path / "town.gpkg", ON_THE_MAP[:2], layer="house")
    write_layer(tmp_path / "town.gpkg", ON_THE_MAP[2:], layer='pond "1"')
    with pytest.raises(InputError, match="--class-attribute layer"):
        load_dataset(tmp_path)
    by_layer = ReadOptions(class_attribute="layer")
    assert names(load_dataset(tmp_path, by_layer)) == ["house", "house", 'pond "1"']
    write_layer(tmp_path / "town.shp", ON_THE_MAP)
    with pytest.raises(InputError, match="Give the one file"):
        load_dataset(tmp_path, by_layer)
    assert len(names(load_dataset(tmp_path / "town.shp"))) == 3


def test_a_shapefile_in_a_windows_code_page_with_a_deleted_feature(tmp_path):
    geotiff(tmp_path / "a.tif")
    write_layer(tmp_path / "a.shp", ON_THE_MAP, category=["AAA", "BBB", "CCC"])
    table = (tmp_path / "a.dbf").read_bytes().replace(b" BBB", b"*BBB")
    (tmp_path / "a.dbf").write_bytes(table.replace(b"AAA", "дом".encode("cp1251")))
    (tmp_path / "a.cpg").write_text("ANSI 1251")
    assert names(load_dataset(tmp_path)) == ["дом", "CCC"]


def test_qupaths_pixels_and_our_own_results_over_a_plain_picture(tmp_path):
    (data := tmp_path / "data").mkdir()
    Image.new("RGB", (300, 200)).save(data / "slide.png")
    classes = [{"name": "Tumor"}, {"names": ["Tumor", "Positive"]}, {"name": "Stroma"}]
    properties = [{"objectType": "annotation", "classification": each} for each in classes]
    features = json.loads(collection(SHAPES, properties))["features"]
    (data / "slide.png.geojson").write_text(json.dumps(features))
    dataset = load_dataset(data)
    assert names(dataset) == ["Tumor", "Tumor: Positive", "Stroma"]
    labels = dataset.samples[0].objects
    for write, name in ((write_geojson, "slide.geojson"), (write_geopackage, "slide.gpkg")):
        write(data / name, labels, None)
        again = load_dataset(data / name).samples[0].objects
        assert again.rle == labels.rle and (again.class_name == labels.class_name).all()


def test_labels_that_miss_their_picture_say_why(tmp_path):
    geotiff(tmp_path / "a.tif")
    (tmp_path / "a.geojson").write_text(collection(SHAPES))
    with pytest.raises(InputError, match=r"No polygon of .* lies on .*a\.tif\. Its first point"):
        load_dataset(tmp_path)
    (tmp_path / "a.geojson").rename(tmp_path / "b.geojson")
    with pytest.raises(InputError, match="lies on any georeferenced picture"):
        load_dataset(tmp_path)
    Image.new("RGB", (300, 200)).save(tmp_path / "b.png")
    in_degrees = [reprojected(shape, UTM, "EPSG:4326") for shape in ON_THE_MAP]
    (tmp_path / "b.geojson").write_text(collection(in_degrees))
    with pytest.raises(InputError, match="its picture has no georeference"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
def test_a_damaged_layer_gives_labels_or_a_short_error(tmp_path, suffix, capfd):
    geotiff(tmp_path / "a.tif")
    path = write_layer(tmp_path / f"a{suffix}", ON_THE_MAP)
    whole, random, refused = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    for _ in range(25):
        content = whole.copy()
        content[random.choice(np.flatnonzero(whole), 3)] = random.integers(0, 256, 3)
        content[: len(whole) // random.choice([1, 1, 1, 2])].tofile(path)
        try:
            load_dataset(tmp_path)
        except InputError as error:
            refused += 1
            assert len(str(error)) < 900
    assert refused and not capfd.readouterr().err


class TestNoOtherFileIsOpened:
    """Each label file points at a file of the test's own, which would make it a valid dataset."""

    @pytest.fixture
    def data(self, tmp_path):
        write_layer(tmp_path / "other.geojson", ON_THE_MAP)
        (tmp_path / "other.wkt").write_text(rasterio.CRS.from_string(UTM).to_wkt())
        return geotiff(tmp_path / "data/a.tif").parent

    @pytest.mark.parametrize("suffix", [".geojson", ".gpkg", ".shp"])
    def test_by_a_virtual_layer(self, data, suffix):
        source = f"<SrcDataSource>{data.parent / 'other.geojson'}</SrcDataSource>"
        text = (
            f'<OGRVRTDataSource><OGRVRTLayer name="other">{source}</OGRVRTLayer></OGRVRTDataSource>'
        )
        (data.parent / "proof.vrt").write_text(text)
        assert len(read_layer(data.parent / "proof.vrt")[1]) == 3
        (data / f"a{suffix}").write_text(text)
        with pytest.raises(InputError, match=r"not valid JSON|can't be read as a map layer"):
            load_dataset(data)

    @pytest.mark.parametrize("key", ["name", "href"])
    def test_by_geojsons_coordinate_system(self, data, key):
        crs = {"type": key, "properties": {key: str(data.parent / "other.wkt")}}
        (data / "a.geojson").write_text(collection(ON_THE_MAP, crs=crs))
        with pytest.raises(InputError, match="links are never followed"):
            load_dataset(data)

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("{path}", "can't be converted"),
            ("+init={path}:1", "another file"),
            ('{wkt},EXTENSION["PROJ4","+proj=utm +zone=16 +nadgrids={path}"]]', "another file"),
            ('{wkt},EXTENSION["PROJ4","+proj=utm +nadgrids=@null,{path}"]]', "another file"),
            ('{wkt},EXTENSION["PROJ4","+proj=utm +geoidgrids = {path}"]]', "another file"),
            ('{wkt},extension["proj4_grids","{path}"]]', "another file"),
            ('BOUNDCRS[{wkt}],PARAMETERFILE["grid","{path}"]]', "another file"),
        ],
    )
    def test_by_a_shapefiles_coordinate_system(self, data, text, message):
        write_layer(data / "a.shp", ON_THE_MAP)
        path = data.parent / "other.wkt"
        (data / "a.prj").write_text(text.format(path=path, wkt=path.read_text()[:-1]))
        with pytest.raises(InputError, match=message):
            load_dataset(data)

    def test_by_a_code_that_is_also_a_files_name(self, data, monkeypatch):
        monkeypatch.chdir(data.parent)
        (data.parent / "other.wkt").rename("ESRI:OTHER")
        crs = {"type": "name", "properties": {"name": "ESRI:OTHER"}}
        (data / "a.geojson").write_text(collection(ON_THE_MAP, crs=crs))
        with pytest.raises(InputError, match="can't be converted"):
            load_dataset(data)

    def test_by_a_geopackages_view(self, data):
        write_layer(data / "a.gpkg", ON_THE_MAP, layer="houses")
        with closing(sqlite3.connect(data / "a.gpkg")) as database, database:
            database.execute("CREATE VIEW shown AS SELECT * FROM houses")
            database.execute("UPDATE gpkg_geometry_columns SET table_name = 'shown'")
        with pytest.raises(InputError, match="no plain table shown"):
            load_dataset(data)


def test_a_geopackage_that_a_gis_has_open_is_read_with_its_latest_edits(tmp_path):
    geotiff(tmp_path / "a.tif")
    write_layer(tmp_path / "a.gpkg", ON_THE_MAP, layer="houses")
    with closing(sqlite3.connect(tmp_path / "a.gpkg", isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("DELETE FROM houses WHERE fid = 1")
        assert len(names(load_dataset(tmp_path))) == 2
