"""The results that are in a `predict` folder when a run starts, and what becomes of them.

They move to `earlier-N` before the run writes anything, so that a kill at any moment leaves both
runs whole and in sight. When it ends, they are replaced or joined if that loses nothing.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.files.folders import FOLDER_MARKER, RECORD_STARTS, is_record
from rcnn_deploy.core.files.ledger import file_digest, make_earlier_folder
from rcnn_deploy.core.files.locks import is_unused
from rcnn_deploy.inference.runs.inputs import MASKS, PICTURES

GEOJSON, GEOPACKAGE = "geojson", "gpkg"
# By kind of `--save`, the folder that has a file for each picture.
FOLDERS = {"pictures": PICTURES, **{kind: kind for kind in (MASKS, GEOJSON, GEOPACKAGE)}}
_STAMP = ".rcnn-deploy-run"
_BOOKKEEPING = (FOLDER_MARKER, ".DS_Store", "Thumbs.db")


def short_hash(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


class Stamp(BaseModel):
    """What a folder's results are. A run that was killed, or an older release's, has none."""

    run: str | None = None  # equal for two whole runs that must find the same objects
    inputs: dict[str, str] = {}  # by name, a hash of the input, the model and the settings
    files: dict[str, str] = {}  # by path in the folder, the digest of what we wrote

    @classmethod
    def load(cls, folder: Path) -> Self:
        with suppress(OSError, ValueError, ValidationError):
            return cls.model_validate(json.loads((folder / _STAMP).read_bytes()))
        return cls()

    def save(self, folder: Path) -> None:
        # Without a stamp the results are only ever moved, so a full disk here loses nothing.
        with suppress(InputError):
            write_bytes(folder / _STAMP, json.dumps(vars(self), sort_keys=True).encode())


def is_result(folder: Path, name: str, stamp: Stamp) -> bool:
    """Whether a run wrote this JSON or CSV file, whatever has been done to it since."""
    return is_record(folder, name) or (name in stamp.files and (folder / name).is_file())


class EarlierResults:
    """aside: the folder that they are in, while that is not `out`."""

    def __init__(self, out: Path, inputs: Collection[Path]) -> None:
        self._out, self._stamp = out, Stamp.load(out)
        self.aside: Path | None = None
        self._names = [
            name
            for name in FOLDERS.values()
            if (out / name / FOLDER_MARKER).exists() and not is_unused(out / name)
        ]
        self._names += [
            name
            for name in RECORD_STARTS
            if is_result(out, name, self._stamp) and not any(map((out / name).samefile, inputs))
        ]

    def make_way(self, names: Iterable[str], has_records: bool) -> None:
        """Move aside, unless a run on the inputs called `names` only adds other pictures."""
        taken = {name.casefold() for name in names}

        def is_in_the_way(file: str) -> bool:
            picture = file.partition("/")[2].casefold()  # NAME.jpg, or NAME/frame-000000.png
            stems = {picture.rpartition(".")[0], picture.rpartition("/")[0]}
            return has_records or file in RECORD_STARTS or not taken.isdisjoint(stems)

        if not self._names:
            # Its files were deleted. After a kill, it would be taken to describe this run's.
            (self._out / _STAMP).unlink(missing_ok=True)
        elif any(map(is_in_the_way, _files(self._out, self._names))):
            self.aside = make_earlier_folder(self._out)
            for name in (*self._names, _STAMP):
                _move(self._out / name, self.aside / name)

    def restore(self) -> None:
        """After a run with no result, move back, unless it has put a file in the way."""
        if self.aside and not any(_files(self._out, self._names)):
            self._move_back(self.aside)

    def settle(self, new: Stamp) -> Stamp:
        """Replace or join them where nothing is lost by it. Returns what `out` then holds."""
        old = self._stamp
        if not self._names:
            return new
        if aside := self.aside:
            files = list(_files(aside, self._names))
            redone = [file for file in files if os.path.lexists(self._out / file)]
            covers_inputs = set(old.inputs.values()) <= set(new.inputs.values())
            is_repeat = new.run and new.run == old.run
            is_superseded = new.run and covers_inputs and len(redone) == len(files)
            is_same_run = is_repeat or is_superseded
            if not (old.inputs and (is_same_run or self._can_gather(new))):
                return new
            if redone and not (new.run and all(self._is_unedited(aside, file) for file in redone)):
                return new
            for file in redone:
                (aside / file).unlink()
            self._move_back(aside)
            if is_same_run:
                files_now = new.files if is_superseded else old.files | new.files
                return Stamp(run=new.run, inputs=new.inputs, files=files_now)
        return Stamp(inputs=old.inputs | new.inputs, files=old.files | new.files)

    def _can_gather(self, new: Stamp) -> bool:
        """Whether two runs can share a folder: neither has JSON or CSV, and no names clash."""
        has_records = any(name in self._names or name in new.files for name in RECORD_STARTS)
        clashes = any(new.inputs.get(name, was) != was for name, was in self._stamp.inputs.items())
        return not has_records and not clashes

    def _is_unedited(self, aside: Path, file: str) -> bool:
        with suppress(OSError):
            return file_digest(aside / file) == self._stamp.files.get(file)
        return False

    def _move_back(self, aside: Path) -> None:
        for name in (*self._names, _STAMP):
            _move(aside / name, self._out / name)
        self.aside = None
        if all(path.name in _BOOKKEEPING for path in aside.iterdir()):
            shutil.rmtree(aside)


def _move(source: Path, target: Path) -> None:
    """Move a file or folder, if it is there. A link or mount point stays, and its files move."""
    is_fixed = source.is_symlink() or os.path.ismount(source)
    if source.is_dir() and (is_fixed or target.is_dir()):
        target.mkdir(exist_ok=True)
        for path in list(source.iterdir()):
            _move(path, target / path.name)
        if not is_fixed:
            source.rmdir()
    elif os.path.lexists(source):
        shutil.move(source, target)


def _files(folder: Path, names: Iterable[str]) -> Iterator[str]:
    """The files called `names` in `folder`, or under them, as paths relative to it."""
    for name in names:
        for path in (folder / name, *(folder / name).rglob("*")):
            is_bookkeeping = path.name in _BOOKKEEPING or path.name.startswith(".partial-")
            if path.is_file() and not is_bookkeeping:
                yield path.relative_to(folder).as_posix()
