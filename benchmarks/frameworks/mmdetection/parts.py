"""Finding and changing a packaged config, and recording the stages of its model."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mmdet
import numpy as np
import torch

from benchmarks.frameworks.recording import (
    Arrays,
    channels_last,
    each_stage,
    levels,
    recording,
    rpn_tap,
)

CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"
_HEADS = "mmdet.models.roi_heads"


def packaged(read: Callable[[str], Any], name: str) -> Any:
    """name: a config's, without its folder or suffix. "A+B" is A on B's backbone and neck."""
    first, *others = (read(str(*CONFIGS.glob(f"*/{each}.py"))) for each in name.split("+"))
    for other in others:
        first.model.backbone, first.model.neck = other.model.backbone, other.model.neck
    return first


def set_everywhere(tree: Any, **changes: Any) -> None:
    """Change these keys in every part of a config that has them, such as each stage's head."""
    if isinstance(tree, dict):
        tree.update({key: value for key, value in changes.items() if key in tree})
    if isinstance(tree, dict | list):
        for part in tree.values() if isinstance(tree, dict) else tree:
            set_everywhere(part, **changes)


def stages_of(model: torch.nn.Module, detect: Callable[[], Arrays]) -> Arrays:
    """The results of `detect`, which runs `model`, and what led to them."""
    heads = model.roi_head
    poolers = each_stage(heads.bbox_roi_extractor)
    taps = {
        model.backbone: lambda inputs, _: {"canvas": channels_last(inputs[0])[0]},
        model.neck: lambda _, out: levels(out),
        model.rpn_head: rpn_tap,
        **dict.fromkeys(poolers, _pooler_tap),
        each_stage(heads.bbox_head)[-1]: lambda _, out: {"deltas": out[1].unflatten(1, (-1, 4))},
        f"{_HEADS}.bbox_heads.bbox_head.multiclass_nms": lambda inputs, _: {
            "probabilities": inputs[1].roll(1, 1)
        },
        # On a CPU, it pastes one mask at a time.
        f"{_HEADS}.mask_heads.fcn_mask_head._do_paste_mask": lambda inputs, _: {
            "grid": inputs[0][0, 0]
        },
    }
    with recording(taps) as seen:
        found = detect()
    anchors = model.rpn_head.prior_generator
    counts = len(anchors.ratios), len(anchors.scales)
    for name in ("objectness", "rpn_deltas") if anchors.scale_major else ():
        # Its anchors go by ratio and then scale, and the tests count them the other way.
        by_ratio = seen[name].reshape(-1, *counts, *seen[name].shape[1:])
        seen[name] = by_ratio.swapaxes(1, 2).reshape(seen[name].shape)
    grids = [seen.pop(name) for name in list(seen) if name.startswith("grid")]
    return found | seen | ({"mask_probabilities": np.array(grids)} if heads.with_mask else {})


def _pooler_tap(inputs: tuple[Any, ...], pooled: torch.Tensor) -> dict[str, torch.Tensor]:
    return {"proposals": inputs[1][:, 1:], "pooled": channels_last(pooled)}
