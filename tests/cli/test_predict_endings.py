"""What `predict` has done is in its folder, whatever ends the run."""

import csv
import json
import os
import pty
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import av
import pytest
from pycocotools.coco import COCO

import rcnn_deploy
from rcnn_deploy import InputError, load_dataset, save_image
from rcnn_deploy.jobs.predict import KINDS
from rcnn_deploy.jobs.prelabels import LABEL_KINDS
from tests.cli.predictions import BUSY, OUT, files, lines
from tests.inference.footage import write_clip

# The command line, which sends itself a signal when it has counted a number of pictures.
SIGNALLED = """
import os, sys
from importlib import import_module
from rcnn_deploy.cli.app import main

job = import_module("rcnn_deploy.jobs.predict")
count, number, pictures = job.count, *map(int, sys.argv[1:3])

def count_and_signal(name, done, total):
    if done == pictures:
        os.kill(os.getpid(), number)
    count(name, done, total)

job.count = count_and_signal
main(["predict", "toy.onnx", *sys.argv[3:]])
"""
EVERY_KIND = ("--save", ",".join(KINDS))


@pytest.fixture
def photos(predict):
    for number in range(1, 8):
        save_image(f"in/b{number}.png", BUSY)


def signalled(number, pictures, *arguments, launcher=(), **streams):
    command = [sys.executable, "-c", SIGNALLED, str(int(number)), str(pictures), *arguments]
    streams = streams or {"capture_output": True, "text": True}
    return subprocess.run([*launcher, *command], stdin=subprocess.DEVNULL, timeout=300, **streams)


def labelled(folder):
    """How many photos a folder of labels has. Each must have both of its objects."""
    dataset = load_dataset(folder)
    assert {len(sample.instances) for sample in dataset.samples} == {2}
    return len(dataset)


def assert_holds(pictures):
    assert len(lines()) == pictures
    results = COCO(OUT / "coco_images.json").loadRes(str(OUT / "coco_results.json"))
    assert (len(results.imgs), len(results.anns)) == (pictures, 2 * pictures)
    with (OUT / "objects.csv").open(encoding="utf-8-sig", newline="") as table:
        assert len(list(csv.DictReader(table))) == 2 * pictures
    assert len(files(OUT / "masks")) == len(files(OUT / "annotated")) == pictures
    assert [labelled(OUT / kind) for kind in LABEL_KINDS] == [pictures] * 3


@pytest.mark.parametrize(("number", "status"), [(signal.SIGHUP, 129), (signal.SIGKILL, -9)])
def test_every_kind_of_result_outlives_a_signal(photos, number, status):
    assert signalled(number, 5, "in", *EVERY_KIND).returncode == status
    assert_holds(5)


def test_nohup_keeps_a_run_going(photos):
    assert signalled(signal.SIGHUP, 5, "in", launcher=["nohup"]).returncode == 0
    assert len(lines()) == 8


@pytest.mark.parametrize("open_ends", [pty.openpty, os.pipe])
@pytest.mark.parametrize(("number", "status", "pictures"), [(signal.SIGHUP, 129, 5), (0, 2, 8)])
def test_a_run_needs_nobody_to_read_what_it_prints(photos, open_ends, number, status, pictures):
    Path("in/a0.jpg").write_bytes(b"junk")  # It is warned of while the run is on.
    reader, writer = open_ends()
    os.close(reader)
    done = signalled(number, 6, "in", *EVERY_KIND, stdout=writer, stderr=writer)
    os.close(writer)
    assert done.returncode == status
    assert_holds(pictures)


def test_a_killed_video_plays_up_to_its_last_seconds(predict):
    write_clip(Path("clip.mp4"), 130)
    assert signalled(signal.SIGKILL, 120, "clip.mp4").returncode == -9
    assert len(lines()) == 120
    with av.open(OUT / "annotated/clip.mp4") as file:
        times = [frame.time for frame in file.decode()]
    assert len(times) > 60 and times == pytest.approx([n / 12.5 for n in range(len(times))])


@contextmanager
def files_limited_to(size):
    """As on a full disk, the system takes a part of a write and refuses the rest."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("size", [5000, 6100, 9000])
@pytest.mark.parametrize("save", ["jsonl,coco,csv", "dataset"])
def test_a_full_disk_keeps_as_many_pictures_as_the_error_says(predict, save, size):
    for number in range(40):
        save_image(f"in/b{number}.png", BUSY)
    with files_limited_to(size), pytest.raises(InputError, match="Can't write") as raised:
        rcnn_deploy.predict("toy.onnx", "in", save=save)
    if save == "dataset":
        kept = labelled(OUT / "dataset")
        assert len(list(OUT.rglob("*.png"))) == kept
    else:
        kept = len(lines())
        assert len(json.loads((OUT / "coco_results.json").read_text())) == 2 * kept
        assert len(json.loads((OUT / "coco_images.json").read_text())["images"]) == kept
        assert len((OUT / "objects.csv").read_text().splitlines()) == 1 + 2 * kept
    assert 0 < kept < 41 and f" {kept} pictures are in predictions" in raised.value.__notes__[0]


@pytest.mark.parametrize("kind", ["labelme", "yolo"])
@pytest.mark.parametrize("failing", ["a", "b3"])
def test_no_photo_is_left_without_its_labels_to_pass_for_background(
    photos, predict, kind, failing, monkeypatch
):
    def write_bytes(path, content):
        if path.name.startswith(".partial") and is_full():
            raise OSError(28, "No space left on device")
        return write(path, content)

    def is_full():
        return len(list(OUT.rglob("*.png"))) > {"a": 0, "b3": 3}[failing]

    write = Path.write_bytes
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    assert predict("in", "--save", kind).status == 2
    if failing == "a":
        assert not OUT.exists()
    else:
        assert labelled(OUT / kind) == len(list(OUT.rglob("*.png"))) == 3


def test_a_table_that_is_saved_over_during_the_run_is_left_as_it_is(photos):
    def save_over(event):
        if event.done == 2:
            (OUT / "objects.csv").write_text("mine")

    with pytest.raises(InputError, match="was changed or moved while"):
        rcnn_deploy.predict("toy.onnx", "in", save="jsonl,csv", progress=save_over)
    assert (OUT / "objects.csv").read_text() == "mine" and len(lines()) == 2
