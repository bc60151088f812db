"""An R-CNN on a Swin transformer, as MMDetection saves it or as Microsoft's fork of it does."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from rcnn_deploy.checkpoints.accounting import MAX_BLOCKS, Place
from rcnn_deploy.checkpoints.mmdetection.keys import places
from rcnn_deploy.checkpoints.pytorch.weights import RcnnLayers
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.layers import Layer, Shape
from rcnn_deploy.core.spec.swin import PATCH
from rcnn_deploy.core.spec.transformer import Attention, relative_steps

Arrays = dict[str, np.ndarray]
STEPS = ".relative_position_index"  # A buffer: the row of the table for each query and key.
_EMBEDDING = "backbone/embedding"
_SIZES = {(96, 6): "-t", (96, 18): "-s", (128, 18): "-b", (192, 18): "-l"}  # By width and depth.


class _Dialect(NamedTuple):
    embedding: str
    stages: str
    attention: str
    fc1: str
    fc2: str
    merged: str  # The order of a merged token's values, by row (y), column (x) and channel.


_OWN = _Dialect("projection", "stages", "attn.w_msa", "ffn.layers.0.0", "ffn.layers.1", "cyx")
_FORK = _Dialect("proj", "layers", "attn", "mlp.fc1", "mlp.fc2", "xyc")


def is_swin(keys: Collection[str]) -> bool:
    return any(key.startswith("backbone.patch_embed.") for key in keys)


def _places(names: _Dialect) -> dict[str, Place]:
    layers = {
        _EMBEDDING: f"patch_embed.{names.embedding}",
        f"{_EMBEDDING}_norm": "patch_embed.norm",
    }
    in_block = {"norm1": "norm1", "norm2": "norm2", "fc1": names.fc1, "fc2": names.fc2}
    in_block |= {"attention": names.attention, "qkv": f"{names.attention}.qkv"}
    in_block |= {"projection": f"{names.attention}.proj"}
    for stage in range(4):
        ours = f"backbone/stage{stage + 2}"
        layers[f"{ours}/output_norm"] = f"norm{stage}"
        if stage:  # They merge at the end of the stage before.
            merging = f"{names.stages}.{stage - 1}.downsample"
            layers[f"{ours}/merge_norm"] = f"{merging}.norm"
            layers[f"{ours}/merge"] = f"{merging}.reduction"
        for block in range(MAX_BLOCKS):
            theirs = f"{names.stages}.{stage}.blocks.{block}"
            layers |= {f"{ours}/block{block}/{k}": f"{theirs}.{v}" for k, v in in_block.items()}
    return {ours: Place(*[f"backbone.{theirs}"] * 2) for ours, theirs in layers.items()}


class SwinLayers(RcnnLayers):
    SUFFIXES: ClassVar = RcnnLayers.SUFFIXES | {"by_step": ".relative_position_bias_table"}

    def __init__(self, source: object, tensors: Mapping[str, np.ndarray]) -> None:
        self._dialect = _FORK if "backbone.patch_embed.proj.weight" in tensors else _OWN
        self._buffers = {key: values for key, values in tensors.items() if key.endswith(STEPS)}
        learnt = {key: values for key, values in tensors.items() if key not in self._buffers}
        known = places(learnt) | _places(self._dialect)
        super().__init__(source, learnt, known, background_first=False)

    @property
    def backbone(self) -> str:
        return "swin" + _SIZES.get((self.fields["swin_width"], self.fields["swin_blocks"][2]), "")

    def _measure_backbone(self) -> None:
        stages = [f"backbone/stage{n}/block" for n in range(2, 6)]
        tables = [self.kernel(f"{stage}0/attention", 2, "by_step") for stage in stages]
        width = self.kernel(_EMBEDDING)[0]
        self.fields |= {
            "backbone_family": "swin",
            "swin_width": width,
            "swin_blocks": [self.count(f"{stage}{{}}/qkv", 0) for stage in stages],
            "swin_heads": [heads for _, heads in tables],
            "swin_window": (math.isqrt(tables[0][0]) + 1) // 2,
            "swin_expansion": self.kernel(f"{stages[0]}0/fc1", 2)[0] / width,
        }

    def their_kernel(self, layer: Layer) -> Shape:
        is_embedding = layer.name == _EMBEDDING
        return (layer.width, 3, PATCH, PATCH) if is_embedding else super().their_kernel(layer)

    def convert(self, read: Callable[[str], np.ndarray]) -> Arrays:
        self._check_buffers()
        weights = super().convert(read)
        weights[f"{_EMBEDDING}/kernel"] = _by_cell(weights[f"{_EMBEDDING}/kernel"], "cyx", PATCH)
        for stage in range(3, 6):
            for kind in ("merge_norm/gamma", "merge_norm/beta", "merge/kernel"):
                name = f"backbone/stage{stage}/{kind}"
                weights[name] = _by_cell(weights[name], self._dialect.merged, 2)
        return weights

    def with_colours_reversed(self, weights: Arrays) -> Arrays:
        kernel = weights[f"{_EMBEDDING}/kernel"]
        by_colour = kernel.reshape(PATCH**2, 3, -1)
        return weights | {f"{_EMBEDDING}/kernel": by_colour[:, ::-1].reshape(kernel.shape)}

    def with_score_scale(self, weights: Arrays, scale: float) -> Arrays:
        """We divide attention's scores by the root of a head's width. The queries take the rest."""
        scaled = dict(weights)
        for row in self.table.weighted("backbone"):
            if isinstance(row, Attention):
                factors = np.ones(3 * row.width, np.float32)
                factors[: row.width] = scale * math.sqrt(row.width // row.heads)
                for name in (f"{row.sources[0]}/{kind}" for kind in ("kernel", "bias")):
                    scaled[name] = weights[name] * factors
        return scaled

    def _check_buffers(self) -> None:
        """MMDetection uses a file's own, so any but the usual one would give other results."""
        usual = relative_steps(self.fields["swin_window"])
        for key, values in self._buffers.items():
            if not np.array_equal(values, usual):
                raise InputError(
                    f"{self.source}: {key} is not the one that MMDetection makes for its window, "
                    "so the file is damaged or holds a changed Swin, which can't be imported."
                )


def _by_cell(values: np.ndarray, order: str, side: int) -> np.ndarray:
    """A first axis that runs over a patch in this `order`, made to go by row, column, channel."""
    patch = values.reshape(*(-1 if axis == "c" else side for axis in order), *values.shape[1:])
    return np.einsum(f"{order}...->yxc...", patch).reshape(values.shape)
