"""Which of the held-out photos, or which tiles of them, a validation takes."""

from typing import NamedTuple, Self

import numpy as np

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.training.batching.crops import crop_around
from rcnn_deploy.training.planning.scale import object_boxes, tile_side
from rcnn_deploy.training.settings import TrainSettings


class Part(NamedTuple):
    """`sample` has the size and the objects of `window`, (x1, y1, x2, y2) in its photo."""

    sample: Sample
    window: tuple[int, ...]

    @classmethod
    def of(cls, sample: Sample) -> Self:
        return cls(sample, sample.window or (0, 0, sample.width, sample.height))


def validated_part(val: Dataset, settings: TrainSettings) -> Dataset:
    if not 0 < settings.validation_photos < len(val):
        return val
    rest, part = val.split(settings.validation_photos / len(val), settings.seed)
    return part if part.has_objects else rest


def held_out_parts(val: Dataset, spec: ModelSpec, settings: TrainSettings) -> list[Part]:
    """A time limit may cut a validation short, so they are then shuffled, an object's first."""
    samples = validated_part(val, settings).samples
    random = np.random.default_rng([settings.seed, 4])
    if settings.time_limit:
        samples = tuple(samples[index] for index in random.permutation(len(samples)))
    parts = []
    for sample in samples:
        side = tile_side(spec, sample)
        if side and 0 < settings.validation_tiles * side**2 < sample.height * sample.width:
            parts += _tiles(sample, side, settings.validation_tiles, random)
        else:
            parts.append(Part.of(sample))
    first = next((i for i, part in enumerate(parts) if part.sample.has_objects), 0)
    return parts[first:] + parts[:first] if settings.time_limit else parts


def _tiles(sample: Sample, side: int, count: int, random: np.random.Generator) -> list[Part]:
    """The first is around an object. The others lie anywhere, so that false finds count too."""
    size, whole = np.array([sample.width, sample.height]), object_boxes(sample)
    chosen = [whole[random.integers(len(whole))]] if len(whole) else []
    boxes = [*chosen, *[None] * count][:count]
    return [Part.of(sample.cut(*crop_around(size, side, box, random).tolist())) for box in boxes]
