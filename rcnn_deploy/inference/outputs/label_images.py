"""A picture's objects as a label image, in which each object's pixels hold its `object_id`."""

import zlib
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.images import save_image
from rcnn_deploy.core.measuring.blocks import BLOCK_SIDE, blocks
from rcnn_deploy.core.measuring.scale import METRES
from rcnn_deploy.core.pictures.picture import Picture, PixelSize

# ModelPixelScale, ModelTiepoint, ModelTransformation, and the three that hold GeoTIFF's keys.
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735, 34736, 34737)


def write_label_png(path: Path, found: Detections) -> None:
    depth = np.uint8 if len(found) <= 255 else np.uint16
    save_image(path, found.instance_map().astype(depth, copy=False))


def write_label_tiff(
    path: Path, found: Detections, picture: Picture, source: Path, size: PixelSize | None
) -> None:
    """With pixels of this `size`, and the georeference of `picture`, whose file is `source`."""
    import tifffile

    dtype = np.uint16 if len(found) <= np.iinfo(np.uint16).max else np.uint32
    options: dict[str, Any] = {"compression": "zlib", "metadata": None}
    if picture.is_georeferenced:
        with tifffile.TiffFile(source) as file:
            tags = file.pages.first.tags
            options["extratags"] = [tags[code].astuple() for code in _GEOTIFF_TAGS if code in tags]
            options["byteorder"] = file.byteorder  # The tags are copied as the bytes they are.
    if size and size.unit in METRES:
        in_a_centimetre = [0.01 / (side * METRES[size.unit]) for side in (size.x, size.y)]
        # A TIFF's fractions end there.
        if all(2**-31 < count < 2**31 for count in in_a_centimetre):
            options |= {"resolution": in_a_centimetre, "resolutionunit": "centimeter"}
    with atomic_path(path) as partial:
        if picture.is_large:
            options |= {"shape": found.image_size, "dtype": dtype, "tile": (BLOCK_SIDE, BLOCK_SIDE)}
            tiles = _tiles(found, np.dtype(dtype).newbyteorder(options.get("byteorder", "=")))
            tifffile.imwrite(partial, tiles, bigtiff=True, **options)
        else:  # ImageJ opens neither tiles nor BigTIFF.
            tifffile.imwrite(partial, _whole(found, dtype), **options)


def _whole(found: Detections, dtype: type) -> np.ndarray:
    numbers: np.ndarray = np.zeros(found.image_size, dtype)
    for block in blocks(found.instance_masks or (), found.image_size):
        x1, y1, x2, y2 = block.window
        numbers[y1:y2, x1:x2] = block.numbers(dtype)
    return numbers


def _tiles(found: Detections, dtype: np.dtype) -> Iterator[bytes]:
    """Every tile, row by row. They are compressed here, so that the empty ones cost nothing."""
    empty = zlib.compress(np.zeros((BLOCK_SIDE, BLOCK_SIDE), dtype).data)
    used = blocks(found.instance_masks or (), found.image_size)
    block = next(used, None)
    for top, left in product(*(range(0, side, BLOCK_SIDE) for side in found.image_size)):
        if block is None or block.window[:2] != (left, top):
            yield empty
            continue
        whole = block._replace(window=(left, top, left + BLOCK_SIDE, top + BLOCK_SIDE))
        yield zlib.compress(whole.numbers(dtype).data, 3)
        block = next(used, None)
