import csv
import json
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import tifffile
from rasterio.control import GroundControlPoint

import rcnn_deploy
from rcnn_deploy import save_image
from rcnn_deploy.core import errors
from rcnn_deploy.core.measuring import scale
from rcnn_deploy.core.pictures import limits
from rcnn_deploy.core.pictures.opening import open_picture
from tests.cli.predictions import OUT
from tests.inference import toy_model
from tests.inference.footage import write_clip
from tests.maps import PLACES, geotiff, read_layer

OVERLAPPING = np.zeros((60, 90, 3), np.uint8)
OVERLAPPING[10:50, 10:50, 0], OVERLAPPING[20:50, 30:80, 1], OVERLAPPING[25:35, 25:35, 2] = (
    255,
    240,
    230,
)


def table(name="objects.csv", out=OUT):
    with (out / name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def column(key, kind=float):
    return [kind(row[key]) for row in table()]


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("order", ["little", "big"])
def test_a_geotiffs_results_agree_with_each_other_and_lie_on_it(
    predict, monkeypatch, is_large, order
):
    crs, transform = PLACES["turned"]
    geotiff(Path("a.tif"), OVERLAPPING, crs, transform, tiled=True, endianness=order)
    if is_large:
        monkeypatch.setattr(limits, "LARGE_PIXELS", 100)
    assert predict("a.tif", "--save", "csv,masks,geojson,gpkg").status == 0
    with rasterio.open(OUT / "masks/a.tif") as file:
        assert (file.crs, file.profile["tiled"]) == (crs, is_large)
        assert file.transform.almost_equals(transform)
        numbers = file.read(1)
    assert column("object_id") == [1, 2, 3] and column("label_area")[2] == 0 < column("area")[2]
    assert column("label_area") == np.bincount(numbers.ravel(), minlength=4)[1:].tolist()
    assert column("mean_1")[0] == 255 and column("mean_3")[2] == 230
    for name in ("geojson/a.geojson", "gpkg/a.gpkg"):
        _, shapes, values = read_layer(OUT / name)
        assert shapely.is_valid(shapes).all() and values["object_id"] == [1, 2, 3]
        assert values["area_m2"] == pytest.approx(column("real_area"), rel=1e-6)
    assert shapely.area(shapes) == pytest.approx(np.array(column("area")) / 4)


def test_a_stack_with_more_channels_than_the_model_sees(predict):
    stack = np.zeros((2, 5, 60, 90), np.uint8)
    stack[1, 2:], stack[:, 0] = OVERLAPPING.transpose(2, 0, 1), 7
    stated = {"axes": "TCYX", "unit": "um"}
    tifffile.imwrite("a.tif", stack, imagej=True, resolution=(4, 4), metadata=stated)
    assert predict("a.tif", "--channels", "3,4,5", "--save", "csv,masks,geojson").status == 0
    assert [(row["frame"], row["count"]) for row in table("counts.csv")] == [("0", "0"), ("1", "3")]
    assert column("mean_1") == [7] * 3 and column("mean_5")[2] == 230
    assert column("unit", str) == ["µm"] * 3
    assert column("real_area") == [area / 16 for area in column("area")]
    assert open_picture(OUT / "masks/a/frame-000001.tif").pixel_size == (0.25, 0.25, "µm")
    assert json.loads((OUT / "geojson/a/frame-000000.geojson").read_text())["features"] == []


def test_counts_include_empty_pictures_and_only_reported_classes(predict):
    toy_model.write("toy.onnx", class_names=("=1+1", "green", "count"))
    save_image("in/blank.png", toy_model.scene(red=None))
    save_image("in/full.png", OVERLAPPING)
    assert predict("in", "--save", "csv", "--keep", "=1+1,count").status == 0
    rows = table("counts.csv")
    assert list(rows[0])[3:] == ["count", "truncated", "count_=1+1", "count_count"]
    by_source = {row["source"]: list(row.values())[3:] for row in rows}
    assert by_source["in/blank.png"] == list("0000") and by_source["in/full.png"] == list("2111")


def test_a_given_pixel_size_measures_a_video_and_makes_another_run(predict):
    write_clip(Path("clip.mp4"), 2)
    for size in ("2mm", "2 mm", "3mm"):
        assert predict("clip.mp4", "--save", "csv", "--pixel-size", size, "--out", OUT).status == 0
    assert [path.name for path in OUT.glob("earlier*")] == ["earlier-1"]
    assert column("real_area") == [area * 9 for area in column("area")] and all(
        column("mean_1", str)
    )
    refused = predict("clip.mp4", "--pixel-size", "0.65")
    assert refused.status == 2 and "with its unit" in refused.err


def test_a_layer_that_was_corrected_is_kept(predict):
    arguments = ("in", "--save", "geojson,gpkg", "--out", OUT)
    for _ in range(2):
        assert predict(*arguments).status == 0
    assert not (OUT / "earlier-1").exists()
    (OUT / "gpkg/a.gpkg").write_text("corrected")
    assert predict(*arguments).status == 0
    assert (OUT / "earlier-1/gpkg/a.gpkg").read_text() == "corrected"


def test_without_the_geo_extra(predict, monkeypatch):
    geotiff(Path("a.tif"), OVERLAPPING)
    for module in (errors, scale):
        monkeypatch.setattr(module, "find_spec", lambda name: None if name == "rasterio" else name)
    for kind in ("geojson", "gpkg"):
        refused = predict("a.tif", "--save", kind)
        assert refused.status == 2 and "'geo' extra" in refused.err and not OUT.exists()
    done = predict("a.tif", "--save", "csv,masks")
    assert done.status == 0 and "'geo' extra" in done.err and column("unit", str) == [""] * 3
    assert open_picture(OUT / "masks/a.tif").is_georeferenced
    assert predict("in", "--save", "geojson").status == 0


def test_pages_that_are_taken_for_channels_are_all_measured_and_count_as_one_picture(predict):
    tifffile.imwrite("a.tif", np.stack([OVERLAPPING[..., 0], np.full((60, 90), 255, np.uint8)]))
    events = []
    rcnn_deploy.predict("toy.onnx", "a.tif", save="csv", channels=2, progress=events.append)
    assert column("mean_2") == [255] * 3
    assert {event.total for event in events if str(event) == "Predicting"} == {1}


def test_a_later_series_with_more_channels_has_all_its_means(predict):
    with tifffile.TiffWriter("a.ome.tif") as file:
        file.write(np.zeros((20, 20), np.uint8))
        file.write(OVERLAPPING)
    assert predict("a.ome.tif", "--save", "csv").status == 0
    assert column("mean_3")[2] == 230


@pytest.mark.parametrize("kind", ["geojson", "gpkg"])
@pytest.mark.parametrize(
    ("name", "sidecar"),
    [("a.tif", "a.tfw"), ("a.jpg", "a.JGW"), ("a.png", "a.wld"), ("a.png", "a.png.aux.xml")],
)
def test_a_picture_that_only_another_file_places_gets_no_layer_in_pixels(
    predict, kind, name, sidecar
):
    save_image(name, OVERLAPPING)
    Path(sidecar).write_text("<PAMDataset><GeoTransform>1, 2, 0, 3, 0, -2</GeoTransform>")
    refused = predict(name, "--save", kind)
    assert refused.status == 2 and sidecar in refused.err and not OUT.exists()


def test_other_georeferences_that_give_no_longitude(predict):
    points = [GroundControlPoint(*corner, *corner) for corner in ((0, 0), (0, 9), (9, 0))]
    geotiff(Path("a.tif"), OVERLAPPING, transform=None, gcps=points)
    assert "gdalwarp" in predict("a.tif", "--save", "gpkg").err
    geotiff(Path("b.tif"), OVERLAPPING, crs=None)
    Path("b.tfw").write_text("A file's own georeference comes first.")
    done = predict("b.tif", "--save", "geojson")
    assert done.status == 0 and "names no coordinate system" in " ".join(done.err.split())
    save_image("c.png", OVERLAPPING)
    Path("c.png.aux.xml").write_text("<PAMDataset><PAMRasterBand/></PAMDataset>")
    assert predict("c.png", "--save", "geojson").status == 0
