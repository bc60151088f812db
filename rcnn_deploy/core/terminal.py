"""A console that outlives its terminal or pipe, so that a job doesn't fail for want of a reader."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

from rich.console import Console

# What a write gives once a terminal has closed, or the reader of a pipe has ended.
_READER_GONE = (errno.EIO, errno.EPIPE)


class LastingConsole(Console):
    """Once nobody can read its stream, what it prints is dropped."""

    @property  # type: ignore[misc]
    def file(self) -> IO[str]:
        return cast(IO[str], _LastingStream(super().file))


class _LastingStream:
    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._unless_gone():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._unless_gone():
            self._stream.flush()

    @contextmanager
    def _unless_gone(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _READER_GONE:
                raise
            # Python flushes the stream again as it exits, and a failure would change the status.
            nowhere = os.open(os.devnull, os.O_WRONLY)
            os.dup2(nowhere, self._stream.fileno())
            os.close(nowhere)
