import json
from pathlib import Path

import numpy as np
import pytest
from roifile import roiwrite

from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.loading import load_dataset
from tests.data import native_writers as native
from tests.data import writers
from tests.data.formats import test_coco_panoptic, test_cvat_video, test_lab, test_maps
from tests.data.writers import PHOTOS, SQUARE, TRIANGLE, put, put_image, put_mask
from tests.maps import UTM, geotiff, write_layer

# Where the second object of the first photo is, if the file gives it no id.
PLACES = {
    writers.coco: ("instances.json", "annotation 2"),
    writers.via1: ("via_region_data.json", "region 2"),
    writers.via2_project: ("via_project.json", "region 2"),
    writers.via_csv: ("via.csv", "row 3"),
    writers.labelme: ("a.json", "shape 2"),
    writers.yolo: ("a.txt", "line 2"),
    writers.voc: ("a.xml", "object 2"),
    native.cvat: ("annotations.xml", "shape 2"),
    native.label_studio_min: ("project-1.json", "region 2"),
    native.supervisely: ("a.jpg.json", "object 2"),
    native.kaggle: ("labels.csv", "row 3"),
    native.qupath: ("a.json", "feature 2"),
}


def origins(folder):
    found = (origin for sample in load_dataset(folder).samples for origin in sample.origins)
    return [(origin.file.name, origin.place, origin.id) for origin in found]


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("write", writers.WRITERS + native.WRITERS)
def test_every_label_has_an_origin_of_its_own(tmp_path, write):
    write(tmp_path, PHOTOS)
    for sample in load_dataset(tmp_path).samples:
        assert len(set(sample.origins)) == len(sample.objects)
        assert {origin.file for origin in sample.origins} == {sample.label_file}
        assert sample.label_file.is_file()
    if write in PLACES:
        assert origins(tmp_path)[1] == (*PLACES[write], None)


@pytest.mark.parametrize("stated", [0, 4711, "a-7", None, "", True, 1.5, {"a": 1}, "\ud800", "\n"])
@pytest.mark.parametrize(
    ("write", "key", "records"),
    [
        (writers.coco, "id", lambda file: file["annotations"]),
        (native.supervisely, "id", lambda file: file["objects"]),
        (native.supervisely, "key", lambda file: file["objects"]),
        (native.qupath, "id", lambda file: file["features"]),
    ],
)
def test_a_plain_id_is_kept_as_the_file_has_it(tmp_path, write, key, records, stated):
    write(tmp_path, PHOTOS)
    name, place = PLACES[write]
    edit(next(tmp_path.rglob(name)), lambda file: records(file)[1].update({key: stated}))
    expected = (f"{key} {stated}", stated) if stated in (0, 4711, "a-7") else (place, None)
    assert origins(tmp_path)[1] == (name, *expected)


def test_skipped_and_joined_shapes_do_not_shift_the_others(tmp_path):
    put_image(tmp_path / "a.jpg")
    shapes = [
        {"points": [(1, 1)], "shape_type": "point"},
        {"points": TRIANGLE, "group_id": 0},
        {"points": [(90, 90), (99, 90), (99, 99)]},
        {"points": SQUARE, "group_id": 0},
        {"points": SQUARE},
    ]
    put(tmp_path / "a.json", {"imagePath": "a.jpg", "shapes": [s | {"label": "a"} for s in shapes]})
    assert origins(tmp_path) == [("a.json", "group_id 0", "0"), ("a.json", "shape 5", None)]


def test_a_part_of_a_photo_keeps_the_origins_of_its_objects(tmp_path):
    writers.yolo(tmp_path, PHOTOS)
    sample = load_dataset(tmp_path).samples[0]
    # The second window meets the triangle's box, but none of its pixels.
    for window in [(28, 0, 48, 32), (20, 16, 48, 32)]:
        assert [origin.place for origin in sample.cut(*window).origins] == ["line 2"]


