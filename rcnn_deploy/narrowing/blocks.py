"""The residual blocks that can be removed whole, and the network that is left without them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.architecture import describe_network
from rcnn_deploy.core.spec.dinov2 import VIT
from rcnn_deploy.core.spec.layers import Layer, LayerTable, Step, Sum


@dataclass(frozen=True)
class Block:
    """Rows whose work is added to `source`, which is the block before them."""

    source: Sum
    steps: tuple[Step, ...]

    @property
    def ends(self) -> list[Layer]:
        """The last layer of each branch. A transformer's block has two branches."""
        return [step for step in self.steps if isinstance(step, Layer) and step.role == "residual"]

    @property
    def has_tokens(self) -> bool:
        return not self.source.relu


def removable_blocks(table: LayerTable) -> dict[str, Block]:
    """By the name of their last sum. The first of a run of blocks always stays."""
    readers = Counter(name for step in table.steps.values() for name in step.sources)
    blocks = {}
    for step in table.steps.values():
        if not isinstance(step, Sum):
            continue
        last, source = (table.steps[name] for name in step.sources)
        # Only the blocks of a pretrained backbone's stages have a part.
        if not isinstance(last, Layer) or last.part is None:
            continue
        if not step.relu:  # A transformer's block ends with the second of two sums.
            feeding = table.steps[last.sources[0]]
            if not (isinstance(feeding, Layer) and feeding.gelu):
                continue
            source = table.steps[source.sources[1]]
        # Any third reader takes an output of the backbone, after which a new run starts.
        if isinstance(source, Sum) and readers[source.name] == 2:
            blocks[step.name] = Block(source, tuple(table.leading_to([step], {source.name})))
    return blocks


def keep_shifts(table: LayerTable, removed: Collection[str], arrays: dict[str, np.ndarray]) -> None:
    """Give the biases of a transformer's removed blocks to the block before, which is exact."""
    for name, block in reversed(removable_blocks(table).items()):
        if name in removed and block.has_tokens:
            heir = block.source.sources[0]
            for layer in (heir, *(end.name for end in block.ends)):
                if (scale := arrays.get(f"{layer}/gamma")) is not None:
                    for key in (f"{layer}/kernel", f"{layer}/bias"):
                        arrays[key] = arrays[key] * scale
                    arrays[f"{layer}/gamma"] = np.ones_like(scale)
            shifts = (arrays[f"{end.name}/bias"] for end in block.ends)
            arrays[f"{heir}/bias"] = sum(shifts, arrays[f"{heir}/bias"])


def without_blocks(
    spec: ModelSpec, removed: Collection[str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings that change, and the new name of each row that is left."""
    runs = Counter(name.rpartition("/")[0] for name in removed)
    key = "swin_blocks" if spec.backbone_family == "swin" else "stage_blocks"
    counts = enumerate(getattr(spec, key), start=2)
    settings = {
        key: tuple(count - runs[f"backbone/stage{stage}"] for stage, count in counts),
        "vit_outputs": tuple(
            end - sum(f"{VIT}/block{block}" in removed for block in range(end))
            for end in spec.vit_outputs
        ),
    }
    old = describe_network(spec, masks=True)
    new = describe_network(spec.model_copy(update=settings | {"layer_widths": {}}), masks=True)
    blocks = removable_blocks(old)
    gone = {step.name for name in removed for step in blocks[name].steps}
    left = [name for name in old.steps if name not in gone]
    return settings, dict(zip(left, new.steps, strict=True))
