"""A file that is written in place and is valid after every addition, so a kill costs nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_bytes


class GrowingFile:
    """Each addition goes before `tail`, such as a JSON list's bracket, in one write with it.

    size: the bytes before the tail.
    """

    def __init__(self, path: Path, tail: bytes = b"") -> None:
        """Open a file that ends in `tail`."""
        self.path, self._tail = path, tail
        with self._naming_failures():
            self._file = path.open("rb+", buffering=0)  # A kill would lose a buffer.
        self.size = self._file.seek(0, os.SEEK_END) - len(tail)

    @classmethod
    def create(cls, path: Path, head: bytes, tail: bytes = b"") -> Self:
        write_bytes(path, head + tail)
        return cls(path, tail)

    def append(self, content: bytes) -> None:
        """Add all of `content` or, if the disk fills or the user interrupts, none of it."""
        self.check_unchanged()
        size = self.size
        try:
            self.overwrite(size, content + self._tail)
            self.size = size + len(content)
        except BaseException:
            with suppress(InputError):
                self._end_at(size)
            raise

    def cut(self, size: int) -> None:
        """Take back what was added since the file had this `size`."""
        if size != self.size:
            self.check_unchanged()
            self._end_at(size)

    def overwrite(self, offset: int, content: bytes) -> None:
        with self._naming_failures():
            self._file.seek(offset)
            rest = memoryview(content)
            while rest:
                rest = rest[self._file.write(rest) :]

    def check_unchanged(self) -> None:
        """Raise if a program has saved over the file, since adding to that would garble it."""
        with suppress(FileNotFoundError):
            if self.path.stat().st_size == self.size + len(self._tail):
                return
        raise InputError(
            f"{self.path} was changed or moved while this run was writing it, and is left as it "
            "is. Until a run ends, work on a copy."
        )

    def close(self) -> None:
        if not self._file.closed:
            with self._naming_failures(), self._file:
                os.fsync(self._file.fileno())

    def _end_at(self, size: int) -> None:
        """This takes no new space, so it works on a full disk."""
        with self._naming_failures():
            self._file.truncate(size + len(self._tail))
        self.overwrite(size, self._tail)
        self.size = size

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"Can't write {self.path}: {error.strerror}.") from error
