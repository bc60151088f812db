import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path, write_bytes, write_json
from rcnn_deploy.core.files.folders import find_files
from rcnn_deploy.core.files.ledger import LEDGER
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
    "pretty.json": json.dumps({"annotations": [], "images": []}, indent=2) + "\n",
    "like-a-report.json": '{"versions": {}, "checks": []}',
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


def write(kind, name, content):
    check_outputs(**{kind: Path(name)})
    write_bytes(Path(name), content)


def contents(name, folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob(name)
    }


def test_an_earlier_output_is_replaced_only_by_its_own_kind_and_unless_it_is_read():
    Path("r").touch()  # as by mktemp
    for content in (b"1", b"2"):
        write("report", "new/../r", content)
    assert contents("r") == {"r": b"2"}
    with pytest.raises(InputError, match="not an earlier chart"):
        check_outputs(chart=Path("r"))
    with pytest.raises(InputError, match="also an input"):
        check_outputs(report=Path("r"), inputs=["coco", None, Path("r").absolute()])


@pytest.mark.parametrize(
    ("kind", "name"), [("report", "r"), ("model", "m.onnx"), ("chart", "c.png")]
)
@pytest.mark.parametrize("during_the_job", [False, True])
def test_an_edited_output_moves_aside(kind, name, during_the_job, caplog):
    write(kind, name, b"ours")
    before = Path(name).stat()
    if during_the_job:
        check_outputs(**{kind: Path(name)})
    Path(name).write_bytes(b"mine")
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    if not during_the_job:
        check_outputs(**{kind: Path(name)})
    write_bytes(Path(name), b"next")
    assert contents(name) == {name: b"next", f"earlier-1/{name}": b"mine"}
    assert f"kept as earlier-1/{name}" in caplog.text
    assert find_files(".") == [Path(name)]


def test_outputs_with_no_record_move_aside_together_and_only_once():
    from matplotlib.figure import Figure

    shutil.copy(ROOT / "models/shapes.onnx", "m.onnx")
    write_json(Path("r.json"), {"passed": True, "checks": [{"name": "boxes"}]})
    kinds = {"m.onnx": "model", "r.json": "report"}
    for name in ("c.png", "c.svg", "c.pdf"):
        Figure(figsize=(1, 1)).savefig(name)
        kinds[name] = "chart"
    for name, kind in kinds.items():
        old = Path(name).read_bytes()
        for content in (b"1", b"2"):
            write(kind, name, content)
        assert contents(name) == {name: b"2", f"earlier-1/{name}": old}


def test_a_job_that_fails_moves_nothing():
    write("report", "r", b"ours")
    Path("r").write_bytes(b"mine")
    check_outputs(report=Path("r"))
    with pytest.raises(KeyboardInterrupt), atomic_path(Path("r")):
        raise KeyboardInterrupt
    assert contents("r") == {"r": b"mine"}


def test_the_record_moves_with_its_folder_and_outlives_damage():
    write("report", "a/r", b"1")
    with Path("a", LEDGER).open("ab") as ledger:
        ledger.write(b'\n\xff\n7\n[[], [], []]\n["r", "rep')
    Path("a").rename("b")
    for content in (b"2", b"3"):
        write("report", "b/r", content)
    assert contents("r") == {"b/r": b"3"}


@given(st.lists(st.sampled_from(["write", "edit", "forget"]), max_size=8))
def test_no_order_of_writes_and_edits_loses_an_edit(tmp_path_factory, actions):
    folder = tmp_path_factory.mktemp("outputs")
    path, edits, edit = folder / "r", set(), None
    for number, action in enumerate(["write", *actions]):
        content = b'{\n  "number": %d\n}\n' % number
        if action == "write":
            write("report", path, content)
            edits, edit = edits | {edit} - {None}, None
        elif action == "edit":
            path.write_bytes(edit := content)
        else:
            (folder / LEDGER).unlink(missing_ok=True)
    kept = set(contents("earlier-*/r", folder).values())
    assert edits <= kept if "forget" in actions else edits == kept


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
