"""One large picture made of labelled photos, and AP on it that compares with the photos' own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from rcnn_deploy import Detections, load_image, save_image
from rcnn_deploy.core.masks import Patch, RleMask
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.evaluation.average_precision import average_precision

GAP_GREY = 114

Placed = tuple[Sample, int, int]  # a photo, with its top and left


class Mosaic:
    def __init__(self, photos: Dataset, size: tuple[int, int], seed: int = 0) -> None:
        self.photos, self.size = photos, size
        self.placed = list(_pack(photos, size, seed))

    def pixels(self) -> np.ndarray:
        pixels, load = np.full((*self.size, 3), GAP_GREY, np.uint8), cache(load_image)
        for photo, top, left in self.placed:
            pixels[top : top + photo.height, left : left + photo.width] = load(photo.path)
        return pixels

    def save(self, file: Path) -> None:
        save_image(file, self.pixels())

    def score_singly(self, predict: Callable[[Path], Detections]) -> dict[str, float]:
        """Each photo counts as often as it lies in the mosaic."""
        samples, once = tuple(photo for photo, _, _ in self.placed), cache(predict)
        return _score(replace(self.photos, samples=samples), (once(s.path) for s in samples))

    def score(self, found: Detections) -> dict[str, float]:
        """Each detection counts for the photo nearest its centre, under that photo's COCO limit."""
        near = np.array([(left, top) for _, top, left in self.placed])
        far = near + np.array([(photo.width, photo.height) for photo, _, _ in self.placed])
        centres = found.xyxy.reshape(-1, 2, 2).mean(axis=1, keepdims=True)
        owners = np.linalg.norm(centres - centres.clip(near, far), axis=2).argmin(axis=1)
        return _score(self._labels, (found[owners == i] for i in range(len(self.placed))))

    @cached_property
    def _labels(self) -> Dataset:
        """A sample for each photo, with its objects in the mosaic's pixels."""

        def moved(photo: Sample, top: int, left: int) -> Sample:
            patches = (Patch(top + p.top, left + p.left, p.pixels) for p in photo.objects.patches())
            masks = tuple(RleMask.from_patch(patch, self.size) for patch in patches)
            boxes = photo.objects.xyxy + (left, top) * 2
            return photo.with_objects(xyxy=boxes, instance_masks=masks, image_size=self.size)

        samples = [moved(*each) for each in self.placed]
        return replace(self.photos, samples=tuple(samples))


def _score(labels: Dataset, found: Iterable[Detections]) -> dict[str, float]:
    scores = average_precision(labels, found)
    box_ap, mask_ap = round(100 * scores.box_ap, 1), round(100 * scores.mask_ap, 1)
    return {"objects": scores.objects, "box_ap": box_ap, "mask_ap": mask_ap}


def _pack(photos: Dataset, size: tuple[int, int], seed: int) -> Iterator[Placed]:
    """The photos at their own size, shuffled and repeated, each as high as it will go.

    They form no rows, which might happen to line up with the tiles.
    """
    random, (height, width) = np.random.default_rng(seed), size
    filled, growing = np.zeros(width, int), True
    while growing:
        growing = False
        for photo in (photos.samples[i] for i in random.permutation(len(photos))):
            lefts = np.flatnonzero(np.diff(filled, prepend=-1)).tolist()
            spots = [(int(filled[x : x + photo.width].max()), x) for x in lefts]
            top, left = min((s for s in spots if s[1] + photo.width <= width), default=size)
            if top + photo.height <= height:
                filled[left : left + photo.width], growing = top + photo.height, True
                yield photo, top, left
