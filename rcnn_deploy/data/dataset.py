"""A labelled dataset, whatever format it came from. It holds no pixels."""

from __future__ import annotations

import random
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import compress, starmap, zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.detections import Detections, decimals
from rcnn_deploy.core.errors import InputError, close_match_hint, listing
from rcnn_deploy.core.masks import PolygonMask, RleMask
from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.picture import Georeference
from rcnn_deploy.core.pictures.view import Levels, Rendering, View
from rcnn_deploy.data.copies import Groups, likenesses, touching
from rcnn_deploy.data.digests import BUT, fingerprints
from rcnn_deploy.data.labels.entries import clean_name
from rcnn_deploy.data.labels.geometry import Box, Segmentation, rasterise, rectangle
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.problems import Problems


@dataclass(frozen=True, slots=True)
class Instance:
    """One row of a sample's `objects`, in plain Python types, for going through them in turn.

    box: (x1, y1, x2, y2), continuous pixels of the upright image, inside it and never empty.
    crowd: a region to ignore in training and evaluation.
    segmentation: polygons or run lengths; None in a boxes-only dataset.
    score: the confidence of the model that made this label, if one did.
    """

    class_id: int
    box: Box
    crowd: bool = False
    segmentation: Segmentation | None = None
    score: float | None = field(default=None, compare=False)

    def rle(self, height: int, width: int) -> dict[str, Any] | None:
        """The mask as COCO RLE with text counts, given the sample's size; None for a box."""
        return rasterise(self.segmentation, height, width).coco() if self.segmentation else None

    def mask_crop(self, height: int, width: int) -> tuple[np.ndarray, tuple[int, int]]:
        """bool [rows, columns] cut to the mask's extent, and its (top, left). A box is filled."""
        patch = rasterise(self.segmentation or (rectangle(self.box),), height, width).patch()
        pixels = patch.pixels if patch.pixels.size else np.zeros((1, 1), bool)
        return pixels, (patch.top, patch.left)


@dataclass(frozen=True, slots=True)
class Sample:
    """An image file, and its objects in the pixels of the upright image.

    digest: of its pixels, once `Dataset.with_digests` has filled it.
    likeness: shared with its resized and recompressed copies, after `Dataset.with_likeness`.
    source: the index of its folder, among several that were loaded together.
    window: (x1, y1, x2, y2) in the file, if the sample is only that part of it. Its size and its
        objects are then the window's, but its digest is still the whole picture's.
    place: the georeference of a whole picture whose labels were taken from the map.
    label_file: the file that labels it, if one alone does.
    origins: where each of `objects` stands in its file. Empty if they were not read from one.
    embedded_as: the name of a photo that is stored in its label file, so that `path` is a copy.
    """

    path: Path
    objects: Detections = field(hash=False)
    digest: str = field(default="", compare=False)
    likeness: str = field(default="", compare=False)
    source: int = field(default=0, compare=False)
    window: tuple[int, int, int, int] | None = None
    place: Georeference | None = field(default=None, compare=False)
    label_file: Path | None = field(default=None, compare=False)
    origins: tuple[Origin | None, ...] = field(default=(), compare=False, repr=False)
    embedded_as: Path | None = field(default=None, compare=False, repr=False)

    @property
    def shown_path(self) -> Path:
        """The path by which a person knows the photo."""
        return self.embedded_as or self.path

    @property
    def height(self) -> int:
        return self.objects.image_size[0]

    @property
    def width(self) -> int:
        return self.objects.image_size[1]

    @property
    def instances(self) -> tuple[Instance, ...]:
        """`objects`, one at a time. They are made on each call, so `objects` is faster."""
        objects = self.objects
        masks = objects.instance_masks or ()
        shapes = [m.parts if isinstance(m, PolygonMask) else m.encoded() for m in masks]
        scores = decimals(objects.confidence) if objects.scored else []
        ids, boxes = objects.class_id.tolist(), map(tuple, objects.xyxy.tolist())
        rows = zip_longest(ids, boxes, objects.crowd.tolist(), shapes, scores)
        return tuple(starmap(Instance, rows))

    @property
    def has_objects(self) -> bool:
        return not all(self.objects.crowd.tolist())

    def with_objects(self, **changes: Any) -> Sample:
        return replace(self, objects=replace(self.objects, **changes))

    def cut(self, left: int, top: int, right: int, bottom: int) -> Sample:
        """This part of the sample.

        An object that it cuts through becomes a crowd: finding it is neither right nor wrong.
        """
        size = (bottom - top, right - left)
        moved = self.objects.xyxy - [left, top] * 2
        boxes = moved.clip(0, size[::-1] * 2)
        crowd = self.objects.crowd | (boxes != moved).any(axis=1)
        objects = replace(self.objects, xyxy=boxes, crowd=crowd, image_size=size)
        is_inside = box_area(boxes) > 0
        objects, origins = objects[is_inside], tuple(compress(self.origins, is_inside))
        if objects.instance_masks:
            patches = (patch.cropped(left, top, right, bottom) for patch in objects.patches())
            masks = tuple(RleMask.from_patch(patch, size) for patch in patches)
            is_shown = np.array([mask.box()[2] > 0 for mask in masks])
            objects = replace(objects, instance_masks=masks)[is_shown]
            origins = tuple(compress(origins, is_shown))
        x, y, *_ = self.window or (0, 0)
        window = x + left, y + top, x + right, y + bottom
        return replace(self, objects=objects, window=window, place=None, origins=origins)

    @property
    def photo(self) -> Hashable:
        """Equal for two samples that are known to show one photo, or one part of it."""
        return self.likeness or self.digest or self.path.resolve(), self.window