def test_a_photo_without_a_label_file_names_none(tmp_path):
    writers.yolo(tmp_path, PHOTOS)
    put_image(tmp_path / "images/c.jpg")
    assert load_dataset(tmp_path).samples[-1].label_file is None


def test_label_studios_regions_and_panoptic_segments(tmp_path):
    native.label_studio(tmp_path / "studio", PHOTOS)
    assert origins(tmp_path / "studio")[1] == ("project-1.json", "id r1", "r1")
    test_coco_panoptic.write(tmp_path / "coco")
    [file] = (tmp_path / "coco").rglob("*.json")
    segments = json.loads(file.read_bytes())["annotations"][0]["segments_info"]
    ids = {id for *_, id in origins(tmp_path / "coco")}
    assert ids and ids < {segment["id"] for segment in segments}


def test_cvats_tracks_and_groups(tmp_path):
    body = f'<track id="7" label="cat">{test_cvat_video.box(0)}</track>'
    test_cvat_video.export(tmp_path / "video", body, [0])
    assert [each[1:] for each in origins(tmp_path / "video")] == [("track id 7", "7")]
    native.cvat(tmp_path / "photos", PHOTOS[:1])
    file = tmp_path / "photos/annotations.xml"
    file.write_text(
        file.read_text().replace('"dog"', '"cat"').replace('occluded="0', 'group_id="3')
    )
    assert origins(tmp_path / "photos") == [("annotations.xml", "group_id 3", "3")]


def test_masks_by_value_colour_patch_or_file(tmp_path):
    values = test_lab.LABELS
    colours = np.zeros((*values.shape, 3), np.uint8)
    colours[values == 1] = (200, 0, 50)
    white = np.uint8(255) * np.isin(values, (1, 300))
    cases = [
        ("masks/a.png", values, [(f"value {n}", n) for n in (1, 2, 300)]),
        ("masks/a.png", colours, [("value 200,0,50", "200,0,50")]),
        ("masks/a.png", white, [("a patch of value 255", None)] * 2),
        ("masks/a/one.png", white, [(None, None)]),
    ]
    for number, (name, pixels, expected) in enumerate(cases):
        put_image(tmp_path / f"{number}/images/a.jpg", *values.shape)
        put_mask(tmp_path / f"{number}/{name}", pixels)
        for _ in ("decoded", "cached"):
            assert origins(tmp_path / str(number)) == [(Path(name).name, *e) for e in expected]


def test_cellposes_values_and_imagejs_names(tmp_path):
    for folder in ("cellpose", "imagej"):
        test_lab.save(tmp_path / folder / "a.tif")
    np.save(tmp_path / "cellpose/a_seg.npy", {"masks": test_lab.LABELS})
    for _ in ("decoded", "cached"):
        assert origins(tmp_path / "cellpose")[2] == ("a_seg.npy", "value 300", 300)
    roiwrite(tmp_path / "imagej/a.zip", [test_lab.roi(name="0020-0020")])
    assert origins(tmp_path / "imagej") == [("a.zip", "ROI 0020-0020", "0020-0020")]


@pytest.mark.parametrize(("suffix", "place", "id"), [(".gpkg", "fid 3", 3), (".shp", "FID 2", 2)])
def test_a_maps_features_as_a_gis_numbers_them(tmp_path, suffix, place, id):
    geotiff(tmp_path / "town.tif")
    far = test_maps.moved(test_maps.ON_THE_MAP[0], test_maps.HALF_METRE)
    write_layer(tmp_path / f"houses{suffix}", [far, *test_maps.ON_THE_MAP[:2]], UTM)
    _, (_, found_place, found_id) = origins(tmp_path)
    assert found_place.endswith(place) and found_id == id


def test_an_origin_reads_as_a_place_in_a_message():
    assert str(Origin(Path("a.txt"), "line", 3)) == "a.txt, line 3"
    assert str(Origin(Path("a.roi"))) == "a.roi"
