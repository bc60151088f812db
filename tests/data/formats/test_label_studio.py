import base64

import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import load_dataset
from tests.data.native_writers import brush
from tests.data.writers import mask_of, noted, objects, put, put_image, put_mask

BOX = {"x": 25, "y": 20, "width": 25, "height": 20}
PIXELS = (20, 8, 40, 16)


def result(value, **more):
    return {"original_width": 80, "original_height": 40, "value": value} | more


def boxed(name, **more):
    return {"result": [result(BOX | {"rectanglelabels": [name]})]} | more


def task(*annotations, image="a.jpg", **more):
    return {"data": {"photo": image}, "annotations": annotations} | more


def load(folder, tasks, images=("a.jpg",)):
    for name in images:
        put_image(folder / name, 40, 80)
    put(folder / "project.json", tasks)
    return load_dataset(folder)


def regions(folder, *results):
    return load(folder, [task({"result": results})])


def first_mask(dataset):
    return mask_of(dataset.samples[0].instances[0], dataset.samples[0])


def test_a_rectangle_turns_about_its_first_corner_in_pixels(tmp_path):
    dataset = regions(tmp_path, result(BOX | {"rotation": 90, "rectanglelabels": ["cat"]}))
    assert not dataset.has_masks and objects(dataset) == [("cat", pytest.approx((12, 8, 20, 28)))]


def test_an_ellipse_is_given_by_its_centre(tmp_path):
    oval = {"x": 50, "y": 50, "radiusX": 20, "radiusY": 10, "rotation": 90}
    dataset = regions(tmp_path, result(oval | {"ellipselabels": ["cat"]}))
    assert dataset.has_masks and objects(dataset) == [("cat", pytest.approx((36, 4, 44, 36)))]


@pytest.mark.parametrize("peak", [2, 153, 255])
def test_a_brush_ends_at_half_of_its_strength(tmp_path, peak):
    alpha = np.zeros((40, 80), np.uint8)
    alpha[4:12, 9:31] = peak // 3
    alpha[5:11, 10:30] = peak
    dataset = regions(tmp_path, result({"rle": brush(alpha), "brushlabels": ["cat"]}))
    assert np.array_equal(first_mask(dataset), alpha == peak)


def test_a_brush_in_listed_values_counts_only_their_alpha(tmp_path):
    listed = [255, 0, 0, 0, 0, 0, 0, 200, 9, 9, 9, 255]
    bits = f"{12_800:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}"
    bits += f"110{3:08b}{0:08b}" + f"001{11:04b}" + "".join(f"{value:08b}" for value in listed)
    bits += f"111{12_800 - 17:016b}{0:08b}"
    packed = np.packbits([int(bit) for bit in bits]).tolist()
    dataset = regions(tmp_path, result({"rle": packed, "brushlabels": ["cat"]}))
    assert np.argwhere(first_mask(dataset)).tolist() == [[0, 2], [0, 3]]
    for damaged in (packed[:-1], packed[:9], [], brush(np.ones((4, 4), np.uint8))):
        with pytest.raises(InputError, match="brush mask that is damaged, or not of a 80x40"):
            regions(tmp_path, result({"rle": damaged}))


def test_a_bitmask_is_its_opaque_pixels(tmp_path):
    black = np.zeros((40, 80, 4), np.uint8)
    black[8:16, 20:40, 3] = 255
    put_mask(tmp_path / ".m.png", black)
    url = "data:image/png;base64," + base64.b64encode((tmp_path / ".m.png").read_bytes()).decode()
    dataset = regions(tmp_path, result({"imageDataURL": url, "bitmasklabels": ["cat"]}))
    assert dataset.has_masks and objects(dataset) == [("cat", PIXELS)]


def test_the_results_of_one_region_are_one_object(tmp_path):
    about = [{}, {"labels": ["cat"]}, {"choices": ["blurred"]}, {"text": ["a note"]}]
    point = {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["nose"]}
    others = [result(point), {"value": {"choices": ["night"]}}, {"type": "relation", "labels": []}]
    dataset = regions(tmp_path, *(result(BOX | more, id="r") for more in about), *others)
    assert objects(dataset) == [("cat", PIXELS)] and noted(dataset, "Points and lines") == 1
    row = {f"c{index}": [result(None) | BOX | more] for index, more in enumerate(about)}
    row |= {"image": "a.jpg", "id": 1, "annotator": 1, "annotation_id": 1}
    assert objects(load(tmp_path, [row])) == [("cat", PIXELS)]


def test_regions_are_one_class_if_none_is_named_and_cant_have_two(tmp_path):
    assert objects(regions(tmp_path, result(BOX))) == [("object", PIXELS)]
    with pytest.raises(InputError, match="several labels: cat, dog"):
        regions(tmp_path, result(BOX | {"rectanglelabels": ["dog", "cat"]}))


