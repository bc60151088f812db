"""Atomic writes: a reader sees the old file or the whole new one, never a part."""

import json
import os
import re
import secrets
import shutil
import socket
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil

from rcnn_deploy.core.errors import InputError

_PARTIAL = re.compile(
    r"\.partial-(?:(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{12}(\.[^.]*)?"
)
# For a writer on another machine, of which we can't ask whether it lives.
_ABANDONED_SECONDS = 24 * 3600
# By destination, what moves the next file into place instead of a plain rename.
_guards: dict[Path, Callable[[Path, Path], object]] = {}
_waiting: ContextVar[list[tuple[Path, Path]] | None] = ContextVar("waiting", default=None)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling of `path` to write, and move it into place if the block succeeds.

    The sibling keeps the suffix, because Keras, OpenCV and matplotlib pick a format by it.
    """
    partial = path.with_name(_partial_name() + path.suffix[:16])
    with naming_failures(path), ExitStack() as cleanup:
        cleanup.callback(_discard, partial)
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_once(path.parent.absolute())
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if (waiting := _waiting.get()) is None:
            _move_into_place(partial, path)
        else:
            waiting.append((partial, path))
            cleanup.pop_all()


@contextmanager
def together() -> Iterator[None]:
    """The files that `atomic_path` writes in this block appear at its end, if it succeeds."""
    waiting: list[tuple[Path, Path]] = []
    token = _waiting.set(waiting)
    try:
        yield
        for partial, path in waiting:
            with naming_failures(path):
                _move_into_place(partial, path)
    finally:
        _waiting.reset(token)
        for partial, _ in waiting:
            _discard(partial)


@contextmanager
def naming_failures(path: Path) -> Iterator[None]:
    """Turn an `OSError` into the error that a user sees when `path` can't be written."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Can't write {path}: {error.strerror or error}. Free some space or choose another "
            "place; any earlier file is unchanged."
        ) from error


def guard_next_write(path: Path, move: Callable[[Path, Path], object]) -> None:
    """Have `move(partial, path)` put the next file that `atomic_path` writes at `path` in place."""
    _guards[_place(path)] = move


def _move_into_place(partial: Path, path: Path) -> None:
    _guards.pop(_place(path), os.replace)(partial, path)


def _place(path: Path) -> Path:
    """Only the folder is resolved, since a rename replaces a link and not what it leads to."""
    return Path(os.path.realpath(path.parent), path.name)


def _discard(partial: Path) -> None:
    with suppress(OSError):
        partial.unlink()


@contextmanager
def partial_folder(parent: Path) -> Iterator[Path]:
    """Yield a new hidden folder in `parent`, and remove it with its files afterwards."""
    folder = parent / _partial_name()
    try:
        folder.mkdir()
    except OSError as error:
        raise InputError(f"Can't write in {parent}: {error.strerror}.") from error
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(folder: Path) -> bool:
    """Remove what killed writers left directly in `folder`. Returns whether there was any."""
    removed = False
    for path in folder.glob(".partial-*"):
        if not (name := _PARTIAL.fullmatch(path.name)):
            continue
        with suppress(OSError):
            if name["host"] == _host():
                is_abandoned = not psutil.pid_exists(int(name["pid"]))
            else:
                latest = max(part.lstat().st_mtime for part in (path, *path.rglob("*")))
                is_abandoned = time.time() - latest > _ABANDONED_SECONDS
            if is_abandoned:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
                removed = True
    return removed


# Listing a folder for each file written in it would take quadratic time.
_remove_abandoned_once = lru_cache(maxsize=4096)(remove_abandoned)


def _partial_name() -> str:
    return f".partial-{_host()}-{os.getpid()}-{secrets.token_hex(6)}"


def _host() -> str:
    """Differs wherever process ids do: between machines, and between containers on one."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return f"{zlib.crc32(os.fsencode(socket.gethostname() + namespace)):08x}"


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())
