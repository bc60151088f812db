"""The folder that a `predict` run writes in. It shows one run, and earlier results are kept."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import partial_folder, remove_abandoned, write_bytes
from rcnn_deploy.core.files.folders import FOLDER_MARKER
from rcnn_deploy.core.files.ledger import file_digest
from rcnn_deploy.core.files.locks import is_unused, lock_folder, lock_new_folder
from rcnn_deploy.core.files.outputs import check_folder, check_free
from rcnn_deploy.inference.outputs.earlier import EarlierResults, Stamp, is_result, short_hash
from rcnn_deploy.inference.runs.inputs import Input

DEFAULT_FOLDER = "predictions"


def input_versions(
    inputs: Sequence[Input], files: Iterable[Path], *settings: object
) -> dict[Input, str]:
    """For each input, a hash that is equal in two runs that must find the same objects in it.

    `files`, such as the model, count by their content.
    """
    method = short_hash(settings, list(map(file_digest, files)))
    return {item: short_hash(method, _version(item.source)) for item in inputs}


def _version(source: Path | int) -> str:
    """Differs for another file or a changed one, and for each recording from a camera."""
    if isinstance(source, int):
        return secrets.token_hex(8)
    with suppress(OSError):
        status = source.stat()
        return short_hash(str(source.absolute()), status.st_size, status.st_mtime)
    return ""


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
    stamp = Stamp.load(out)
    for name in records:
        check_free(out / name, "result", lambda path: is_result(out, path.name, stamp), inputs)


class Destination:
    """Where one run writes, and what it has written there.

    scratch: a hidden folder that goes when the run ends.
    files: by path in `out`, the digest of each file as it was written.
    done: the labels of the inputs that have a result.
    is_whole: whether the run went through all of its inputs.
    """

    def __init__(self, out: Path, scratch: Path, earlier: EarlierResults) -> None:
        self.out, self.scratch, self.earlier = out, scratch, earlier
        self.files: dict[str, str] = {}
        self.done: set[str] = set()
        self.is_whole = False

    def finish(self, versions: dict[Input, str]) -> None:
        """Record the results, and settle what becomes of the earlier ones."""
        if not self.done:
            self.earlier.restore()
            return
        done = {item: version for item, version in versions.items() if item.label in self.done}
        run = short_hash([(item.label, item.name, version) for item, version in done.items()])
        inputs = {item.name: version for item, version in done.items()}
        stamp = Stamp(run=run if self.is_whole else None, inputs=inputs, files=self.files)
        self.earlier.settle(stamp).save(self.out)


@contextmanager
def open_destination(
    out: Path | None,
    folders: Sequence[str],
    records: Collection[str],
    versions: dict[Input, str],
    files: Sequence[Path],
) -> Iterator[Destination]:
    """Lock `out`, or else the first unused default folder, and clear the way for a run.

    `folders` and `records` are what it writes, and `files` what it reads besides its pictures.
    """
    with ExitStack() as stack:
        if out is None:
            out = stack.enter_context(lock_new_folder(None, DEFAULT_FOLDER))
            for other in Path().glob(f"{DEFAULT_FOLDER}*"):  # No later run writes in these.
                _tidy(other)
        else:
            stack.enter_context(lock_folder(out))
            _tidy(out)
        scratch = stack.enter_context(partial_folder(out))
        place = Destination(out, scratch, EarlierResults(out, files))
        try:
            try:
                with _moving(out):
                    place.earlier.make_way((item.name for item in versions), bool(records))
                for name in folders:
                    stack.enter_context(marked_folder(out / name))
                yield place
            finally:
                with _moving(out):
                    place.finish(versions)
        except BaseException as error:
            if place.earlier.aside:
                error.add_note(f"The results that were there are now in {place.earlier.aside}.")
            raise


@contextmanager
def _moving(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Can't move the earlier results in {out}: {error}.") from error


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
    """A scratch folder means that a run was killed, so there may be part of a picture too."""
    if remove_abandoned(out):
        for marker in out.glob(f"*/{FOLDER_MARKER}"):
            for folder, _, _ in os.walk(marker.parent):
                remove_abandoned(Path(folder))
