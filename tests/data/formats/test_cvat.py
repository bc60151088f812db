import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset, survey_dataset
from tests.data import native_writers, writers
from tests.data.writers import PHOTOS, mask_of, noted, objects, put, put_image, put_mask

BOX = '<box label="cat" xtl="10" ytl="12" xbr="30" ybr="18" {}/>'
POLYGON = '<polygon label="cat" points="2,2;8,2;8,6;2,6" {}/>'
MASK = '<mask label="cat" rle="{}" left="20" top="5" width="{}" height="{}" {}/>'


def document(body, meta=""):
    return f"<annotations><version>1.1</version><meta>{meta}</meta>{body}</annotations>"


def image(shapes, name="a.jpg", more=""):
    return f'<image name="{name}" width="48" height="32" {more}>{shapes}</image>'


def load(folder, shapes, meta="", **options):
    put_image(folder / "images/a.jpg")
    put(folder / "annotations.xml", document(image(shapes), meta))
    return load_dataset(folder, ReadOptions(**options))


def first_mask(dataset):
    return mask_of(dataset.samples[0].instances[0], dataset.samples[0])


def test_a_box_turns_clockwise_about_its_centre(tmp_path):
    dataset = load(tmp_path, BOX.format('rotation="90.00"'))
    assert not dataset.has_masks and objects(dataset) == [("cat", pytest.approx((17, 5, 23, 25)))]
    mask = first_mask(load(tmp_path, BOX.format('rotation="45"') + POLYGON.format("")))
    assert mask[20, 25] and not mask[9, 25]


def test_an_ellipse_turns_clockwise(tmp_path):
    shape = '<ellipse label="cat" cx="20" cy="15" rx="12" ry="3" rotation="45"/>'
    mask = first_mask(load(tmp_path, shape))
    assert mask[21, 26] and not mask[8, 26] and mask.sum() == pytest.approx(113, abs=6)


@pytest.mark.parametrize("size", [(3, 2), (2, 1)])
def test_a_masks_runs_go_along_the_rows_of_its_window(tmp_path, size):
    mask = first_mask(load(tmp_path, MASK.format("0, 2, 3, 1", *size, "")))
    assert np.argwhere(mask).tolist() == [[5, 20], [5, 21], [6, 22]]


def test_runs_that_dont_fill_their_window_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"a\.jpg in .* don't add up to 5x5"):
        load(tmp_path, MASK.format("0, 2, 3, 1", 5, 5, ""))


def test_a_group_of_one_class_is_one_object_and_its_box_adds_nothing(tmp_path):
    group = 'group_id="3"'
    grouped = POLYGON.format(group) + MASK.format("0, 6", 3, 2, group) + BOX.format(group)
    others = POLYGON.format(group).replace("cat", "dog") + POLYGON.format('group_id="0"') * 2
    dataset = load(tmp_path, grouped + others)
    small = (2, 2, 8, 6)
    assert objects(dataset) == [("cat", (2, 2, 23, 7)), ("dog", small), *[("cat", small)] * 2]
    assert first_mask(dataset).sum() == 24 + 6


def test_a_plain_box_among_masks_stops_as_in_cvats_coco_export(tmp_path):
    with pytest.raises(InputError, match="--plain-boxes"):
        load(tmp_path, BOX.format("") + POLYGON.format(""))


def test_only_shapes_with_an_area_are_objects_and_classes(tmp_path):
    kinds = {"zebra": "any", "night": "tag", "pose": "skeleton", "cat": "polygon"}
    labels = "".join(f"<label><name>{n}</name><type>{t}</type></label>" for n, t in kinds.items())
    labels += "<label><name>nose</name><type>any</type><parent>pose</parent></label>"
    shapes = '<tag label="night"/><polyline label="cat" points="1,1;9,1;9,9"/><cuboid label="cat"/>'
    dataset = load(tmp_path, shapes + POLYGON.format(""), f"<task><labels>{labels}</labels></task>")
    assert dataset.class_names == ("zebra", "cat") and len(objects(dataset)) == 1
    assert noted(dataset, "Points and lines") == noted(dataset, "Cuboids") == 1


def test_a_projects_subsets_are_folders_and_splits(tmp_path):
    subsets = ["Train", "Validation", "default"]
    for subset in subsets:
        put_image(tmp_path / "images" / subset / "frame_000001.PNG")
    body = "".join(image(BOX.format(""), "frame_000001", f'subset="{s}"') for s in subsets)
    put(tmp_path / "annotations.xml", document(body))
    dataset, splits = survey_dataset(tmp_path, ReadOptions())
    assert [sample.path.parent.name for sample in dataset.samples] == subsets
    assert splits == ["train", "val", None]


def test_the_xml_wins_over_pictures_of_its_classes(tmp_path):
    put_mask(tmp_path / "masks/a.png", np.full((32, 48, 3), (200, 0, 0), np.uint8))
    dataset = load(tmp_path, POLYGON.format("") + MASK.format("0, 6", 3, 2, ""))
    assert objects(dataset) == [("cat", (2, 2, 8, 6)), ("cat", (20, 5, 23, 7))]


@pytest.mark.parametrize(
    ("write", "name"),
    [
        (native_writers.cvat, "cvat"),
        (native_writers.label_studio, "label-studio"),
        (native_writers.supervisely, "supervisely"),
        (native_writers.kaggle, "run-length"),
    ],
)
def test_an_export_beside_a_tools_own_file_is_read_unless_that_is_chosen(tmp_path, write, name):
    write(tmp_path, PHOTOS[:1])
    writers.coco(tmp_path / "export", PHOTOS[1:])
    dataset = load_dataset(tmp_path)
    assert len(objects(dataset)) == 1 and noted(dataset, f"--data-format {name}") == 1
    assert len(objects(load_dataset(tmp_path, ReadOptions(data_format=name)))) == 2
