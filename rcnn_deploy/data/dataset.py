"""A labelled dataset, whatever format it came from. It holds no pixels."""

from __future__ import annotations

import random
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.data.geometry import Box, Shape, rasterise, rectangle
from rcnn_deploy.data.labels import clean_name
from rcnn_deploy.data.problems import Problems, listing


@dataclass(frozen=True, slots=True)
class Instance:
    """One object.

    box: (x1, y1, x2, y2), continuous pixels of the upright image, inside it and never empty.
    crowd: a region to ignore in training and evaluation.
    shape: polygons or run lengths; None in a boxes-only dataset.
    """

    class_id: int
    box: Box
    crowd: bool = False
    shape: Shape | None = None

    def rle(self, height: int, width: int) -> dict[str, Any] | None:
        """The mask as COCO RLE with text counts, given the sample's size; None for a box."""
        return None if self.shape is None else rasterise(self.shape, height, width).coco()

    def mask_crop(self, height: int, width: int) -> tuple[np.ndarray, tuple[int, int]]:
        """bool [rows, columns] cut to the mask's extent, and its (top, left). A box is filled."""
        return rasterise(self.shape or (rectangle(self.box),), height, width).crop()


@dataclass(frozen=True, slots=True)
class Sample:
    """An image file, its upright size and its objects."""

    path: Path
    height: int
    width: int
    instances: tuple[Instance, ...] = ()


@dataclass(frozen=True)
class Dataset:
    """If `has_masks`, every instance has a shape with at least one pixel; if not, none has."""

    samples: tuple[Sample, ...]
    class_names: tuple[str, ...]
    has_masks: bool
    problems: Problems = field(default_factory=Problems, compare=False)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def has_objects(self) -> bool:
        """Whether there is anything to learn or to find: an object that is not a crowd."""
        return any(_has_objects(sample) for sample in self.samples)

    def split(self, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
        """Return (rest, held_out), with about `fraction` of the images held out.

        Images with and without objects are divided separately, so both parts have objects if two
        images do. Augmented copies of one photo stay together. `problems` goes with the rest.
        """
        if len(self) < 2:
            raise InputError(
                f"A validation split needs at least 2 images, and there is {len(self)}. "
                "Label more images, or give --val."
            )
        photos: dict[Path, list[int]] = {}
        for index, sample in enumerate(self.samples):
            # Roboflow names each augmented copy PHOTO.rf.HASH.jpg.
            photo = sample.path.with_name(sample.path.name.split(".rf.")[0] or sample.path.name)
            photos.setdefault(photo, []).append(index)
        groups = list(photos.values()) if len(photos) > 1 else [[i] for i in range(len(self))]
        random.Random(seed).shuffle(groups)
        full: list[list[int]] = []
        empty: list[list[int]] = []
        for group in groups:
            (full if any(_has_objects(self.samples[i]) for i in group) else empty).append(group)
        if len(full) < 2:
            full, empty = empty + full, []
        chosen = full[: min(max(round(fraction * len(full)), 1), len(full) - 1)]
        held = {i for group in chosen + empty[: round(fraction * len(empty))] for i in group}
        rest = tuple(sample for i, sample in enumerate(self.samples) if i not in held)
        held_out = tuple(self.samples[i] for i in sorted(held))
        return replace(self, samples=rest), replace(self, samples=held_out, problems=Problems())

    def with_classes(self, names: Sequence[str]) -> Dataset:
        """Number the classes as in `names`. Raises if an object's class is not among them."""
        if tuple(names) == self.class_names:
            return self
        places = {clean_name(name): index for index, name in enumerate(names)}
        new_ids = [places.get(clean_name(name)) for name in self.class_names]
        samples = []
        for sample in self.samples:
            instances = []
            for instance in sample.instances:
                new_id = new_ids[instance.class_id]
                if new_id is None:
                    name = self.class_names[instance.class_id]
                    raise InputError(
                        f"{sample.path} has an object of the unknown class {name!r}."
                        f"{close_match_hint(name, names)} The known classes are "
                        f"{listing(names, len(names), 20)}. Rename or remove it in the labels."
                    )
                instances.append(Instance(new_id, instance.box, instance.crowd, instance.shape))
            samples.append(replace(sample, instances=tuple(instances)))
        return replace(self, samples=tuple(samples), class_names=tuple(names))


def _has_objects(sample: Sample) -> bool:
    return any(not instance.crowd for instance in sample.instances)
