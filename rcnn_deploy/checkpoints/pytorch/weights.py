"""A state dict's layers: the network that their shapes make, and our form of them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rcnn_deploy.checkpoints.accounting import Shape, check_tensors, check_values
from rcnn_deploy.checkpoints.pytorch.kinds import SUPPORTED
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.spec import MAX_CLASSES

MAX_BLOCKS, MAX_HEAD_LAYERS = 64, 8
_NORM = {"weight": "gamma", "bias": "beta", "running_mean": "mean", "running_var": "variance"}
_NORM_PARTS = {"none": [], "group": ["weight", "bias"], "batch": list(_NORM)}


class Place(NamedTuple):
    """The modules of theirs that would fill one of our units."""

    layer: str
    norm: str = ""


class _Unit(NamedTuple):
    name: str
    shape: Shape  # PyTorch's: [out, in, h, w], [out, in], or [in, out, h, w] if transposed
    norm: str = "none"


def numbered(unit: str, number: int) -> str:
    return f"{unit}{number}" if number > 1 else unit


class Layers:
    """Fails unless `tensors` make one whole network, whose spec values are then `fields`.

    places: for every unit that a network may have.
    background_first: and with a box and a mask of its own. Otherwise it is the last score alone.
    """

    def __init__(
        self,
        source: object,
        tensors: Mapping[str, np.ndarray],
        places: Mapping[str, Place],
        *,
        background_first: bool,
    ) -> None:
        self._source, self._places, self._background_first = source, places, background_first
        self._tensors = {k: v for k, v in tensors.items() if not k.endswith(".num_batches_tracked")}
        self.fields: dict[str, Any] = {}
        self.anchors_per_cell = self._kernel("rpn/logits")[0]
        self.num_classes = self._kernel("box_head/logits", rank=2)[0] - 1
        if not 1 <= self.num_classes <= MAX_CLASSES:
            raise InputError(
                f"{source} has {self.num_classes:,} classes besides the background. It must have "
                f"from 1 to {MAX_CLASSES:,}."
            )
        self._units = [*self._backbone(), *self._pyramid(), *self._box_head(), *self._mask_head()]
        check_tensors(
            {key: values.shape for key, values in self._tensors.items()},
            {key: shape for unit in self._units for key, _, shape in self._parts(unit)},
            f"{source} does not hold exactly the layers of a network that we know. {SUPPORTED}",
        )

    @property
    def depth(self) -> int:
        return 2 + sum(self.fields["stage_blocks"]) * (2 if self.fields["block"] == "basic" else 3)

    def describe(self) -> dict[str, object]:
        family = "resnext" if self.fields.get("bottleneck_groups", 1) > 1 else "resnet"
        return {
            "backbone": f"{family}{self.depth}",
            "num_classes": self.num_classes,
            "anchors_per_cell": self.anchors_per_cell,
            **self.fields,
            "parameters": sum(values.size for values in self._tensors.values()),
            "tensors": len(self._tensors),
        }

    def convert(self) -> dict[str, np.ndarray]:
        """Every weight under our names. Most are views of the file's."""
        weights = {}
        for unit in self._units:
            for key, part, _ in self._parts(unit):
                values = np.asarray(self._tensors[key], np.float32)
                check_values(values, key, self._source, is_variance=part == "variance")
                values = self._kernel_as_ours(unit.name, values) if part == "kernel" else values
                weights[f"{unit.name}/{part}"] = self._classes_as_ours(unit.name, values)
        return weights

    def _kernel_as_ours(self, unit: str, kernel: np.ndarray) -> np.ndarray:
        if unit == "mask_head/upsample":
            return kernel.transpose(0, 2, 3, 1).reshape(len(kernel), -1)
        if kernel.ndim == 4:
            return (
                kernel[:, :, 0, 0].T if unit == "mask_head/logits" else kernel.transpose(2, 3, 1, 0)
            )
        if unit == "box_head/fc1" or not self.fields["box_dense_layers"]:
            # They flatten pooled features by channel first, and we by position.
            cells = self.fields["box_pool"] ** 2
            return (
                kernel.reshape(len(kernel), -1, cells).transpose(2, 1, 0).reshape(-1, len(kernel))
            )
        return kernel.T

    def _classes_as_ours(self, unit: str, values: np.ndarray) -> np.ndarray:
        if self._background_first:
            if unit == "mask_head/logits":
                return values[..., 1 : 1 + self.num_classes]
            return values[..., 4:] if unit == "box_head/deltas" else values
        return np.roll(values, 1, -1) if unit == "box_head/logits" else values

    def _parts(self, unit: _Unit) -> Iterator[tuple[str, str, Shape]]:
        """Each tensor's key, our name for it within the unit, and its shape."""
        layer, norm = self._places[unit.name]
        outputs = unit.shape[unit.name == "mask_head/upsample"]
        yield f"{layer}.weight", "kernel", unit.shape
        if unit.norm == "none":
            yield f"{layer}.bias", "bias", (outputs,)
        for part in _NORM_PARTS[unit.norm]:
            yield f"{norm}.{part}", _NORM[part], (outputs,)

    def _has(self, unit: str) -> bool:
        return unit in self._places and f"{self._places[unit].layer}.weight" in self._tensors

    def _count(self, units: list[str]) -> int:
        return max((n for n, unit in enumerate(units, 1) if self._has(unit)), default=0)

    def _series(self, prefix: str) -> list[str]:
        units = [f"{prefix}{n + 1}" for n in range(MAX_HEAD_LAYERS)]
        return units[: self._count(units)]

    def _kernel(self, unit: str, rank: int = 4) -> Shape:
        key = f"{self._places[unit].layer}.weight"
        shape = self._tensors[key].shape if key in self._tensors else None
        if shape is None or len(shape) != rank or 0 in shape:
            known = {module for place in self._places.values() for module in place}
            strays = [key for key in self._tensors if key.rpartition(".")[0] not in known]
            raise InputError(
                f"{self._source}: {key} {f'has the shape {list(shape)}' if shape else 'is missing'}"
                f", so the file is incomplete or holds another network. {SUPPORTED}"
                + (f"\n  Left over: {listing(strays)}" if strays else "")
            )
        return shape

    def _norm(self, unit: str) -> str:
        norm = self._places[unit].norm
        if f"{norm}.running_var" in self._tensors or f"{norm}.running_mean" in self._tensors:
            return "batch"
        return "group" if f"{norm}.weight" in self._tensors else "none"

    def _backbone(self) -> Iterator[_Unit]:
        stem, inputs = self._kernel("backbone/stem")[:2]
        if inputs != 3:
            raise InputError(f"{self._source} takes {inputs} channels. Only RGB can be imported.")
        norm = "group" if self._norm("backbone/stem") == "group" else "batch"
        is_basic = not self._has("backbone/stage2/block0/conv3")
        inner, per_group = self._kernel("backbone/stage2/block0/conv2")[:2]
        groups = max(inner // per_group, 1)
        counts = [
            self._count([f"backbone/stage{level}/block{n}/conv1" for n in range(MAX_BLOCKS)]) or 1
            for level in range(2, 6)
        ]
        self.fields |= {"block": "basic" if is_basic else "bottleneck", "stage_blocks": counts}
        self.fields |= {"stem_width": stem, "backbone_norm": norm}
        if not is_basic:
            self.fields["bottleneck_width"] = 0 if inner == stem else inner
            self.fields["bottleneck_groups"] = groups
        yield _Unit("backbone/stem", (stem, 3, 7, 7), norm)
        inputs = stem
        for stage, count in enumerate(counts):
            width, outputs = inner << stage, stem << stage + (0 if is_basic else 2)
            for block in range(count):
                path = f"backbone/stage{stage + 2}/block{block}"
                shapes = [(outputs, inputs, 3, 3), (outputs, outputs, 3, 3)]
                if not is_basic:
                    spatial = (width, width // groups, 3, 3)
                    shapes = [(width, inputs, 1, 1), spatial, (outputs, width, 1, 1)]
                for n, shape in enumerate(shapes, 1):
                    yield _Unit(f"{path}/conv{n}", shape, norm)
                if inputs != outputs:
                    yield _Unit(f"{path}/shortcut", (outputs, inputs, 1, 1), norm)
                inputs = outputs

    def _pyramid(self) -> Iterator[_Unit]:
        """With the RPN's head."""
        width, norm = self._kernel("pyramid/lateral2")[0], self._norm("pyramid/lateral2")
        finest = self.fields["stem_width"] * (1 if self.fields["block"] == "basic" else 4)
        for stage in range(4):
            yield _Unit(f"pyramid/lateral{stage + 2}", (width, finest << stage, 1, 1), norm)
            yield _Unit(f"pyramid/output{stage + 2}", (width, width, 3, 3), norm)
        hidden = self._kernel("rpn/hidden")[0]
        units = [numbered("rpn/hidden", n + 1) for n in range(MAX_HEAD_LAYERS)]
        units = units[: self._count(units)]
        self.fields |= {"pyramid_width": width, "pyramid_norm": norm}
        self.fields |= {"rpn_width": hidden, "rpn_convs": len(units)}
        for n, unit in enumerate(units):
            yield _Unit(unit, (hidden, hidden if n else width, 3, 3))
        yield _Unit("rpn/logits", (self.anchors_per_cell, hidden, 1, 1))
        yield _Unit("rpn/deltas", (4 * self.anchors_per_cell, hidden, 1, 1))

    def _convs(self, head: str) -> tuple[list[_Unit], int]:
        """A head's 3×3 convolutions, and the channels that come out of them."""
        inputs, names = self.fields["pyramid_width"], self._series(f"{head}_head/conv")
        self.fields[f"{head}_convs"] = len(names)
        if not names:
            return [], inputs
        width, norm = self._kernel(names[0])[0], self._norm(names[0])
        self.fields[f"{head}_conv_norm"] = norm
        shapes = [(width, width if n else inputs, 3, 3) for n in range(len(names))]
        return [_Unit(*pair, norm) for pair in zip(names, shapes, strict=True)], width

    def _box_head(self) -> Iterator[_Unit]:
        convs, channels = self._convs("box")
        yield from convs
        dense = self._series("box_head/fc")
        width, inputs = self._kernel([*dense, "box_head/logits"][0], rank=2)
        pool = math.isqrt(inputs // channels)
        self.fields |= {"box_pool": pool, "box_dense_layers": len(dense)}
        self.fields |= {"box_conv_width": channels} if convs else {}
        self.fields |= {"box_width": width} if dense else {}
        inputs = channels * pool**2
        for name in dense:
            yield _Unit(name, (width, inputs))
            inputs = width
        yield _Unit("box_head/logits", (1 + self.num_classes, inputs))
        boxes = self._outputs("box", self._kernel("box_head/deltas", rank=2)[0] // 4)
        yield _Unit("box_head/deltas", (4 * boxes, inputs))

    def _mask_head(self) -> Iterator[_Unit]:
        self.fields["masks"] = any(key.startswith("roi_heads.mask_") for key in self._tensors)
        if not self.fields["masks"]:
            return
        convs, channels = self._convs("mask")
        yield from convs
        width = self._kernel("mask_head/upsample")[1]
        self.fields["mask_width"] = channels if convs else width
        if width != self.fields["mask_width"]:
            self.fields["mask_upsample_width"] = width
        yield _Unit("mask_head/upsample", (channels, width, 2, 2))
        found = self._kernel("mask_head/logits")[0]
        masks = self._outputs("mask", found)
        if self._background_first:
            # torchvision takes a mask by its label, so COCO's 91 masks will do for fewer classes.
            masks = max(masks, found)
        yield _Unit("mask_head/logits", (masks, width, 1, 1))

    def _outputs(self, head: str, found: int) -> int:
        """How many boxes or masks a head should give for an ROI."""
        is_shared = found == 1 < self.num_classes and not self._background_first
        self.fields[f"{head}_per_class"] = not is_shared
        return 1 if is_shared else self.num_classes + self._background_first
