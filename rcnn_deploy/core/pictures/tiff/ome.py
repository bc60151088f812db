"""What an OME-TIFF's XML says of its images, and of which page holds each of their planes."""

import math
from collections import defaultdict
from typing import NamedTuple
from xml.etree.ElementTree import Element

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures.limits import MAX_PLANES


class Frame(NamedTuple):
    """image: its `Pixels`. pages: one for each of its channels that the file has, in order."""

    image: Element
    pages: list[int]


def images(root: Element, name: str) -> list[Element]:
    """The `Pixels` of each image. tifffile makes lists as long as these claim, so check."""
    found = root.findall("{*}Image/{*}Pixels")
    sizes = (math.prod(int(image.get(f"Size{axis}", 1)) for axis in "CZT") for image in found)
    counts = (_plane_count(data) for image in found for data in image.findall("{*}TiffData"))
    if max(sum(map(abs, sizes)), sum(map(abs, counts))) > MAX_PLANES:
        raise too_many_planes(name)
    return found


def too_many_planes(name: str) -> InputError:
    return InputError(f"{name} claims over {MAX_PLANES:,} planes. Split it into several files.")


def own_frames(root: Element, page_count: int) -> list[Frame]:
    """The frames in this file, of a dataset that spans several. None, unless all pages are known.

    Without the other files, tifffile gives up on the XML, and channels would pass for frames.
    """
    frames = []
    for image in root.findall("{*}Image/{*}Pixels"):
        order = image.get("DimensionOrder", "XYCZT")[:1:-1]
        shape = [int(image.get(f"Size{axis}", 1)) for axis in order]
        planes: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        for data in image.findall("{*}TiffData"):
            if data.findtext("{*}UUID") not in (None, root.get("UUID")):
                continue
            first = np.ravel_multi_index([int(data.get(f"First{a}", 0)) for a in order], shape)
            for step in range(_plane_count(data)):
                place = list(map(int, np.unravel_index(first + step, shape)))
                channel = place.pop(order.index("C"))
                planes[tuple(place)][channel] = int(data.get("IFD", 0)) + step
        frames += [Frame(image, [own[c] for c in sorted(own)]) for own in planes.values()]
    is_whole = sorted(page for frame in frames for page in frame.pages) == list(range(page_count))
    return sorted(frames, key=lambda frame: frame.pages) if is_whole else []


def _plane_count(data: Element) -> int:
    return int(data.get("PlaneCount", data.get("NumPlanes", 1)))
