"""`inspect` on a dataset."""

import json

import pytest

from rcnn_deploy import inspect, load_dataset
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import load_image
from rcnn_deploy.jobs.inspect import draw_labels
from tests.data import writers
from tests.data.writers import PHOTOS, TRIANGLE, Photo


def test_inspect_lists_a_missing_image_and_goes_on(tmp_path, capsys):
    writers.coco(tmp_path / "set", [*PHOTOS, Photo("gone", 32, 48, [("[red]x", TRIANGLE)])])
    (tmp_path / "set/images/gone.jpg").unlink()
    printed = str(inspect(tmp_path / "set", json=tmp_path / "report.json"))
    assert "2 images, 3 objects" in printed and "gone.jpg" in printed and "[red]x" in printed
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["images"], report["instances"]) == (2, 3)
    assert report["classes"] == ["[red]x", "cat", "dog"]
    counts = {"instances": 2, "images": 2, "small": 2, "medium": 0, "large": 0}
    assert report["by_class"]["dog"] == counts
    assert report["sizes"]["object_side"]["min"] == round((14 * 16) ** 0.5, 2)
    load_dataset(tmp_path / "set", skip_missing=True, progress=True)
    assert "gone.jpg" in capsys.readouterr().err


def test_inspect_reports_before_it_fails_when_every_image_is_missing(tmp_path, capsys):
    writers.put(tmp_path / "set/a.json", writers.coco_document(PHOTOS))
    with pytest.raises(InputError, match="All the images"):
        inspect(tmp_path / "set", json=tmp_path / "report.json", progress=True)
    assert "b.jpg" in capsys.readouterr().out
    assert json.loads((tmp_path / "report.json").read_text())["problems"][0]["count"] == 2


def test_the_report_never_replaces_the_labels(tmp_path):
    writers.coco(tmp_path, PHOTOS)
    with pytest.raises(InputError, match="not an earlier report"):
        inspect(tmp_path, json=tmp_path / "annotations/instances.json")
    assert len(load_dataset(tmp_path)) == 2


@pytest.mark.parametrize("masks", [True, False])
def test_drawn_labels_tint_masks_and_leave_empty_images_alone(tmp_path, masks):
    square = [(100, 100), (200, 100), (200, 200), (100, 200)]
    photos = [Photo("a", 256, 256, [("cat", square)]), Photo("b", 64, 64, [])]
    writers.coco(tmp_path / "set", photos, masks)
    files = draw_labels(load_dataset(tmp_path / "set"), tmp_path / "out", limit=5)
    changed = [abs(load_image(file).astype(int) - 128).max(axis=2) > 12 for file in files]
    assert changed[0][150, 150] == masks and changed[0][150, 98:102].any()
    assert not changed[1].any()
