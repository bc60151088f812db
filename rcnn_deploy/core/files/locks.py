"""One run at a time in an output folder."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import is_stray
from rcnn_deploy.core.files.outputs import check_folder

LOCK = ".rcnn-deploy-lock"


class FolderInUseError(InputError):
    """Another run holds the folder's lock."""


@contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Make `folder` and keep other runs out of it. The system frees the lock if we are killed.

    The folder holds the hidden file `LOCK` meanwhile. If it was new and stays empty, it is removed.
    """
    check_folder(folder)
    new = [place for place in (folder, *folder.parents) if not os.path.lexists(place)]
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(folder / LOCK, timeout=0))
        except Timeout:
            raise FolderInUseError(
                f"Another run is writing in {folder}. Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(f"Can't write in {folder}: {error.strerror}.") from None
        try:
            yield
        finally:
            with suppress(OSError):  # While it is held, or we might remove the next run's lock.
                (folder / LOCK).unlink()
                for place in new:
                    place.rmdir()


@contextmanager
def lock_new_folder(folder: Path | None, default: str) -> Iterator[Path]:
    """Lock `folder`, which must be empty, or else the first unused of `default`, `default`-2…"""
    numbered = (Path(default + (f"-{number}" if number > 1 else "")) for number in count(1))
    for place in numbered if folder is None else [folder]:
        is_ours = False
        with ExitStack() as held:
            with suppress(FolderInUseError):
                if is_unused(place):
                    held.enter_context(lock_folder(place))
                    is_ours = is_unused(place)  # A short run may have come and gone meanwhile.
            if is_ours:
                yield place
                return
    raise InputError(f"{folder} is not an empty folder. Choose another --out.")


def is_unused(folder: Path) -> bool:
    """Whether nothing is there, or a folder with at most hidden files."""
    if not os.path.isdir(folder):  # noqa: PTH112 (Path's raises on a name that is too long)
        return not os.path.lexists(folder)
    return all(is_stray(path.name) for path in folder.glob("*"))
