"""Files that the labelling tools wrote themselves."""

import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset, load_splits, survey_dataset
from tests.data.writers import decode, mask_of, noted, objects, put_image


@pytest.fixture
def data(shared):
    return shared / "data"


@pytest.mark.parametrize(
    ("folder", "images", "instances", "classes", "has_masks"),
    [
        ("food", 110, 441, 3, True),
        ("balloon/val", 13, 50, 1, True),
        ("coco", 20, 253, 80, True),
        ("coco/annotations/instances_val2017.json", 20, 253, 80, True),
        ("aerial/atlanta.geojson", 1, 43, 1, True),
        ("pedestrians", 140, 347, 1, True),
        ("formats/cvat/polygons", 6, 29, 23, True),
        ("formats/label_studio/coco_polygons_windows", 17, 52, 5, True),
        ("formats/labelimg", 15, 15, 1, False),
        ("formats/labelme/bbox_detection", 3, 9, 3, False),
        ("formats/labelme/export_coco", 3, 12, 20, True),
        ("formats/labelme/export_voc", 3, 12, 20, True),
        ("formats/labelme/instance_segmentation", 3, 12, 6, True),
        ("formats/labelme/primitives", 1, 5, 4, True),
        ("formats/labelme/tutorial", 1, 4, 4, True),
        ("formats/via/v1_all_shapes", 3, 5, 5, True),
        ("formats/via/v2_project", 1, 262, 12, False),
        ("formats/voc", 12, 31, 10, False),
        ("formats/yolo_seg/label_studio_export", 17, 52, 5, True),
        ("formats/yolo_seg/label_studio_export/config.yaml", 17, 52, 5, True),
        ("formats/yolo_seg/roboflow_boxes_only", 8, 103, 13, False),
    ],
)
def test_counts(data, folder, images, instances, classes, has_masks):
    dataset, _ = survey_dataset(data / folder, ReadOptions())
    found = (len(dataset), len(objects(dataset)), len(dataset.class_names), dataset.has_masks)
    assert found == (images, instances, classes, has_masks)


def test_roboflows_parent_category_is_no_class(data):
    assert load_dataset(data / "food").class_names == ("carbs", "meat", "veg")


def test_coco_equals_what_pycocotools_reads(data):
    reference = COCO(data / "coco/annotations/instances_val2017.json")
    dataset = load_dataset(data / "coco")
    for sample, image_id in zip(dataset.samples, reference.imgs, strict=True):
        for instance, expected in zip(sample.instances, reference.imgToAnns[image_id], strict=True):
            name = reference.cats[expected["category_id"]]["name"]
            assert (dataset.class_names[instance.class_id], instance.crowd) == (
                name,
                expected["iscrowd"],
            )
            assert np.array_equal(mask_of(instance, sample), decode(reference.annToRLE(expected)))
            x, y, width, height = expected["bbox"]
            # COCO's crowd boxes are a pixel short, and the others are rounded to 0.01.
            slack = 1 if instance.crowd else 0.021
            assert instance.box == pytest.approx((x, y, x + width, y + height), abs=slack)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("labelme/instance_segmentation", "labelme/export_coco"),
        ("yolo_seg/label_studio_export", "label_studio/coco_polygons_windows"),
    ],
)
def test_two_exports_give_the_same_objects(data, first, second):
    def described(folder):
        dataset = load_dataset(data / "formats" / folder, ReadOptions(skip_missing=True))
        return sorted(
            (
                s.path.name,
                dataset.class_names[i.class_id],
                np.round(i.box, 6).tolist(),
                i.rle(s.height, s.width)["counts"],
            )
            for s in dataset.samples
            for i in s.instances
        )

    assert described(first) == described(second)


def test_labelmes_mask_export_has_the_same_classes_in_the_same_order(data):
    drawn = load_dataset(data / "formats/labelme/instance_segmentation")
    painted = load_dataset(data / "formats/labelme/export_voc")
    assert [name for name, _ in objects(painted)] == [name for name, _ in objects(drawn)]


@pytest.mark.parametrize(
    "folder",
    [
        "cvat/rle_masks_no_images",
        "label_studio/coco_boxes_only_no_images",
        "via/mixed_dict_and_list_no_images",
        "via/v1_attributes_no_images",
        "via/v2_polyline_no_images",
    ],
)
@pytest.mark.parametrize("skip_missing", [False, True])
def test_absent_images_are_the_one_thing_reported(data, folder, skip_missing):
    with pytest.raises(InputError, match=r"^All the images labelled in .* are missing"):
        load_dataset(data / "formats" / folder, ReadOptions(skip_missing=skip_missing))


def with_blank_images(source, folder, size):
    """Copy an annotation file, and make the images it names."""
    shutil.copy(source, folder)
    content = json.loads(source.read_text(encoding="utf-8"))
    blank = put_image(folder / ".blank.png", *size).read_bytes()
    for image in content.get("images", content.values()):
        (folder / (image.get("file_name") or image["filename"])).write_bytes(blank)
    return folder


def test_cvats_masks_are_not_crowds(data, tmp_path):
    source = data / "formats/cvat/rle_masks_no_images/annotations/instances_default.json"
    dataset = load_dataset(with_blank_images(source, tmp_path, (128, 128)))
    assert [i.crowd for s in dataset.samples for i in s.instances] == [False] * 117
    assert noted(dataset, "CVAT marks") == 117


def test_via_polylines_are_polygons(data, tmp_path):
    source = data / "formats/via/v2_polyline_no_images/via_region_data.json"
    dataset = load_dataset(with_blank_images(source, tmp_path, (2710, 3384)))
    assert (len(objects(dataset)), dataset.class_names) == (115, ("handhole", "manhole"))


def test_via_regions_as_dicts_and_lists_in_one_file(data, tmp_path):
    source = data / "formats/via/mixed_dict_and_list_no_images/via_region_data.json"
    dataset = load_dataset(with_blank_images(source, tmp_path, (2000, 2000)))
    assert len(objects(dataset)) + noted(dataset, "were skipped") == 784


def test_two_attributes_that_could_be_the_class(data):
    folder = data / "formats/via/v2_export_polygon_rect"
    with pytest.raises(InputError, match=r"'label'.*'object'.*--class-attribute"):
        load_dataset(folder)
    dataset = load_dataset(folder, ReadOptions(class_attribute="object"))
    assert (dataset.class_names, len(objects(dataset))) == (("c", "n", "o", "z"), 10)


def test_voc_with_masks_for_one_image(data):
    with pytest.raises(InputError, match="--boxes-only"):
        load_dataset(data / "formats/voc")
    assert len(objects(load_dataset(data / "formats/voc", ReadOptions(boxes_only=True)))) == 31
    masked = load_dataset(data / "formats/voc", ReadOptions(plain_boxes="skip"))
    assert [name for name, _ in objects(masked)] == ["dog", "chair"]


def test_own_split_is_used(data):
    train, val = load_splits(data / "pedestrians", None, ReadOptions(), seed=0)
    assert (len(train), len(val)) == (110, 30)


def test_stardists_own_micrograph(data, tmp_path):
    for name in ("nuclei.tif", "nuclei_labels.tif"):
        shutil.copyfile(data / "formats/tiff" / name, tmp_path / name)
    assert [len(sample.objects) for sample in load_dataset(tmp_path).samples] == [125]
