"""The checks and limits that every format shares, shown through COCO."""

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.files import limits
from rcnn_deploy.data.loading import ReadOptions, load_dataset
from tests.data.writers import SQUARE, flat, noted, objects, put, put_image

GOOD = {"segmentation": [flat(SQUARE)]}


@pytest.fixture
def load(tmp_path):
    def run(*annotations, names=("cat",), **options):
        put_image(tmp_path / "a.jpg")
        document = {
            "images": [{"id": 1, "file_name": "a.jpg"}],
            "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
            "annotations": [{"image_id": 1, "category_id": 0} | a for a in annotations],
        }
        return load_dataset(put(tmp_path / "a.json", document), ReadOptions(**options))

    return run


@pytest.mark.parametrize(
    ("annotation", "words"),
    [
        ({"bbox": [5, 5, 0, 9]}, "no area"),
        ({"bbox": [5, 5, -3, 9]}, "no area"),
        ({"bbox": [60, 5, 9, 9]}, "outside their image were skipped"),
        ({"segmentation": [[1, 1, 9, 9]]}, "no area"),
        ({"segmentation": [[1, 1, 5, 5, 9, 9]]}, "no area"),
        ({"segmentation": [[-20, 10, 10, -20, -20, -20]]}, "outside their image were skipped"),
        ({"segmentation": {"size": [32, 48], "counts": [1536]}}, "no area"),
        ({"keypoints": [1, 1, 2]}, "Points and lines"),
        ({"image_id": 2, **GOOD}, "doesn't list"),
    ],
)
def test_an_unusable_object_is_counted_and_named(load, annotation, words):
    dataset = load(GOOD, annotation)
    assert len(objects(dataset)) == 1 and noted(dataset, words) == 1
    assert all("a.j" in file for problem in dataset.problems for file in problem.files)
    with pytest.raises(InputError, match=f"no usable object.*{words}"):
        load(annotation)


def test_a_box_is_that_of_the_part_inside_the_image(load):
    dataset = load({"segmentation": [[-20, 0, 20, 20, -20, 20]]})
    assert objects(dataset) == [("cat", (0, 10, 20, 20))] and noted(dataset, "clipped") == 1


def test_vertices_on_the_far_edge_are_inside(load):
    dataset = load({"segmentation": [[0, 0, 48, 0, 48, 32, 0, 32]]})
    assert dataset.samples[0].instances[0].mask_crop(32, 48)[0].shape == (32, 48)
    assert not dataset.problems


def test_boxes_among_masks_need_a_choice(load):
    mixed = (GOOD, {"bbox": [2, 2, 4, 6], "segmentation": []}, {"bbox": [9.6, 2, 0.3, 6]})
    with pytest.raises(InputError, match=r"2 have only a box, in .*a\.jpg.*--plain-boxes"):
        load(*mixed)
    assert not load(*mixed, boxes_only=True).has_masks
    filled = load(*mixed, plain_boxes="fill").samples[0].instances
    assert [instance.mask_crop(32, 48)[0].sum() for instance in filled] == [14 * 16, 24, 6]


def test_fractions_are_not_taken_for_pixels(load):
    with pytest.raises(InputError, match="fractions"):
        load({"bbox": [0.1, 0.2, 0.5, 0.5]})


def test_a_no_break_space_makes_no_new_class(load):
    assert load(GOOD, names=["sea\xa0lion", "sea  lion"]).class_names == ("sea lion",)


def test_class_names_are_tidied_and_near_twins_noted(load):
    dataset = load(GOOD, names=[" caf\u00e9", "cafe\u0301 ", "Café", "_background_"])
    assert dataset.class_names == ("café", "Café") and noted(dataset, "only in case") == 2


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ([GOOD] * (limits.MAX_OBJECTS + 1), "10,001 objects"),
        ([{"segmentation": [[1, 2] * (limits.MAX_POINTS + 1)]}], "100,001 points"),
        ([{"segmentation": [[0, 0, 900_000, 9, 0, 20] * 2]}], "outline"),
        ([{"segmentation": [[0, 0, 1e12, 9, 0, 20]]}], "coordinate"),
        ([{"segmentation": [[0, 0, float("nan"), 9, 5, 20]]}], "coordinate"),
        ([{"segmentation": {"size": [99_999, 99_999], "counts": "0"}}], "pixels"),
    ],
)
def test_limits_on_objects(load, annotations, words):
    with pytest.raises(InputError, match=words):
        load(*annotations)


@pytest.mark.parametrize(
    ("names", "words"),
    [(["x" * 501], "characters"), (["\x1b[2J"], "control"), (map(str, range(5001)), "5,001")],
)
def test_limits_on_classes(load, names, words):
    with pytest.raises(InputError, match=words):
        load(GOOD, names=names)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("a.json", limits.MAX_JSON_BYTES),
        ("a.xml", limits.MAX_TEXT_BYTES),
        ("a.yaml", limits.MAX_YAML_BYTES),
    ],
)
def test_limits_on_file_size(tmp_path, name, size):
    with (tmp_path / name).open("wb") as sparse:
        sparse.truncate(size + 1)
    with pytest.raises(InputError, match="over the limit"):
        load_dataset(tmp_path / name)


ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10 if n else "ha"}">' for n in range(10))
ALIASES = "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9 if n else 1}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.json", "[" * 200_000, "nested"),
        ("a.yaml", "- " * 5000, "nested"),
        ("a.yaml", ALIASES + "names: [*a11]", "names.0"),
        ("a.xml", f"<!DOCTYPE a [{ENTITIES}]><annotation>&e9;</annotation>", "not valid XML"),
        ("a.xml", "<a>" * 100_000 + "</a>" * 100_000, "Found no"),
    ],
    ids=["json", "yaml", "yaml aliases", "xml entities", "xml"],
)
def test_limits_on_nesting(tmp_path, name, text, words):
    with pytest.raises(InputError, match=words):
        load_dataset(put(tmp_path / name, text))
