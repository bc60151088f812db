"""What decoding a picture gave, kept in the user's cache folder for the next command.

A result is filed under a hash of its file's bytes and of the code that made it, so it can't go
stale. Results are JSON. Whatever goes wrong with the cache, they are just worked out again.
"""

import hashlib
import json
import sqlite3
import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import PIL

from rcnn_deploy.core.files.ledger import file_digest
from rcnn_deploy.core.home import cache_folder
from rcnn_deploy.data.files.slow_steps import track_if_slow

MAX_CACHE_BYTES = 512 * 1024**2
# Results are saved this many at a time, so a command that is killed keeps most of its work.
RESULTS_A_SAVE = 1000
SECONDS_FOR_A_LOCK = 2


def cache_file() -> Path:
    return cache_folder() / "datasets" / "pictures.sqlite"


def read_each(
    title: str, read: Callable[[Path], Any], paths: Sequence[Path], threads: int = 1
) -> Iterator[Any]:
    """`read` each file, showing progress. Its result must depend on the file's bytes alone."""
    if not paths:
        return

    def result(path: Path) -> Any:
        content = _content_hash(path)
        key = f"{read.__qualname__} {content}"
        if (found := results.get(key)) is None:
            found = read(path)
            if content and content == _content_hash(path):  # It may be saved again meanwhile.
                results.put(key, found)
        return found

    with closing(Cache()) as results, ThreadPoolExecutor(threads) as pool:
        try:
            results_in_order = pool.map(result, paths) if threads > 1 else map(result, paths)
            yield from track_if_slow(title, results_in_order, len(paths))
        finally:
            pool.shutdown(cancel_futures=True)


class Cache:
    """JSON values by key. Threads may share one, and processes its file."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unsaved: list[tuple[bytes, bytes, int]] = []
        self._database: sqlite3.Connection | None = None
        with self._or_give_up():
            # The masks and the digests of private data are in it.
            cache_file().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._database = sqlite3.connect(
                cache_file(), timeout=SECONDS_FOR_A_LOCK, check_same_thread=False
            )
            self._database.execute("CREATE TABLE IF NOT EXISTS results (key UNIQUE, value, crc)")

    def get(self, key: str) -> Any:
        """None if there is no such value."""
        name = _filed_under(key)
        with self._lock, self._or_give_up():
            if self._database:
                query = "SELECT CAST(value AS BLOB), crc FROM results WHERE key = ?"
                value, crc = self._database.execute(query, (name,)).fetchone() or (None, None)
                if value and zlib.crc32(name + value) == crc:
                    return json.loads(value)
        return None

    def put(self, key: str, value: object) -> None:
        name, text = _filed_under(key), json.dumps(value).encode()
        with self._lock:
            self._unsaved.append((name, text, zlib.crc32(name + text)))
            if len(self._unsaved) >= RESULTS_A_SAVE:
                self._save()

    def close(self) -> None:
        self._save()
        if self._database:
            self._database.close()

    def _save(self) -> None:
        rows, self._unsaved = self._unsaved, []
        if not (rows and self._database):
            return
        with self._or_give_up(), self._database as database:
            database.executemany("REPLACE INTO results VALUES (?, ?, ?)", rows)
            used = (
                "SELECT (page_count - freelist_count) * page_size"
                " FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
            )
            older_half = (
                "DELETE FROM results"
                " WHERE rowid <= (SELECT (min(rowid) + max(rowid)) / 2 FROM results)"
            )
            while database.execute(used).fetchone()[0] > MAX_CACHE_BYTES:
                if not database.execute(older_half).rowcount:
                    break

    @contextmanager
    def _or_give_up(self) -> Iterator[None]:
        """After an error, go on without the cache. A damaged one is deleted, to start afresh."""
        try:
            yield
        except (OSError, RuntimeError, ValueError, sqlite3.Error) as error:  # Runtime: no home.
            if self._database:
                self._database.close()
            self._database = None
            if type(error) is sqlite3.DatabaseError:
                with suppress(OSError):
                    cache_file().unlink()


def _content_hash(path: Path) -> str | None:
    """None for a file that can't be read, whose reader then says why."""
    with suppress(OSError):
        return file_digest(path)
    return None


def _filed_under(key: str) -> bytes:
    return hashlib.sha256(_code_hash() + key.encode()).digest()[:16]


@cache
def _code_hash() -> bytes:
    """Any edit or upgrade of what decodes pictures sets the earlier results aside."""
    digest = hashlib.sha256(PIL.__version__.encode())
    package = Path(__file__).parents[2]
    for file in sorted([*package.glob("core/**/*.py"), *package.glob("data/**/*.py")]):
        digest.update(file.read_bytes())
    return digest.digest()
