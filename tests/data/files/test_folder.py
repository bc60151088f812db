"""Which pictures in a dataset's folder are its photos."""

import shutil
from dataclasses import replace

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import FOLDER_MARKER, mark_files
from rcnn_deploy.data.loading import ReadOptions, load_dataset
from tests.data import writers
from tests.data.writers import PHOTOS, WRITERS, coco_document, noted, objects, put, put_image


def reported(dataset):
    return {file for problem in dataset.problems for file in problem.files}


@pytest.mark.parametrize("write", WRITERS)
def test_photos_that_cannot_be_decoded_are_reported(tmp_path, write):
    write(tmp_path, PHOTOS)
    expected = objects(load_dataset(tmp_path))
    photo = next(tmp_path.rglob("a.jpg"))
    others = {str(put(photo.with_name(name), "raw")) for name in ("a.HEIC", "b.dng", "new.CR2")}
    dataset = load_dataset(tmp_path)
    assert objects(dataset) == expected and len(dataset) == 2 and reported(dataset) == others


def test_a_labelled_photo_that_cannot_be_decoded_is_not_called_missing(tmp_path):
    writers.yolo(tmp_path, PHOTOS)
    put((tmp_path / "images/a.jpg").rename(tmp_path / "images/a.nef"), "raw")
    with pytest.raises(InputError, match=r"a\.nef .*--skip-missing"):
        load_dataset(tmp_path)
    assert noted(load_dataset(tmp_path, ReadOptions(skip_missing=True)), "can't be read") == 1


@pytest.mark.parametrize("stated", ["a.jpg", "out/a.jpg", "ROOT/out/a.jpg", "x/../out/a.jpg"])
@pytest.mark.parametrize("whole_folder", [True, False])
def test_no_path_leads_to_a_painted_copy(tmp_path, stated, whole_folder):
    document = coco_document(PHOTOS[:1])
    document["images"][0]["file_name"] = stated.replace("ROOT", str(tmp_path))
    put(tmp_path / "labels.json", document)
    put_image(tmp_path / "x/other.jpg")
    photo = put_image(tmp_path / "photos/a.jpg")
    shutil.copytree(photo.parent, tmp_path / "out")
    if whole_folder:
        put(tmp_path / "out" / FOLDER_MARKER, "")
    else:
        mark_files(tmp_path / "out", ["a.jpg"])
    if not stated.startswith("x/"):
        assert load_dataset(tmp_path).samples[0].path == photo
    photo.unlink()
    with pytest.raises(InputError, match="missing"):
        load_dataset(tmp_path)


def test_a_folder_named_like_labels_borrows_no_photo_from_its_neighbour(tmp_path):
    writers.via1(tmp_path / "room_labels", [replace(PHOTOS[0], stem=stem) for stem in "abc"])
    (tmp_path / "room_labels/c.jpg").unlink()
    put_image(tmp_path / "hall/c.jpg")
    with pytest.raises(InputError, match=r"missing: c\.jpg"):
        load_dataset(tmp_path / "room_labels")
