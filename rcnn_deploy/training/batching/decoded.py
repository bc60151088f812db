"""Reading no more of a large photo than a step's crop: from its own tiles, or from a copy."""

import mmap
import shutil
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from rcnn_deploy.core.images import Pixels, image_size
from rcnn_deploy.core.pictures.limits import LARGE_PIXELS
from rcnn_deploy.core.pictures.opening import is_tiff, open_view
from rcnn_deploy.core.pictures.picture import cut
from rcnn_deploy.core.pictures.view import Levels, Rendering, View
from rcnn_deploy.core.progress import warn
from rcnn_deploy.data.dataset import Sample, open_sample

# A smaller photo decodes in a small part of a step's time.
LEAST_PIXELS = 2_000_000
MOST_BYTES, MOST_OF_FREE_SPACE = 20 * 10**9, 0.5
# Decoding takes several times a photo's own memory.
DECODED_AT_ONCE = 2


class DecodedPhotos:
    """Large photos are decoded once and kept on disk, but for TIFFs that are read by window.

    Any thread may call `load`. The file in `folder` has no name, so even a kill leaves none.
    """

    def __init__(self, samples: Sequence[Sample], folder: Path, rendering: Rendering) -> None:
        room = min(MOST_BYTES, MOST_OF_FREE_SPACE * shutil.disk_usage(folder).free)
        self._rendering = rendering
        self._shapes = {
            s.path: image_size(s.path) if s.window else (s.height, s.width) for s in samples
        }
        sizes = {path: 3 * height * width for path, (height, width) in self._shapes.items()}
        self._windowed = {p for p, size in sizes.items() if size > 3 * LARGE_PIXELS and is_tiff(p)}
        self._levels: dict[Path, Levels] = {}
        large = [p for p in sizes if sizes[p] >= 3 * LEAST_PIXELS and p not in self._windowed]
        self._offsets: dict[Path, int] = {}
        end = 0
        for path in sorted(large, key=sizes.__getitem__, reverse=True):
            if end + sizes[path] <= room:
                self._offsets[path], end = end, end + sizes[path]
        if left_out := len(large) - len(self._offsets):
            warn(
                f"{left_out:,} large photos don't fit the {room / 1e9:.1f} GB that may be used in "
                f"{folder}. They are decoded at every step, so training takes longer than planned."
            )
        self._locks = {path: threading.Lock() for path in (*self._offsets, *self._windowed)}
        self._kept: set[Path] = set()
        self._decoding, self._writing = threading.Semaphore(DECODED_AT_ONCE), threading.Lock()
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def load(self, sample: Sample) -> Pixels | View:
        """The sample's pixels, read-only. Only the part that is used takes memory."""
        path = sample.path
        if path in self._windowed:
            with self._locks[path]:
                if path not in self._levels:
                    self._levels[path] = open_view(path, self._rendering).levels
            return open_sample(sample, self._rendering, self._levels[path])
        if path not in self._offsets:
            return open_sample(sample, self._rendering)
        return cut(self._whole(path), sample.window or (0, 0, sample.width, sample.height))

    def _whole(self, path: Path) -> Pixels:
        with self._locks[path]:
            if path not in self._kept:
                with self._decoding:
                    return self._keep(path, open_view(path, self._rendering).whole())
        # A map of its own, so that the pages which this step touched go with it.
        pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.ndarray((*self._shapes[path], 3), np.uint8, pages, self._offsets[path])

    def _keep(self, path: Path, pixels: Pixels) -> Pixels:
        # If something else has filled the disk, the photo is simply decoded again.
        with self._writing, suppress(OSError):
            self._file.seek(self._offsets[path])
            self._file.write(pixels.data)
            self._file.flush()
            self._kept.add(path)
        return pixels

    def close(self) -> None:
        with suppress(OSError):  # A failed write may have left bytes in the buffer.
            self._file.close()
