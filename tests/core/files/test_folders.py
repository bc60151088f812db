from pathlib import Path

import pytest

from rcnn_deploy.core.files.folders import FOLDER_MARKER, find_files, find_matches, mark_files

USERS = ["d/a.jpg", "d/batch_001.jpg", "d/masks/a.png", "d/sub/coco_results.json"]


def make(*names, content=""):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def names(paths):
    return sorted(path.as_posix() for path in paths)


@pytest.fixture(autouse=True)
def dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make(*USERS, content='[{"image_id": 1}]')
    make(f"d/p/masks/{FOLDER_MARKER}", "d/p/masks/a.png", "d/p/masks/clip/0.png", "d/m.tune.png")
    make("d/p/coco_images.json", content='{"info": {}, "annotations": [], "images": [\n')
    make("d/unlisted/labels_001_a.jpg", "d/unlisted/batch_001.jpg")
    for folder in ("d", "d/look"):
        mark_files(Path(folder), ["labels_001_a.jpg"])
        make(f"{folder}/labels_001_a.jpg")


def test_a_search_leaves_out_what_we_wrote_and_nothing_else():
    assert names(find_files("d")) == names(find_files(".")) == USERS
    assert names(find_matches("d/**/*")) == names(find_matches("**/*.*")) == USERS
    assert names(find_matches("d/*.jpg")) == USERS[:2]


def test_our_output_is_read_where_it_is_named():
    assert names(find_files("d/p/masks")) == ["d/p/masks/a.png", "d/p/masks/clip/0.png"]
    assert names(find_matches("d/*/masks/*.png")) == ["d/p/masks/a.png"]
    assert names(find_files("d/look")) == ["d/look/labels_001_a.jpg"]
    assert names(find_matches("d/look/*.jpg")) == ["d/look/labels_001_a.jpg"]


def test_a_training_runs_log_and_curves_are_no_data():
    make("d/run/last.keras", "d/run/curves.png", "d/run/log.csv", "d/curves.png")
    assert names(find_files("d")) == sorted([*USERS, "d/curves.png", "d/run/last.keras"])


def test_a_photo_put_among_our_files_is_found():
    make("d/look/mine.jpg")
    assert names(find_files("d")) == sorted([*USERS, "d/look/mine.jpg"])
