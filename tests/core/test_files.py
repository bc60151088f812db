import errno
import subprocess
import sys

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files import atomic_path

KILLED_WHILE_WRITING = """
import os, sys, pathlib
from rcnn_deploy.core.files import atomic_path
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
