"""A state dict's layers: the network that their shapes make, and our form of them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, ClassVar

import numpy as np

from rcnn_deploy.checkpoints.accounting import MAX_BLOCKS, ForeignLayers, Place
from rcnn_deploy.checkpoints.pytorch.kinds import SUPPORTED
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.layers import Layer, Shape

_MASK_HEADS = ("roi_heads.mask_", "roi_head.mask_")
# A deformable 3×3 convolution has two offsets for each tap, and a modulated one a weight as well.
_OFFSETS, _MODULATED = 18, 27


def resnet_places(prefix: str = "") -> dict[str, Place]:
    """torchvision's names for a ResNet's layers, which timm and others have kept."""
    found = {"backbone/stem": Place(f"{prefix}conv1", f"{prefix}bn1")}
    for stage in range(1, 5):
        for block in range(MAX_BLOCKS):
            ours, theirs = (
                f"backbone/stage{stage + 1}/block{block}",
                f"{prefix}layer{stage}.{block}",
            )
            found[f"{ours}/shortcut"] = Place(f"{theirs}.downsample.0", f"{theirs}.downsample.1")
            for n in (1, 2, 3):
                found[f"{ours}/conv{n}"] = Place(f"{theirs}.conv{n}", f"{theirs}.bn{n}")
    return found


def with_sizes_first(
    weights: Mapping[str, np.ndarray], ratios: int, sizes: int
) -> dict[str, np.ndarray]:
    """For an RPN whose anchors go by ratio and then size. Ours go the other way."""
    ordered = dict(weights)
    for name, kind in product(("rpn/logits", "rpn/deltas"), ("kernel", "bias")):
        array = weights[f"{name}/{kind}"]
        by_ratio = array.reshape(*array.shape[:-1], ratios, sizes, -1)
        ordered[f"{name}/{kind}"] = by_ratio.swapaxes(-2, -3).reshape(array.shape)
    return ordered


class TorchLayers(ForeignLayers):
    SUFFIXES: ClassVar = {
        "kernel": ".weight",
        "bias": ".bias",
        "gamma": ".weight",
        "beta": ".bias",
        "mean": ".running_mean",
        "variance": ".running_var",
    }

    def their_kernel(self, layer: Layer) -> Shape:
        *sides, inputs, _ = layer.shape
        if layer.role == "upsample":
            return inputs, layer.width, 2, 2
        # Our mask head ends in a dense layer, and theirs in a 1×1 convolution.
        is_mask = layer.stage.startswith("mask_head")
        return self.their_outputs(layer), inputs, *(sides or [1, 1] * is_mask)

    def our_kernel(self, layer: Layer, kernel: np.ndarray) -> np.ndarray:
        if layer.role == "upsample":
            return kernel.transpose(0, 2, 3, 1).reshape(layer.shape)
        if len(layer.shape) == 4:
            return kernel.transpose(2, 3, 1, 0)
        # They flatten pooled features by channel first, and we by position.
        channels = self.table.steps[layer.sources[0]].width
        return kernel.reshape(len(kernel), channels, -1).T.reshape(-1, len(kernel))

    def measure_resnet(self) -> None:
        width, channels, _, _ = self.kernel("backbone/stem")
        if channels != 3:
            raise InputError(f"{self.source} takes {channels} channels. Only RGB can be imported.")
        block = "bottleneck" if self.has("backbone/stage2/block0/conv3") else "basic"
        self.fields |= {"block": block, "stage_blocks": self.stage_blocks(), "stem_width": width}


class RcnnLayers(TorchLayers):
    """Fails unless `tensors` make one whole R-CNN."""

    def __init__(
        self,
        source: object,
        tensors: Mapping[str, np.ndarray],
        places: Mapping[str, Place],
        *,
        background_first: bool,
    ) -> None:
        shapes = {k: v.shape for k, v in tensors.items() if not k.endswith(".num_batches_tracked")}
        super().__init__(source, shapes, places, SUPPORTED)
        self.background_first = background_first
        self.anchors_per_cell = self.kernel("rpn/logits")[0]
        self.num_classes = self.kernel("box_head/logits", rank=2)[0] - 1
        self._measure_backbone()
        self.fields |= {
            "pyramid_width": self.kernel("pyramid/lateral2")[0],
            "pyramid_norm": self._norm("pyramid/lateral2"),
            "rpn_width": self.kernel("rpn/hidden")[0],
            "rpn_convs": 1 + self.count("rpn/hidden{}", first=2),
        }
        self._measure_box_head()
        self.fields["masks"] = any(key.startswith(_MASK_HEADS) for key in shapes)
        if self.fields["masks"]:
            self._measure_mask_head()
        self.box_heads = 1 + self.count("box_head{}/logits", first=2)
        self.mask_heads = self.fields["masks"] + self.count("mask_head{}/logits", first=2)
        if self.box_heads > 1:
            self.fields |= {"box_heads": self.box_heads, "mask_heads": self.mask_heads or 1}
        self.account()

    @property
    def depth(self) -> int:
        return 2 + sum(self.fields["stage_blocks"]) * (2 if self.fields["block"] == "basic" else 3)

    @property
    def backbone(self) -> str:
        family = "resnext" if self.fields.get("bottleneck_groups", 1) > 1 else "resnet"
        return f"{family}{self.depth}"

    def describe(self) -> dict[str, object]:
        return {"backbone": self.backbone, **super().describe()}

    def with_colours_reversed(self, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For a network that was trained on BGR. Ours take RGB."""
        return weights | {"backbone/stem/kernel": weights["backbone/stem/kernel"][:, :, ::-1]}

    def deformable_fit(
        self, stages: Sequence[bool], modulated: bool, groups: int
    ) -> dict[str, tuple[Any, Any]]:
        """What a config says of the deformable convolutions, beside what the tensors do."""
        found = self.fields.get("deformable_stages", [])
        pairs: dict[str, tuple[Any, Any]] = {
            "deformable stages": ([n for n, is_on in enumerate(stages, 2) if is_on], found)
        }
        if found:
            width = groups * (_MODULATED if modulated else _OFFSETS)
            pairs["deformable offsets"] = width, self._offsets(found[0])
        return pairs

    def _offsets(self, stage: int) -> int:
        return self.kernel(f"backbone/stage{stage}/block0/offsets")[0]

    def their_outputs(self, layer: Layer) -> int:
        outputs = super().their_outputs(layer)
        if layer.name == "mask_head/logits" and self.background_first:
            # torchvision takes a mask by its label, so COCO's 91 masks will do for fewer classes.
            return max(outputs, self.kernel(layer.name)[0])
        return outputs

    def _norm(self, name: str) -> str:
        if self.has(name, "mean", "variance"):
            return "batch"
        return "group" if self.has(name, "gamma") else "none"

    def _measure_backbone(self) -> None:
        self.measure_resnet()
        self.fields["backbone_norm"] = (
            "group" if self._norm("backbone/stem") == "group" else "batch"
        )
        if self.fields["block"] == "bottleneck":
            width, per_group, _, _ = self.kernel("backbone/stage2/block0/conv2")
            self.fields["bottleneck_width"] = 0 if width == self.fields["stem_width"] else width
            self.fields["bottleneck_groups"] = 1 if width % per_group else width // per_group
        first_blocks = {n: f"backbone/stage{n}/block0/offsets" for n in range(2, 6)}
        if stages := [n for n, name in first_blocks.items() if self.has(name, "kernel")]:
            width = self._offsets(stages[0])
            modulated = width % _MODULATED == 0
            self.fields |= {"deformable_stages": stages, "deformable_modulated": modulated}
            self.fields["deformable_groups"] = width // (_MODULATED if modulated else _OFFSETS) or 1

    def _measure_convs(self, head: str) -> int:
        """Measure a head's 3×3 convolutions. Returns their width, or 0 if it has none."""
        self.fields[f"{head}_convs"] = self.count(f"{head}_head/conv{{}}")
        if not self.fields[f"{head}_convs"]:
            return 0
        self.fields[f"{head}_conv_norm"] = self._norm(f"{head}_head/conv1")
        return self.kernel(f"{head}_head/conv1")[0]

    def _measure_box_head(self) -> None:
        channels, dense = self._measure_convs("box"), self.count("box_head/fc{}")
        width, inputs = self.kernel("box_head/fc1" if dense else "box_head/logits", rank=2)
        pool = math.isqrt(inputs // (channels or self.fields["pyramid_width"]))
        self.fields |= {"box_pool": pool, "box_dense_layers": dense}
        self.fields |= {"box_conv_width": channels} if channels else {}
        self.fields |= {"box_width": width} if dense else {}
        self.fields["box_per_class"] = self._is_per_class(self.kernel("box_head/deltas", 2)[0] // 4)

    def _measure_mask_head(self) -> None:
        channels, upsampled = self._measure_convs("mask"), self.kernel("mask_head/upsample")[1]
        self.fields["mask_width"] = channels or upsampled
        if upsampled != self.fields["mask_width"]:
            self.fields["mask_upsample_width"] = upsampled
        self.fields["mask_per_class"] = self._is_per_class(self.kernel("mask_head/logits")[0])

    def _is_per_class(self, found: int) -> bool:
        """found: how many boxes or masks the head gives for an ROI."""
        return found != 1 or self.num_classes == 1 or self.background_first
