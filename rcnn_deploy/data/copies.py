"""Find the resized and recompressed copies among photos, and pictures of the same ground.

Thumbnails suggest pairs, and a closer look at both photos decides. Thumbnails alone would also
join dark micrographs, or a fixed camera's photos of small objects.
"""

import random
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from rcnn_deploy.core.coordinates import LONGITUDE_LATITUDE, to_map
from rcnn_deploy.core.images import preview_image
from rcnn_deploy.core.pictures.picture import Georeference
from rcnn_deploy.data.digests import CELL_SIDE, Fingerprints, shrunk
from rcnn_deploy.data.files.cache import Cache
from rcnn_deploy.data.files.slow_steps import track_if_slow

# The photos are sorted this many times, by hashes of this many bits, and each is held against its
# next few. That finds the alike ones without trying every pair.
SORTINGS, HASH_BITS, NEIGHBOURS = 16, 32, 4
# Two photos that were each mistaken for this many others get no closer look, to bound the work.
MOST_MISTAKES = 2
# The closer look shrinks the smaller photo at least this much, which evens out compression.
LEAST_SHRINKING, LONGEST_SIDE = 4, 512
# Copies may differ by some grey levels, a share of their contrast, and a share of an edge's height.
NOISE_LEVELS, NOISE_SHARE, EDGE_SHARE = 3, 0.03, 0.25
# Resizing without a filter turns fine texture into noise, which shrinking makes fainter.
ALIASING_SHARE = 0.5
# Thumbnails may differ by a share of their contrast: this over the smaller photo's short side.
THUMBNAIL_PIXELS = 20
# JPEG keeps colour at half the resolution, and more coarsely.
COLOUR_LEVELS = 20
_AROUND = np.ones((3, 3), np.uint8)


class Groups:
    """A union-find of the numbers below `count`."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def root(self, index: int) -> int:
        parents = self._parents
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    def join(self, one: int, other: int) -> None:
        self._parents[self.root(one)] = self.root(other)


def likenesses(paths: Sequence[Path], photos: Fingerprints) -> list[str]:
    """For each photo, a digest that it shares with its copies."""
    digests = photos.digests
    distinct = np.fromiter({digest: i for i, digest in enumerate(digests)}.values(), int)
    pairs = distinct[_alike_pairs(photos.thumbnails[distinct], photos.short_sides[distinct])]
    groups, mistakes = Groups(len(paths)), Counter[int]()
    with closing(Cache()) as verdicts:
        for a, b in track_if_slow(
            "Comparing similar photos", map(np.ndarray.tolist, pairs), len(pairs)
        ):
            if groups.root(a) == groups.root(b) or min(mistakes[a], mistakes[b]) >= MOST_MISTAKES:
                continue
            key = f"copies {digests[a]} {digests[b]}"
            if (same := verdicts.get(key)) is None:
                verdicts.put(key, same := are_copies(paths[a], paths[b]))
            if same:
                groups.join(a, b)
            else:
                mistakes.update((a, b))
    shared = {digests[index]: digests[groups.root(index)] for index in distinct}
    return [shared[digest] for digest in digests]


def touching(pictures: Sequence[tuple[Georeference | None, tuple[int, int]]]) -> list[list[int]]:
    """The pairs of indices among (georeference, size) that overlap or are neighbours on the map."""
    placed = [(i, place, size) for i, (place, size) in enumerate(pictures) if place]
    if len(placed) < 2:
        return []
    import shapely

    crs = LONGITUDE_LATITUDE if len({place.crs for _, place, _ in placed}) > 1 else None
    outlines = [
        shapely.Polygon(
            to_map(place, np.array([(-1, -1), (w + 1, -1), (w + 1, h + 1), (-1, h + 1)]), crs)
        )
        for _, place, (h, w) in placed
    ]
    pairs = shapely.STRtree(outlines).query(outlines, predicate="intersects")
    return np.array([index for index, *_ in placed])[pairs.T].tolist()


def are_copies(one: Path, other: Path) -> bool:
    images = [Image.fromarray(preview_image(path)).convert("YCbCr") for path in (one, other)]
    sides = np.minimum(images[0].size, images[1].size)
    shrinking = max(LEAST_SHRINKING, sides.max() / LONGEST_SIDE)
    first, second = (shrunk(image, *np.ceil(sides / shrinking).astype(int)) for image in images)
    gaps, greys = np.abs(first - second), (first[..., 0].copy(), second[..., 0].copy())
    contrast = min(map(np.ptp, greys))
    # Only an edge that both photos have can excuse a difference.
    edges = np.minimum(*(cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, _AROUND) for grey in greys))
    allowed = NOISE_LEVELS + NOISE_SHARE * contrast + EDGE_SHARE * edges
    if images[0].size != images[1].size:
        allowed += ALIASING_SHARE * contrast / shrinking
    return bool(
        contrast > 2 * gaps[..., 0].max()  # Two blank photos show nothing that says they are one.
        and (gaps[..., 0] <= allowed).all()
        and (gaps[..., 1:].max(axis=2) <= allowed + COLOUR_LEVELS).all()
    )


def _alike_pairs(thumbnails: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """int [N, 2]: the pairs whose thumbnails could be copies', the likeliest first."""
    count = len(thumbnails)
    if count < 2:
        return np.zeros((0, 2), int)
    edges = THUMBNAIL_PIXELS * np.ptp(thumbnails, axis=1).astype(int) // sides
    allowed = NOISE_LEVELS * CELL_SIDE**2 + edges
    # Compression shifts a plain background's level as a whole.
    cells = thumbnails - thumbnails.mean(axis=1, keepdims=True).astype(np.int16)
    # Each is a pair's largest difference, then its two indices, as one number that sorts so.
    shape, found = (2**16, count, count), []
    for seed in range(SORTINGS):
        order = np.argsort(_hashes(cells, seed), kind="stable")
        in_order = cells[order]
        for step in range(1, min(NEIGHBOURS + 1, count)):
            gaps = np.abs(in_order[step:] - in_order[:-step]).max(axis=1)
            ends = np.sort([order[step:], order[:-step]], axis=0)
            near = gaps <= allowed[ends].max(axis=0)
            found.append(np.ravel_multi_index((gaps[near], *ends[:, near]), shape))
    return np.stack(np.unravel_index(np.unique(np.concatenate(found)), shape)[1:], axis=1)


def _hashes(cells: np.ndarray, seed: int) -> np.ndarray:
    """Each bit says which half of the photos one is in, along a random direction."""
    signs = random.Random(seed).choices((-1, 1), k=cells.shape[1] * HASH_BITS)
    # These sums are whole numbers below 2^24, so float32 is exact in any order of adding.
    along = cells.astype(np.float32) @ np.array(signs, np.float32).reshape(-1, HASH_BITS)
    return (along > np.median(along, axis=0)) @ (1 << np.arange(HASH_BITS))
