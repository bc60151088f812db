"""Store what a framework computes with seeded weights, for tests that have no PyTorch."""

from __future__ import annotations

import json
import re
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from benchmarks.frameworks.recording import Arrays
from benchmarks.frameworks.seeds import (
    CLASS_NAMES,
    sample,
    seeded_picture,
    seeded_state,
    seeded_tensor,
)

# The layers whose outputs are scaled, and the standard deviation that each is given.
_SPREADS = {
    r"(body|stem|backbone)\.conv1|inner_blocks\.\d\.0|fpn_lateral\d|lateral_convs\.\d\.conv": 1.0,
    r"conv2_offset|conv_offset": 0.5,
    r"cls_logits|objectness_logits|rpn_cls": 1.0,
    r"head\.bbox_pred|anchor_deltas|rpn_reg": 0.2,
    r"cls_score|box_predictor\.(\d\.)?bbox_pred|fc_cls|fc_reg": 1.0,
    r"mask_fcn_logits|mask_head\.predictor|conv_logits": 2.0,
}
# Of each weight. It moves outputs by more than two runtimes differ, so it flips any near tie.
_JITTER = 2e-5


def store(narrow: ModuleType, name: str, folder: Path) -> None:
    settings = narrow.COMMON | narrow.VARIANTS[name]
    judge, config = narrow.build(settings)
    shapes = {key: list(tensor.shape) for key, tensor in judge.model.state_dict().items()}
    # Group norm brings every block back to full strength, which makes a random network chaotic.
    closing = (key for key in shapes if re.search(r"(conv3\.norm|gn3)\.weight", key))
    damping = {key: 0.3 for key in closing if key.replace("weight", "running_var") not in shapes}
    for seed in range(40):
        _fill(judge, seeded_state(shapes, seed, damping))
        gains = damping | _calibrate(judge)
        state = seeded_state(shapes, seed, gains)
        _fill(judge, state)
        stages = judge.stages(seeded_picture())
        if _is_telling(stages) and _is_stable(judge, state, stages):
            break
    else:
        raise SystemExit(f"No seed gives {name} varied objects without near ties.")
    if "masks" in stages:
        stages["masks"] = np.packbits(stages["masks"], -1)
    recipe = {"settings": settings, "seed": seed, "gains": gains, "shapes": shapes}
    if hasattr(judge, "save"):
        _fill(judge, state)
        recipe["meta"] = _saved_meta(judge, folder / f"{name}.pth")
    samples = {stage: sample(stage, values) for stage, values in stages.items()}
    np.savez_compressed(folder / f"{name}.npz", recipe=as_bytes(recipe), **samples)
    if config:
        (folder / f"{name}.yaml").write_text(config)
    print(name, "seed", seed, stages["class_ids"], stages["scores"].round(3), flush=True)


def _saved_meta(judge: Any, path: Path) -> dict[str, Any]:
    """What MMDetection saves beside the weights. A few variants are named to keep the file too."""
    judge.save(path, CLASS_NAMES)
    meta = torch.load(path)["meta"]
    if not path.stem.endswith("_saved"):
        path.unlink()
    return meta


def as_bytes(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _fill(judge: Any, state: Arrays) -> None:
    tensors = {key: torch.from_numpy(values) for key, values in state.items()}
    judge.model.load_state_dict(judge.model.state_dict() | tensors)


def _calibrate(judge: Any) -> dict[str, float]:
    """One pass, in which each scaled layer hands on what it will once it has its gain."""
    gains: dict[str, float] = {}

    def watch(key: str, layer: torch.nn.Module, spread: float) -> Any:
        def scale(_: object, __: object, output: torch.Tensor) -> torch.Tensor:
            # A norm inside the layer undoes any gain or has its own scale.
            if getattr(layer, "norm", None) is not None and "stem" not in key:
                return output
            return output * gains.setdefault(key, float(f"{spread / output.std().item():.3g}"))

        return layer.register_forward_hook(scale)

    layers = product(judge.model.named_modules(), _SPREADS.items())
    hooks = [
        watch(f"{name}.weight", layer, spread)
        for (name, layer), (pattern, spread) in layers
        if re.fullmatch(rf"(.*\.)?({pattern})", name)
    ]
    judge.detect(seeded_picture())
    for hook in hooks:
        hook.remove()
    return gains


def _is_telling(stages: Arrays) -> bool:
    """Several classes, unsaturated scores, masks with an outline, and three levels pooled."""
    sides = np.sqrt(np.prod(stages["proposals"][:, 2:] - stages["proposals"][:, :2], 1))
    grids = stages.get("mask_probabilities")
    return bool(
        len(set(stages["class_ids"])) > 1
        and len(set(np.digitize(sides, [112, 224, 448]))) > 2
        and stages["scores"].max() < 0.999
        and (-np.diff(stages["scores"])).min() > 3e-4
        and (grids is None or 0.1 < (grids > 0.5).mean() < 0.9)
    )


def _is_stable(judge: Any, state: Arrays, stages: Arrays) -> bool:
    for trial in (1, 2):
        shaken = {}
        for key, values in state.items():
            if values.ndim > 1:
                noise = np.sign(seeded_tensor(key, values.shape, 1000 + trial))
                shaken[key] = values * (1 + _JITTER * noise)
        _fill(judge, state | shaken)
        again = judge.stages(seeded_picture())
        for stage, limit in {"proposals": 0.2, "boxes": 0.2, "probabilities": 2e-3}.items():
            if again[stage].shape != stages[stage].shape:
                return False
            if np.abs(again[stage] - stages[stage]).max() > limit:
                return False
    return True
