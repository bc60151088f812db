import shutil

import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.loading import ReadOptions, load_dataset
from rcnn_deploy.data.photo_search import find_photos
from tests.data.writers import mask_of, noted, objects, put, put_image, put_mask

CAT, CROWD, SKY = 0x030201, 255, 0x070707
IDS = np.full((32, 48), SKY)
IDS[4:10, 5:15], IDS[20:30, 30:40], IDS[5, 6] = CAT, CROWD, 0


def write(folder, masks="annotations/panoptic_val", photo="a.jpg", thing=1):
    segments = [
        {"id": CAT, "category_id": 1, "bbox": [5, 4, 10, 6], "iscrowd": 0},
        {"id": CROWD, "category_id": 1, "bbox": [30, 20, 10, 10], "iscrowd": 1},
        {"id": SKY, "category_id": 2, "bbox": [0, 0, 48, 32], "iscrowd": 0},
    ]
    document = {
        "images": [{"id": 7, "file_name": photo, "height": 32, "width": 48}],
        "annotations": [{"image_id": 7, "file_name": "a.png", "segments_info": segments}],
        "categories": [
            {"id": 1, "name": "cat", "isthing": thing},
            {"id": 2, "name": "sky", "isthing": 0},
        ],
    }
    put(folder / "annotations/panoptic_val.json", document)
    put_mask(folder / masks / "a.png", np.dstack([IDS, IDS >> 8, IDS >> 16]).astype(np.uint8))
    return put_image(folder / "val" / photo)


@pytest.mark.parametrize("masks", ["annotations/panoptic_val", "panoptic_val"])
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_things_are_objects_and_stuff_is_background(tmp_path, masks, name):
    photo = write(tmp_path, masks, name)
    dataset = load_dataset(tmp_path)
    (sample,) = dataset.samples
    assert find_photos(tmp_path) == [sample.path] == [photo] and dataset.class_names == ("cat",)
    for instance, (value, crowd) in zip(sample.instances, {CAT: 0, CROWD: 1}.items(), strict=True):
        assert np.array_equal(mask_of(instance, sample), value == IDS) and instance.crowd == crowd
    assert len(dataset.problems) == noted(dataset, "stuff") == 1


def test_cvat_calls_every_class_stuff(tmp_path):
    write(tmp_path, thing=0)
    assert [name for name, _ in objects(load_dataset(tmp_path))] == ["cat", "cat", "sky"]


def test_without_its_pngs_it_is_named_and_still_has_boxes(tmp_path):
    write(tmp_path)
    expected = objects(load_dataset(tmp_path))
    shutil.rmtree(tmp_path / "annotations/panoptic_val")
    with pytest.raises(InputError, match=r"is COCO panoptic.*a\.png is not in.*--boxes-only"):
        load_dataset(tmp_path)
    assert objects(load_dataset(tmp_path, ReadOptions(boxes_only=True))) == expected
