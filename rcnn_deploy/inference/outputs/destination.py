"""The folder that a `predict` run writes in. It shows one run, and costs no other its results."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import partial_folder, remove_abandoned, write_bytes
from rcnn_deploy.core.files.folders import FOLDER_MARKER, RECORD_STARTS, is_record
from rcnn_deploy.core.files.locks import is_unused, lock_folder, lock_new_folder
from rcnn_deploy.core.files.outputs import check_folder, check_free
from rcnn_deploy.inference.runs.inputs import MASKS, PICTURES, Input

DEFAULT_FOLDER = "predictions"
# Says which inputs the folder's results are of, and their `run_digest` if they are one whole run.
_STAMP = ".rcnn-deploy-run"
_BOOKKEEPING = (FOLDER_MARKER, ".DS_Store", "Thumbs.db")


def run_digest(inputs: Sequence[Input], files: Iterable[Path | None], *settings: object) -> str:
    """Equal for two runs that must find the same objects."""
    sources = (*filter(None, files), *(item.source for item in inputs))
    return _hash(settings, [item.label for item in inputs], list(map(_version, sources)))


def _version(source: Path | int) -> str:
    """Differs for another file or a changed one, and for each recording from a camera."""
    if isinstance(source, int):
        return secrets.token_hex(8)
    with suppress(OSError):
        status = source.stat()
        return _hash(str(source.absolute()), status.st_size, status.st_mtime)
    return ""


def _hash(*values: object) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def check_destination(
    out: Path, folders: Sequence[str], records: Sequence[str], inputs: Sequence[Path]
) -> None:
    """Raise if anything that `predict` didn't write is in the way of `folders` and `records`."""
    check_folder(out)
    for folder in (out / name for name in folders):
        check_folder(folder)
        if not is_unused(folder) and not (folder / FOLDER_MARKER).exists():
            raise InputError(
                f"{folder} holds files that `predict` did not write. Choose another --out."
            )
    for name in records:
        check_free(out / name, "result", lambda path: is_record(path.parent, path.name), inputs)


class Destination:
    """Where one run writes. Beside earlier results it writes out of sight, until `publish`."""

    def __init__(self, out: Path, work: Path, earlier: Sequence[str]) -> None:
        self.out, self.work, self._earlier = out, work, earlier

    def publish(self, inputs: Sequence[Input], digest: str, is_whole: bool) -> Path | None:
        """Put the run in `out`. Returns the folder that the earlier results moved to, if they did.

        They are replaced if this run redid them all, and joined if neither run has JSON and no
        name stands for two inputs.
        """
        aside, now = None, {item.name: _version(item.source) for item in inputs}
        try:
            earlier_digest, before = self._take_stamp()
            new = set(_files(self.work, ["."])) if self._earlier else set()
            old = set(_files(self.out, self._earlier))
            is_redone = old <= new and set(before.values()) <= set(now.values())
            is_known = bool(before)
            if old and not (is_whole and is_known and (digest == earlier_digest or is_redone)):
                has_json = any(str(path) in RECORD_STARTS for path in old | new)
                clashes = any(now.get(name, was) != was for name, was in before.items())
                if has_json or clashes or not is_known:
                    aside = self._move_aside()
                else:
                    now, is_whole = before | now, False
            self._move_in(new)
            write_bytes(self.out / _STAMP, json.dumps([is_whole and digest, now]).encode())
        except OSError as error:
            raise InputError(f"Can't put the results in {self.out}: {error}.") from error
        return aside

    def _take_stamp(self) -> tuple[object, dict[str, str]]:
        """It is removed, so that results which a kill leaves half moved pass for nobody's."""
        stamp = self.out / _STAMP
        with suppress(FileNotFoundError, ValueError, TypeError):
            digest, versions = json.loads(stamp.read_bytes())
            stamp.unlink()
            return digest, dict(versions)
        return None, {}

    def _move_aside(self) -> Path:
        names = (self.out / f"earlier-{number}" for number in count(1))
        aside = next(name for name in names if not os.path.lexists(name))
        aside.mkdir()
        for name in self._earlier:
            shutil.move(self.out / name, aside / name)
        return aside

    def _move_in(self, files: Iterable[Path]) -> None:
        # The JSON goes last, since a reader takes it to mean that the pictures are there.
        for file in sorted(files, key=lambda path: len(path.parts), reverse=True):
            marker = self.out / file.parts[0] / FOLDER_MARKER
            if len(file.parts) > 1 and not marker.exists():
                write_bytes(marker, b"")
            (self.out / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.work / file, self.out / file)


@contextmanager
def open_destination(
    out: Path | None, folders: Sequence[str], inputs: Sequence[Path]
) -> Iterator[Destination]:
    """Lock `out`, or else the first unused default folder, and mark its `folders` as ours."""
    with ExitStack() as stack:
        if out is None:
            out = stack.enter_context(lock_new_folder(None, DEFAULT_FOLDER))
            for other in Path().glob(f"{DEFAULT_FOLDER}*"):  # No later run writes in these.
                _tidy(other)
        else:
            stack.enter_context(lock_folder(out))
            _tidy(out)
        earlier = [
            name
            for name in (PICTURES, MASKS)
            if (out / name / FOLDER_MARKER).exists() and not is_unused(out / name)
        ]
        earlier += [
            name
            for name in RECORD_STARTS
            if is_record(out, name) and not any(map((out / name).samefile, inputs))
        ]
        work = stack.enter_context(partial_folder(out)) if earlier else out
        for name in folders:
            stack.enter_context(marked_folder(work / name))
        yield Destination(out, work, earlier)


@contextmanager
def marked_folder(folder: Path) -> Iterator[Path]:
    """Make a folder that searches for the user's photos leave out. It goes if it stays empty."""
    try:
        write_bytes(folder / FOLDER_MARKER, b"")
        yield folder
    finally:
        with suppress(OSError):
            if all(path.name == FOLDER_MARKER for path in folder.iterdir()):
                (folder / FOLDER_MARKER).unlink()
                folder.rmdir()


def _tidy(out: Path) -> None:
    """Parts of JSON files mean that a run was killed, so there may be part of a picture too."""
    if remove_abandoned(out):
        for name in (PICTURES, MASKS):
            for folder, _, _ in os.walk(out / name):
                remove_abandoned(Path(folder))


def _files(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    """The files called `names` in `folder`, or under them, relative to it."""
    for name in names:
        for path in (folder / name, *(folder / name).rglob("*")):
            is_bookkeeping = path.name in _BOOKKEEPING or path.name.startswith(".partial-")
            if path.is_file() and not is_bookkeeping:
                yield path.relative_to(folder)
