import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import load_dataset
from tests.data import writers
from tests.data.writers import PHOTOS, coco_document, noted, objects, put, put_image, rle_list


@pytest.fixture
def load(tmp_path):
    writers.coco(tmp_path, PHOTOS)

    def run(document):
        return load_dataset(put(tmp_path / "annotations/instances.json", document))

    return run


def crowds(dataset):
    return [instance.crowd for sample in dataset.samples for instance in sample.instances]


def test_parts_make_one_object_whatever_its_stated_box(load):
    document = coco_document(PHOTOS)
    document["annotations"][0]["segmentation"] += [[2, 25, 8, 25, 8, 30], [1, 1]]
    document["annotations"][0]["bbox"] = [20, 20, 5, 5]
    dataset = load(document)
    assert objects(dataset)[0] == ("cat", (2, 4, 24, 30))
    assert noted(dataset, "under 3 points") == noted(dataset, "Stated boxes") == 1


def test_numbers_as_text_and_a_polygon_without_its_outer_list(load):
    document = coco_document(PHOTOS)
    first = document["annotations"][0]
    first |= {"image_id": "0", "category_id": "0", "segmentation": first["segmentation"][0]}
    assert objects(load(document)) == objects(load(coco_document(PHOTOS)))


@pytest.mark.parametrize(
    ("zero", "expected"),
    [
        ({"name": "pets", "supercategory": "none"}, ("cat", "dog")),
        ({"name": "dog", "supercategory": "none"}, ("dog", "cat")),
        ({"name": "_background_"}, ("cat", "dog")),
        ({"name": "bird"}, ("bird", "cat", "dog")),
    ],
)
def test_an_unused_category_zero(load, zero, expected):
    document = coco_document(PHOTOS)
    for record in document["annotations"]:
        record["category_id"] += 1
    real = [c | {"id": c["id"] + 1, "supercategory": "pets"} for c in document["categories"]]
    dataset = load(document | {"categories": [zero | {"id": 0}, *real]})
    assert dataset.class_names == expected
    assert [name for name, _ in objects(dataset)] == ["cat", "dog", "dog"]


def test_a_crowd_stays_one_unless_cvat_wrote_it_or_all_are(load):
    document = coco_document(PHOTOS)
    mask = coco_document(PHOTOS, rle=rle_list)["annotations"][0] | {"iscrowd": 1}
    document["annotations"][0] = mask
    assert crowds(load(document)) == [True, False, False]
    mask["attributes"] = {"occluded": False}
    assert crowds(load(document)) == [False] * 3
    everything = [record | {"iscrowd": 1} for record in coco_document(PHOTOS)["annotations"]]
    assert crowds(load(document | {"annotations": everything})) == [False] * 3


def test_cvats_turned_rectangle_gets_the_box_around_it(load):
    document = coco_document(PHOTOS, masks=False)
    document["annotations"][0] |= {"bbox": [10, 12, 20, 4], "attributes": {"rotation": 90}}
    assert objects(load(document))[0][1] == pytest.approx((18, 4, 22, 24))


def test_runs_of_no_length_do_not_widen_the_box(load):
    document = coco_document(PHOTOS)
    counts = [3, 0, 32 * 5 - 1, 4, 32 * 48 - 166, 0]
    document["annotations"][0]["segmentation"] = {"size": [32, 48], "counts": counts}
    assert objects(load(document))[0][1] == (5, 2, 6, 6)


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        ("annotations", {"category_id": 9}, r"a\.jpg .* unknown class id 9"),
        ("annotations", {"bbox": [1, 2, "x", 4]}, r"annotations\.0\.bbox\.2 is 'x'"),
        ("annotations", {"segmentation": [[1, 2, 3, 4, 5, 6, 7]]}, "odd number"),
        ("annotations", {"segmentation": {"size": [48, 32], "counts": [1536]}}, "height, width"),
        ("annotations", {"segmentation": {"size": [32, 48], "counts": [9, 9]}}, "add up"),
        ("annotations", {"segmentation": {"size": [32, 48], "counts": "~~"}}, "run-length text"),
        ("images", {"id": 1}, "image id 1 is both"),
        ("categories", {"id": 3}, "category id 3 is both"),
    ],
)
def test_errors_name_the_place(load, part, change, words):
    document = coco_document(PHOTOS)
    document[part][0] |= change
    with pytest.raises(InputError, match=words):
        load(document)


@pytest.mark.parametrize("number", [float("inf"), float("-inf"), float("nan"), None])
def test_a_box_that_is_no_number_costs_only_its_object(load, number):
    for masks, left in ((False, ["dog", "dog"]), (True, ["cat", "dog", "dog"])):
        document = coco_document(PHOTOS, masks)
        document["annotations"][0]["bbox"][2] = number
        dataset = load(document)
        assert [name for name, _ in objects(dataset)] == left
        told = [file for problem in dataset.problems for file in problem.files]
        assert [file[:5] for file in told] == ([] if masks else ["a.jpg"])


def test_an_unused_first_category_is_a_class_where_none_has_a_parent(tmp_path):
    put_image(tmp_path / "a.jpg")
    document = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "annotations": [{"image_id": 1, "category_id": 2, "bbox": [1, 1, 9, 9]}],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    assert load_dataset(put(tmp_path / "labels.json", document)).class_names == ("cat", "dog")