def open_sample(sample: Sample, rendering: Rendering, levels: Levels | None = None) -> View:
    view = open_view(sample.path, rendering, levels)
    return view.part(sample.window) if sample.window else view


@dataclass(frozen=True)
class Dataset:
    """If `has_masks`, every object has a mask that covers a pixel; if not, none has."""

    samples: tuple[Sample, ...]
    class_names: tuple[str, ...]
    has_masks: bool
    problems: Problems = field(default_factory=Problems, compare=False)

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        objects = sum(len(sample.objects) for sample in self.samples)
        kind, names = "masks" if self.has_masks else "boxes only", listing(self.class_names, 10)
        return f"<Dataset: {len(self):,} images, {objects:,} objects, {kind}; {names}>"

    @property
    def has_objects(self) -> bool:
        """Whether there is anything to learn or to find: an object that is not a crowd."""
        return any(sample.has_objects for sample in self.samples)

    @property
    def used_classes(self) -> set[str]:
        """The names of the classes that have an object that is not a crowd."""
        ids = np.concatenate([np.zeros(0, int), *(s.objects.class_id for s in self.samples)])
        crowd = np.concatenate([np.zeros(0, bool), *(s.objects.crowd for s in self.samples)])
        return {self.class_names[class_id] for class_id in np.unique(ids[~crowd])}

    def with_digests(self) -> Dataset:
        """Decode each photo once, so that its copies are known whatever their names."""
        if all(sample.digest for sample in self.samples):
            return self
        digests = fingerprints([sample.path for sample in self.samples]).digests
        pairs = zip(self.samples, digests, strict=True)
        return replace(self, samples=tuple(replace(s, digest=digest) for s, digest in pairs))

    def with_likeness(self) -> Dataset:
        """Fill in the digests, and also find the copies that were resized or recompressed."""
        paths = [sample.path for sample in self.samples]
        photos = fingerprints(paths)
        found = zip(self.samples, photos.digests, likenesses(paths, photos), strict=True)
        return replace(self, samples=tuple(replace(s, digest=d, likeness=k) for s, d, k in found))

    @property
    def digests(self) -> frozenset[str]:
        return frozenset(sample.digest for sample in self.with_digests().samples)

    def without(self, record: Set[str]) -> Dataset:
        """The photos of which no part is in this record of training photos."""
        samples, digests = (
            self.with_digests().samples,
            {entry.partition(BUT)[0] for entry in record},
        )
        return replace(self, samples=tuple(s for s in samples if s.digest not in digests))

    def split(self, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
        """Return (rest, held_out), with about `fraction` of the images held out.

        Images with and without objects are divided separately, so both parts have objects if two
        images do. Augmented copies of one photo stay together, as do the known copies.
        `problems` goes with the rest.
        """
        if len(self) < 2:
            raise InputError(
                f"A validation split needs at least 2 images, and there is {len(self)}. "
                "Label more images, or give --val."
            )
        groups = same_scenes(self.samples)
        if len(groups) == 1:
            groups = [[i] for i in range(len(self))]
        random.Random(seed).shuffle(groups)
        if any(sample.likeness not in ("", sample.digest) for sample in self.samples):
            # Many like frames of a video form one group. If it has most photos, it is not held out.
            groups.sort(key=lambda group: len(group) > len(self) / 2)
        full: list[list[int]] = []
        empty: list[list[int]] = []
        for group in groups:
            (full if any(self.samples[i].has_objects for i in group) else empty).append(group)
        if len(full) < 2:
            full, empty = empty + full, []
        chosen = full[: min(max(round(fraction * len(full)), 1), len(full) - 1)]
        held = {i for group in chosen + empty[: round(fraction * len(empty))] for i in group}
        rest = tuple(sample for i, sample in enumerate(self.samples) if i not in held)
        held_out = tuple(self.samples[i] for i in sorted(held))
        return replace(self, samples=rest), replace(self, samples=held_out, problems=Problems())

    def with_classes(self, names: Sequence[str]) -> Dataset:
        """Number the classes as in `names`. Raises if an object's class is not among them."""
        names = tuple(names)
        places = {clean_name(name): index for index, name in enumerate(names)}
        new_ids = np.array(
            [places.get(clean_name(name), -1) for name in self.class_names], np.int32
        )
        samples = []
        for sample in self.samples:
            ids = new_ids[sample.objects.class_id]
            if -1 in ids:
                name = self.class_names[sample.objects.class_id[ids.argmin()]]
                raise InputError(
                    f"{sample.path} has an object of the unknown class {name!r}."
                    f"{close_match_hint(name, names)} The known classes are "
                    f"{listing(names, 20)}. Rename or remove it in the labels."
                )
            samples.append(sample.with_objects(class_id=ids, class_names=names))
        return replace(self, samples=tuple(samples), class_names=names)

    def renamed(self, new_names: Mapping[str, str]) -> Dataset:
        """Rename some classes. Those that then share a name become one."""
        if not new_names:
            return self
        names = tuple(new_names.get(name, name) for name in self.class_names)
        return replace(self, class_names=names).with_classes(list(dict.fromkeys(names)))


def same_scenes(samples: Sequence[Sample]) -> list[list[int]]:
    """The samples' indices, grouped by what they show.

    A shared name or digest is enough to join two, and so is touching on the map.
    """
    joined = Groups(len(samples))
    firsts: dict[Path | str, int] = {}
    for index, sample in enumerate(samples):
        # Roboflow names each augmented copy PHOTO.rf.HASH.jpg.
        photo = sample.path.with_name(sample.path.name.split(".rf.")[0] or sample.path.name)
        for key in (photo, sample.likeness or sample.digest or photo):
            joined.join(index, firsts.setdefault(key, index))
    for one, other in touching([(s.place, s.objects.image_size) for s in samples]):
        joined.join(one, other)
    groups: dict[int, list[int]] = {}
    for index in range(len(samples)):
        groups.setdefault(joined.root(index), []).append(index)
    return list(groups.values())
