"""What we wrote in a folder, byte for byte, and where a file goes that we may not replace."""

import hashlib
import json
import os
from collections import defaultdict
from contextlib import suppress
from itertools import count
from pathlib import Path

from rcnn_deploy.core.files.folders import FOLDER_MARKER

LEDGER = ".rcnn-deploy-outputs"
# By parent, the folder that `set_aside` last made, so that one command's files stay together.
_earlier_folders: dict[Path, Path] = {}


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Ledger:
    """The folder's hidden file `LEDGER`, with a line of [name, kind, digest] for each output.

    Lines are only ever added, so commands that run side by side need no lock. A line that is lost
    or damaged costs nothing, since a file without one is never replaced.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / LEDGER
        self._digests: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError, TypeError, RecursionError):
                    name, kind, digest = json.loads(line)
                    self._digests[name, kind].add(digest)

    def digests(self, name: str, kind: str) -> set[str]:
        """The digest of every output of this kind that was written under `name`."""
        return self._digests[name, kind]

    def add(self, name: str, kind: str, digest: str) -> None:
        if digest in self.digests(name, kind) or self._path.is_symlink():
            return
        # In a shared folder such as /tmp, the ledger may be another user's.
        with suppress(OSError), self._path.open("a", encoding="ascii") as file:
            # The line break comes first, in case a full disk cut the last line short.
            file.write("\n" + json.dumps([name, kind, digest]))


def make_earlier_folder(parent: Path) -> Path:
    """Make the first unused of `earlier-1`, `earlier-2`…, which searches for data leave out."""
    names = (parent / f"earlier-{number}" for number in count(1))
    folder = next(name for name in names if not os.path.lexists(name))
    folder.mkdir()
    try:
        (folder / FOLDER_MARKER).touch()
    except OSError:
        folder.rmdir()
        raise
    return folder


def set_aside(path: Path) -> Path:
    """Move a file into an `earlier-N` folder beside it, under its own name. Returns that path."""
    parent = path.parent.absolute()
    folder = _earlier_folders.get(parent)
    if folder is None or not folder.is_dir() or os.path.lexists(folder / path.name):
        folder = _earlier_folders[parent] = make_earlier_folder(parent)
    return path.rename(path.parent / folder.name / path.name)
