import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.locks import FolderInUseError, lock_folder
from rcnn_deploy.core.files.outputs import check_outputs
from rcnn_deploy.core.images import save_image
from tests.conftest import ROOT

HOLDS_THE_LOCK = """
import sys, pathlib
from rcnn_deploy.core.files.locks import lock_folder
with lock_folder(pathlib.Path(sys.argv[1])):
    print("locked", flush=True)
    sys.stdin.read()
"""
USERS_FILES = {
    "annotations.json": json.dumps({"images": [], "annotations": [], "categories": []}),
    "list.json": '["versions", "checks"]',
    "deep.json": "[" * 100_000,
    "classes.txt": "cat\ndog\n",
    "background.txt": "",
    "config.py": "NUM_CLASSES = 2\n",
    "other.onnx": "\x08\x08\x12\x07pytorch",
    "drawing.svg": "<svg/>",
    "paper.pdf": "%PDF-1.4\nstream\nnot deflated",
    "broken.png": "junk",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", ["report", "model", "chart"])
def test_no_file_of_the_users_is_replaced_however_it_is_reached(kind):
    for name, text in USERS_FILES.items():
        Path(name).write_text(text)
    save_image("photo.png", np.zeros((550, 880, 3), np.uint8))
    Path("link.json").symlink_to("annotations.json")
    os.mkfifo("pipe")
    for name in [*USERS_FILES, "photo.png", "link.json", "pipe", "new/../classes.txt"]:
        with pytest.raises(InputError, match=f"not an earlier {kind}"):
            check_outputs(**{kind: Path(name)})


def test_an_earlier_output_is_replaced_only_by_its_own_kind_and_unless_it_is_read():
    model, report = Path("m.onnx"), Path("r.json")
    model.write_bytes((ROOT / "models/shapes.onnx").read_bytes())
    report.write_text('{"max_ap_loss": 1, "chosen": {}, "trials": []}')
    Path("made-by-mktemp").touch()
    check_outputs(model=model, report=report, chart=Path("made-by-mktemp"), inputs=["coco", None])
    with pytest.raises(InputError, match="not an earlier report"):
        check_outputs(report=model)
    with pytest.raises(InputError, match="also an input"):
        check_outputs(report=report, inputs=[report.absolute()])


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ({"report": "."}, "is a folder"),
        ({"report": "file/below/r.json"}, "is a file"),
        ({"report": "r" * 300}, "too long"),
        ({"model": "m.keras"}, "must end in .onnx"),
        ({"model": "m.onnx", "report": "a/../m.onnx"}, "its own file"),
    ],
)
def test_a_place_that_cant_be_written_is_named(outputs, cause):
    Path("file").touch()
    with pytest.raises(InputError, match=cause):
        check_outputs(**{kind: Path(name) for kind, name in outputs.items()})


def test_a_folder_has_one_writer_until_that_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLDS_THE_LOCK, tmp_path / "run"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT
    ) as other:
        assert other.stdout.readline().strip() == b"locked"
        with pytest.raises(FolderInUseError, match="Another run"), lock_folder(Path("run")):
            pass
        other.kill()
    with lock_folder(Path("run")), pytest.raises(FolderInUseError), lock_folder(Path("run")):
        pass


def test_a_lock_leaves_nothing_behind():
    with lock_folder(Path("new/run")):
        assert Path("new/run").is_dir()
    assert not list(Path().iterdir())