def test_only_submitted_annotations_are_labels(tmp_path):
    tasks = [
        task(boxed("cat"), boxed("dog", was_cancelled=True), predictions=[boxed("bird")]),
        task({"result": []}, image="empty.jpg"),
        task(image="guessed.jpg", predictions=[boxed("bird")], drafts=[boxed("bird")]),
        task({"result": [], "was_cancelled": True}, image="skipped.jpg"),
    ]
    dataset = load(tmp_path, tasks, [each["data"]["photo"] for each in tasks])
    assert [sample.path.name for sample in dataset.samples] == ["a.jpg", "empty.jpg"]
    assert objects(dataset) == [("cat", PIXELS)] and noted(dataset, "no submitted annotation") == 2
    assert not noted(dataset, "no label file mentions")
    with pytest.raises(InputError, match=r"no submitted annotation were skipped: .*guessed\.jpg"):
        load(tmp_path, tasks[2:3])


def test_tasks_that_wait_for_labels_dont_hide_the_masks_beside_them(tmp_path):
    put_mask(tmp_path / "masks/a.png", np.full((40, 80), 255, np.uint8))
    assert objects(load(tmp_path, [task(predictions=[boxed("cat")])])) == [
        ("object", (0, 0, 80, 40))
    ]


def test_of_several_annotations_the_ground_truth_or_the_latest_counts(tmp_path):
    old, new = boxed("cat", updated_at="2024-01-09T10:00Z"), boxed("dog", updated_at="2024-02-01")
    dataset = load(tmp_path, [task(new, old)])
    assert objects(dataset) == [("dog", PIXELS)] and noted(dataset, "several annotations") == 1
    assert objects(load(tmp_path, [task(old | {"ground_truth": True}, new)])) == [("cat", PIXELS)]


def test_json_min_has_a_row_for_each_annotation_and_for_each_task_without(tmp_path):
    def row(number, image, annotation, name=None):
        regions = {"label": [result(None) | BOX | {"rectanglelabels": [name]}]} if name else {}
        return {"id": number, "image": image, "annotator": 1, "annotation_id": annotation} | regions

    rows = [row(1, "a.jpg", 1, "cat"), row(1, "a.jpg", 2, "dog"), row(2, "b.jpg", None)]
    dataset = load(tmp_path, rows, ["a.jpg", "b.jpg"])
    assert objects(dataset) == [("dog", PIXELS)] and len(dataset.samples) == 1


@pytest.mark.parametrize(
    ("address", "file"),
    [
        ("/data/upload/3/0f3a9c1e-a.jpg", "images/0f3a9c1e-a.jpg"),
        ("/data/upload/3/0f3a9c1e-a.jpg", "a.jpg"),
        ("/data/upload/3/0f3a9c1e-IMG_7_2.jpg", "photos/IMG 7 (2).jpg"),
        ("/data/local-files/?d=home%5Cday2%5Cmy%20a.jpg", "day2/my a.jpg"),
        ("http://localhost:8080/data/local-files/?d=day2/a.jpg", "day2/a.jpg"),
        ("s3://bucket/day2/a.jpg", "day2/a.jpg"),
        ("https://example.com/day2/a.jpg?signature=x.png", "day2/a.jpg"),
    ],
)
def test_an_address_finds_its_image(tmp_path, address, file):
    namesake = ["day1/a.jpg"] if "day2" in file else []
    dataset = load(tmp_path, [task(boxed("cat"), image=address)], [file, *namesake])
    assert [sample.path for sample in dataset.samples] == [tmp_path / file]


def test_an_embedded_image_is_used(tmp_path):
    content = base64.b64encode(put_image(tmp_path / ".a.jpg", 40, 80).read_bytes()).decode()
    tasks = [
        {"data": {"image": f"data:image/jpeg;base64,{content}"}, "annotations": [boxed("cat")]}
    ]
    assert objects(load(tmp_path, tasks, [])) == [("cat", PIXELS)]


@pytest.mark.parametrize("stated", [(80, 40), (160, 80), (1, 1), (None, None)])
def test_percentages_are_of_the_upright_photo(tmp_path, stated):
    put_image(tmp_path / "a.jpg", 80, 40, orientation=6)
    region = result(BOX, original_width=stated[0], original_height=stated[1])
    assert objects(load(tmp_path, task({"result": [region]}), [])) == [("object", PIXELS)]


@pytest.mark.parametrize("data", [{"video": "a.mp4"}, {"left": "a.jpg", "right": "b.jpg"}])
def test_a_task_needs_one_image(tmp_path, data):
    with pytest.raises(InputError, match=r"task 1 has (no|2) images"):
        load(tmp_path, [task(boxed("cat"), data=data)])
