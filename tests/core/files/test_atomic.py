import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path, remove_abandoned, together, write_bytes

KILLED_WHILE_WRITING = """
import os, sys, pathlib
from rcnn_deploy.core.files.atomic import atomic_path
with atomic_path(pathlib.Path(sys.argv[1])) as partial:
    partial.write_text("half")
    os._exit(9)
"""


def test_a_full_disk_leaves_the_earlier_file_and_nothing_else(tmp_path):
    (tmp_path / "a.json").write_text("earlier")
    with pytest.raises(InputError, match="No space"), atomic_path(tmp_path / "a.json") as partial:
        partial.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_kill_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a.json").write_text("earlier")
    done = subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path / "a.json"])
    assert (done.returncode, (tmp_path / "a.json").read_text()) == (9, "earlier")
    assert len(list(tmp_path.glob(".partial-*"))) == 1
    write_bytes(tmp_path / "b.json", b"")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.json", "b.json"]


def test_a_part_is_removed_only_when_its_writer_must_be_gone(tmp_path):
    recent, old = (f".partial-00000000-999999999-{digit * 12}.png" for digit in "ab")
    for name in (recent, old, ".partial-0123456789ab.onnx", ".partial-notes.txt"):
        (tmp_path / name).touch()
    with atomic_path(tmp_path / "live") as live:
        live.write_text("whole")
        for path in set(tmp_path.iterdir()) - {tmp_path / recent}:
            os.utime(path, (0, 0))
        assert remove_abandoned(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {recent, ".partial-notes.txt", "live"}


def test_a_folder_is_listed_once_however_many_files_are_written(tmp_path, monkeypatch):
    listed, glob = [], Path.glob
    monkeypatch.setattr(Path, "glob", lambda *given: listed.append(given) or glob(*given))
    for number in range(5):
        write_bytes(tmp_path / str(number), b"")
    assert len(listed) == 1


def test_files_written_together_appear_at_the_end_or_not_at_all(tmp_path):
    with pytest.raises(KeyboardInterrupt), together():
        write_bytes(tmp_path / "dropped", b"1")
        raise KeyboardInterrupt
    with together():
        for name in "ab":
            write_bytes(tmp_path / name, b"1")
        assert not list(tmp_path.glob("[!.]*"))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
