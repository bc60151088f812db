"""How long training takes: its arithmetic, and how fast a machine does that."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.planning.scale import seen_size, step_pixels, tile_side
from rcnn_deploy.training.settings import TrainSettings

# Multiply-adds a second in training on two cores, as measured on Zen 5 and on Zen 1.
BFLOAT16_SPEED, FLOAT32_SPEED = 90e9, 29e9
# For a step, with layers of the usual widths.
MUON_WORK = 2.5e9
# One small image at a time keeps further cores only partly busy.
CORE_SCALING = 0.6
# At validation's low threshold, each true object brings about this many masks.
MASKS_AN_OBJECT = 5
# With the overlaps and the coarser passes, tiles see each pixel about this often.
TILED_VIEWS = 2


@dataclass(frozen=True)
class Hardware:
    """Told by kind and never by a timing, so that one machine always makes the same plan."""

    cores: int
    bfloat16: bool
    gpu: bool
    replicas: int = 1

    @classmethod
    def detect(cls, gpus: int = 0) -> Self:
        """`gpus` are those that TensorFlow can use."""
        machine = Machine.describe()
        cores = min(machine.physical_cores or 1, machine.usable_threads or 1)
        return cls(cores, "avx512_bf16" in machine.features, bool(gpus), gpus or 1)

    def speed(self, settings: TrainSettings) -> float:
        """Multiply-adds a second on the CPU."""
        halved = self.bfloat16 and settings.mixed_precision
        return (BFLOAT16_SPEED if halved else FLOAT32_SPEED) * (self.cores / 2) ** CORE_SCALING


def training_work(spec: ModelSpec, settings: TrainSettings, train: Dataset) -> float:
    """Multiply-adds for an average image. Gradients take two more passes."""
    pixels = fmean(step_pixels(spec, settings.crop, sample) for sample in train.samples)
    stages = _backbone_work(spec)
    trained = sum(stages[settings.frozen_stages :]) + _pyramid_work(spec)
    # The RPN's gradients are taken at the sampled anchors alone, if it is the usual one.
    rpn = _rpn_work(spec) * (1 if spec.rpn_convs == spec.anchor_stride == 1 else 3)
    heads = _head_work(spec, settings.roi_samples, settings.mask_samples)
    passes = 1 / settings.repeats if settings.keeps_features else 1
    optimiser = MUON_WORK * bool(settings.muon) / settings.batch_size
    frozen = passes * sum(stages[: settings.frozen_stages])
    return pixels * (frozen + rpn + 3 * trained) + 3 * heads + optimiser


def validation_work(spec: ModelSpec, val: Dataset, most_tiles: int = 0) -> float:
    """Multiply-adds for all of it, or for `most_tiles` of each photo that runs in tiles."""
    a_pixel, total = sum(_backbone_work(spec)) + _pyramid_work(spec) + _rpn_work(spec), 0.0
    for sample in val.samples:
        side = tile_side(spec, sample)
        tiles = sample.height * sample.width / side**2 if side else 1
        heads = _head_work(spec, tiles * spec.proposals, MASKS_AN_OBJECT * len(sample.instances))
        views = most_tiles / tiles if 0 < most_tiles < tiles else TILED_VIEWS if side else 1
        total += (math.prod(seen_size(spec, sample)) * a_pixel + heads) * views
    return total


def _backbone_work(spec: ModelSpec) -> list[float]:
    """For each canvas pixel, in the stem and each stage. Widths make up for strides."""
    inner, stem = spec.inner_width, spec.stem_width
    block = 18 * inner**2
    if spec.block == "bottleneck":
        block = 8 * inner * stem + 9 * inner**2 // spec.bottleneck_groups
    return [7 * 7 * 3 * stem / 4, *(blocks * block / 16 for blocks in spec.stage_blocks)]


def _pyramid_work(spec: ModelSpec) -> float:
    return 9 * spec.pyramid_width**2 * sum(4.0**-level for level in spec.used_levels)


def _rpn_work(spec: ModelSpec) -> float:
    cells = sum(4.0**-level for level in spec.rpn_levels)
    return 9 * spec.pyramid_width * spec.rpn_width * spec.rpn_convs * cells


def _head_work(spec: ModelSpec, rois: float, masks: float) -> float:
    box = spec.box_width * spec.pyramid_width + 9 * spec.box_convs * spec.box_conv_width**2
    mask = (9 * spec.mask_convs + 4) * spec.mask_width**2 * spec.masks
    return rois * box * spec.box_pool**2 + masks * mask * spec.mask_pool**2
