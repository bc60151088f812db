"""Telling photos by their content, whatever their files are called."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from rcnn_deploy.core.images import preview_image
from rcnn_deploy.data.files.cache import read_each

# 64 bits: among a million photos, two share a digest once in 37 million such datasets.
DIGEST_CHARACTERS = 16
# In a record of training photos, "DIGEST-but-x1,y1,x2,y2" is a picture without this window.
BUT = "-but-"
# Each thread holds one decoded photo.
MOST_THREADS = 8
# A thumbnail's cell is the sum of 4x4 grey levels, which keeps the faint detail of a dark photo.
THUMBNAIL_SIDE, CELL_SIDE = 16, 4


class Fingerprints(NamedTuple):
    digests: list[str]
    thumbnails: np.ndarray  # int16 [N, cells], whatever a photo's shape
    short_sides: np.ndarray  # int [N]


def fingerprints(paths: Sequence[Path]) -> Fingerprints:
    threads = min(os.cpu_count() or 1, MOST_THREADS)
    found = list(read_each("Comparing photos", _fingerprint, paths, threads))
    cells = np.frombuffer(bytes.fromhex("".join(cells for _, cells, _ in found)), "<i2")
    sides = np.array([side for *_, side in found], int)
    return Fingerprints(
        [digest for digest, *_ in found], cells.reshape(-1, THUMBNAIL_SIDE**2), sides
    )


def pixel_digest(pixels: np.ndarray) -> str:
    """A hash of the upright pixels, which editing metadata or saving losslessly doesn't change.

    Checkpoints and runs store these: a change here makes their training photos unknown.
    """
    digest = hashlib.sha256(b"%dx%d" % pixels.shape[:2])
    digest.update(pixels.data)
    return digest.hexdigest()[:DIGEST_CHARACTERS]


def shrunk(image: Image.Image, width: int, height: int) -> np.ndarray:
    """int16. Pillow filters in whole numbers, so all machines split a dataset alike."""
    return np.array(image.resize((width, height), Image.Resampling.BILINEAR), np.int16)


def _fingerprint(path: Path) -> tuple[str, str, int]:
    pixels, side = preview_image(path), THUMBNAIL_SIDE * CELL_SIDE
    levels = shrunk(Image.fromarray(pixels).convert("L"), side, side)
    cells = levels.reshape(THUMBNAIL_SIDE, CELL_SIDE, THUMBNAIL_SIDE, CELL_SIDE).sum((1, 3))
    return pixel_digest(pixels), cells.astype("<i2").tobytes().hex(), min(pixels.shape[:2])
