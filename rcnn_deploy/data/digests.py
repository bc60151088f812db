"""Telling photos by their content, whatever their files are called."""

import hashlib
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rcnn_deploy.core.images import load_image

# 64 bits: among a million photos, two share a digest once in 37 million such datasets.
DIGEST_CHARACTERS = 16
# Each thread holds one decoded photo.
MOST_THREADS = 8


def photo_digest(path: Path) -> str:
    """A hash of the upright pixels, which editing metadata or saving losslessly doesn't change.

    Checkpoints and ONNX files store these: a change here makes their training photos unknown.
    """
    pixels = load_image(path)
    digest = hashlib.sha256(b"%dx%d" % pixels.shape[:2])
    digest.update(pixels.data)
    return digest.hexdigest()[:DIGEST_CHARACTERS]


def photo_digests(paths: Iterable[Path]) -> list[str]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS)) as pool:
        return list(pool.map(photo_digest, paths))
