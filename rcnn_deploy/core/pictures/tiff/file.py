"""An open TIFF, which its pages and threads share."""

from __future__ import annotations

import io
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import TiffFile

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures.limits import MAX_PIECE_BYTES

# For decoded tiles and strips. It grows if the strips under a single window need more.
CACHE_BYTES = 256_000_000


class Tiff:
    """An open file, which closes when the last of its pictures has gone."""

    def __init__(self, source: Path | bytes, name: str) -> None:
        # Absolute, so that GDAL takes no part of the name for a scheme, such as zip:.
        self._source = source.absolute() if isinstance(source, Path) else source
        self.name, self.lock = name, threading.RLock()
        # With these, tifffile follows no name to another file, as it would for OME's and
        # Micro-Manager's datasets.
        alone: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
        self.file = TiffFile(self.reopened(), **alone)
        weakref.finalize(self, self.file.close)
        self._decoded: OrderedDict[object, np.ndarray] = OrderedDict()
        self._decoded_bytes, self._room = 0, CACHE_BYTES

    def reopened(self) -> Path | io.BytesIO:
        return self._source if isinstance(self._source, Path) else io.BytesIO(self._source)

    def read_bytes(self, offset: int, count: int) -> bytes:
        with self.lock:
            self.file.filehandle.seek(offset)
            return self.file.filehandle.read(min(count, self.file.filehandle.size))

    def make_room(self, size: int) -> None:
        """Or each window along a wide picture would decode the same strips again."""
        self._room = max(self._room, min(size, MAX_PIECE_BYTES))

    def cached(self, key: object, decode: Callable[[], np.ndarray]) -> np.ndarray:
        with self.lock:
            if key in self._decoded:
                self._decoded.move_to_end(key)
                return self._decoded[key]
        samples = decode()  # Outside the lock, so that threads decode side by side.
        with self.lock:
            if key not in self._decoded:
                self._decoded[key] = samples
                self._decoded_bytes += samples.nbytes
            while self._decoded_bytes > self._room and len(self._decoded) > 1:
                self._decoded_bytes -= self._decoded.popitem(last=False)[1].nbytes
        return samples

    def has_lost_pages(self) -> bool:
        """Whether its last page points to a further one, past its end. tifffile only logs that."""
        pointer = self.read_bytes(self.file.pages.next_page_offset or 0, self.file.tiff.offsetsize)
        order: Any = "little" if self.file.byteorder == "<" else "big"
        return bool(int.from_bytes(pointer, order) >= self.file.filehandle.size)

    def cut_short(self) -> InputError:
        return InputError(
            f"{self.name} is damaged: it holds less than its header says. Copy or save it again."
        )
