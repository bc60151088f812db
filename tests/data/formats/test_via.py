import base64
import json
import math

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset
from tests.data import writers
from tests.data.writers import PHOTOS, Photo, noted, objects, put, put_image

RECT = {"name": "rect", "x": 2, "y": 3, "width": 10, "height": 5}


@pytest.fixture
def load(tmp_path):
    def run(attributes, shapes=None, **options):
        put_image(tmp_path / "a.jpg")
        regions = [
            {"shape_attributes": shape, "region_attributes": values}
            for shape, values in zip(shapes or [RECT] * len(attributes), attributes, strict=True)
        ]
        put(tmp_path / "via_project.json", {"a": {"filename": "a.jpg", "regions": regions}})
        return load_dataset(tmp_path, ReadOptions(**options))

    return run


def names(dataset):
    return [name for name, _ in objects(dataset)]


def test_every_shape(load):
    shapes = [
        RECT,
        {"name": "circle", "cx": 20, "cy": 15, "r": 6},
        {"name": "ellipse", "cx": 20, "cy": 15, "rx": 9, "ry": 3, "theta": math.pi / 2},
        {"name": "polyline", "all_points_x": [30, 48, 48], "all_points_y": [1, 1, 32]},
        {"name": "polyline", "all_points_x": [1, 9], "all_points_y": [1, 9]},
        {"name": "point", "cx": 5, "cy": 5},
    ]
    dataset = load([{}] * 6, shapes)
    expected = [(2, 3, 12, 8), (14, 9, 26, 21), (17, 6, 23, 24), (30, 1, 48, 32)]
    assert [box for _, box in objects(dataset)] == [pytest.approx(box) for box in expected]
    assert dataset.has_masks and noted(dataset, "Points") == 2 and noted(dataset, "filled") == 1


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ([{}, {"name": ""}], ["object", "object"]),
        ([{"Tier": " cat\n"}, {"Tier": 7}], ["cat", "7"]),
        ([{"k": {"cat": True, "dog": False}}, {"k": {"dog": True}}], ["cat", "dog"]),
        ([{"k": "cat", "blurred": "yes"}, {"k": "dog", "blurred": "no"}], ["cat", "dog"]),
        ([{"k": "cat", "copy": "cat"}, {"k": "dog", "copy": "dog"}], ["cat", "dog"]),
        ([{"k": "cat", "note": "asleep"}, {"k": "dog"}, {"k": "dog"}, {}], ["cat", "dog", "dog"]),
        ([{"k": "cat", "id": n} for n in range(21)], ["cat"] * 21),
    ],
)
def test_the_class_attribute_is_found(load, attributes, expected):
    dataset = load(attributes)
    assert names(dataset) == expected
    assert noted(dataset, "no class") == len(attributes) - len(expected)


@pytest.mark.parametrize(
    "attributes",
    [
        [{"k": "cat", "colour": "red"}],
        [{"k": "cat"}, {"k": "cat"}, {"human": "face"}],
        [{"k": "cat"}, {}, {}],
        [{"k": {"cat": True, "dog": True}}],
    ],
)
def test_an_unclear_class_attribute_stops(load, attributes):
    with pytest.raises(InputError, match="--class-attribute"):
        load(attributes)
    assert set(names(load(attributes, class_attribute="none"))) == {"object"}


def test_a_chosen_attribute_is_checked(load):
    attributes = [{"kind": "cat", "colour": {"red": True, "white": True}}]
    assert names(load(attributes, class_attribute="kind")) == ["cat"]
    with pytest.raises(InputError, match="Did you mean kind"):
        load(attributes, class_attribute="Kind")
    with pytest.raises(InputError, match="both 'red' and 'white'"):
        load(attributes, class_attribute="colour")


def test_an_embedded_image(tmp_path):
    text = base64.b64encode(put_image(tmp_path / ".a.jpg").read_bytes()).decode()
    image = {"filename": "a.jpg", "base64_img_data": f"data:image/jpeg;base64,{text}"}
    put(tmp_path / "via.json", {"a": image | {"regions": [{"shape_attributes": RECT}]}})
    assert load_dataset(tmp_path).samples[0].width == 48


def test_an_attribute_that_no_object_has(load):
    with pytest.raises(InputError, match="no object has the attribute 'kind'"):
        load([{}], class_attribute="kind")


def test_csv_as_a_spreadsheet_saves_it(tmp_path):
    put_image(tmp_path / "a.jpg")
    shape = json.dumps(RECT).replace('"', '""')
    header = "Region_Attributes ; #filename ; REGION_SHAPE_ATTRIBUTES"
    put(tmp_path / "a.csv", f'Cats\n{header}\n"{{""k"": ""cat""}}"; a.jpg; "{shape}"\n;;\n')
    assert objects(load_dataset(tmp_path)) == [("cat", (2, 3, 12, 8))]


def test_the_order_of_keys_changes_nothing(tmp_path):
    regions = [{"shape_attributes": RECT}]
    names = [put_image(tmp_path / f"{stem}.jpg").name for stem in "ba"]
    put(tmp_path / "via.json", {name: {"filename": name, "regions": regions} for name in names})
    assert [sample.path.stem for sample in load_dataset(tmp_path).samples] == ["a", "b"]


def test_a_shape_with_no_name_is_known_by_its_keys(load):
    shapes = [
        {"all_points_x": [30, 48, 48], "all_points_y": [1, 1, 32]},
        {"x": 2, "y": 3, "width": 10, "height": 5},
        {"cx": 20, "cy": 15, "r": 6},
        {"cx": 20, "cy": 15, "rx": 9, "ry": 3},
    ]
    expected = [(30, 1, 48, 32), (2, 3, 12, 8), (14, 9, 26, 21), (11, 12, 29, 18)]
    assert [box for _, box in objects(load([{}] * 4, shapes))] == list(map(pytest.approx, expected))


@pytest.mark.parametrize("write", [writers.via1, writers.via2_project, writers.via_csv])
def test_an_image_with_no_regions_is_not_labelled_yet(tmp_path, write):
    write(tmp_path, [*PHOTOS, Photo("c", 32, 48, []), Photo("gone", 32, 48, [])])
    (tmp_path / "gone.jpg").unlink()
    dataset = load_dataset(tmp_path)
    assert len(dataset) == noted(dataset, "not labelled yet") == 2 and len(dataset.problems) == 1


def test_a_file_attribute_makes_an_empty_image_background(load, tmp_path):
    put_image(tmp_path / "b.jpg")
    put_image(tmp_path / "c.jpg")
    image = {"filename": "b.jpg", "regions": [], "file_attributes": {"Background": "yes"}}
    put(tmp_path / "more.json", {"a": {"filename": "a.jpg", "regions": []}, "b": image})
    header = "filename,file_attributes,region_shape_attributes,region_attributes"
    put(tmp_path / "more.csv", f'{header}\nc.jpg,"{{""background"": true}}",{{}},{{}}\n')
    dataset = load([{}])
    assert len(dataset) == 3 and noted(dataset, "count as background") == 2
    assert not noted(dataset, "not labelled yet")


def test_a_project_with_no_regions_at_all_says_so(load):
    with pytest.raises(InputError, match=r"no usable object.*not labelled yet"):
        load([])
