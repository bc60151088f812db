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
BFLOAT16_SPEED, FLOAT32_SPEED = 104e9, 31.5e9
# For a step, with layers of the usual widths.
MUON_WORK = 2.9e9
# One small image at a time keeps further cores only partly busy.
CORE_SCALING = 0.6
# At validation's low threshold, each true object brings about this many masks.
MASKS_AN_OBJECT = 5
# With the overlaps and the coarser passes, tiles see each pixel about this often.
TILED_VIEWS = 2


@dataclass(frozen=True)
class Hardware:
    """Read from the machine and never timed, so that one machine always makes the same plan."""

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
    # The RPN's gradients are taken at the sampled anchors alone, where they can be.
    passes = {"rpn": 1 if spec.rpn_reads_patches else 3}
    frozen_passes = 1 / settings.repeats if settings.keeps_features else 1
    runs = _runs(spec, pixels, settings.roi_samples, settings.mask_samples)
    work = MUON_WORK * bool(settings.muon) / settings.batch_size
    for layer in spec.layer_table().weighted():
        count = passes.get(layer.stage, 3) if settings.trains(layer) else frozen_passes
        work += layer.work * runs[layer.stage] * count
    return work


def validation_work(spec: ModelSpec, val: Dataset, most_tiles: int = 0) -> float:
    """Multiply-adds for all of it, or for `most_tiles` of each photo that runs in tiles."""
    pixels = boxes = masks = 0.0
    for sample in val.samples:
        side = tile_side(spec, sample)
        tiles = sample.height * sample.width / side**2 if side else 1
        views = most_tiles / tiles if 0 < most_tiles < tiles else TILED_VIEWS if side else 1
        pixels += views * math.prod(seen_size(spec, sample))
        boxes += views * tiles * spec.proposals
        masks += views * MASKS_AN_OBJECT * len(sample.objects)
    runs = _runs(spec, pixels, boxes, masks)
    return sum(layer.work * runs[layer.stage] for layer in spec.layer_table().weighted())


def _runs(spec: ModelSpec, pixels: float, boxes: float, masks: float) -> dict[str, float]:
    """For each stage, what its layers' work is multiplied by."""
    on_canvas = dict.fromkeys(("backbone", "pyramid", "rpn"), pixels)
    on_boxes = dict.fromkeys(spec.box_stages, boxes)
    return on_canvas | on_boxes | dict.fromkeys(spec.mask_stages, masks)
