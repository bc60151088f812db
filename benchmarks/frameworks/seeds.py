"""Weights and a picture made from a seed, and the part of each stage that is stored.

This needs only NumPy, so tests make again, without PyTorch, what the frameworks were given.
RandomState is the generator whose stream NumPy promises never to change.
"""

from __future__ import annotations

import json
import math
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

STORED = Path(__file__).resolve().parents[2] / "tests" / "frameworks"
# Pads to 480 × 544: an odd number of cells at stride 32, where the frameworks' anchors part.
PICTURE_SIZE = (470, 530)
CLASS_NAMES = ("cat", "dog", "traffic light")
SELF_MADE = "relative_position_index"  # A buffer of Swin's, which is left as the framework made it.
_CLOSES_A_BLOCK = re.compile(r"([bg]n[23]|res\d\.\d+\.conv[23]\.norm)\.weight$")


def seeded_tensor(key: str, shape: tuple[int, ...], seed: int = 0) -> np.ndarray:
    if key.endswith("num_batches_tracked"):
        return np.zeros(shape, np.int64)
    noise = np.random.RandomState([zlib.crc32(key.encode()), seed]).uniform(-1, 1, shape)
    if len(shape) > 1:
        # Filters of zero mean pass on what differs between places, not what a ReLU adds to all.
        noise -= noise.mean(axis=tuple(range(1, len(shape))), keepdims=True)
        values = noise * math.sqrt(6 / math.prod(shape[1:]))
    elif key.endswith(("running_var", "weight")):
        values = (1 + 0.3 * noise) * (0.5 if _CLOSES_A_BLOCK.search(key) else 1)
    else:
        values = 0.1 * noise
    return values.astype(np.float32)


def seeded_state(
    shapes: dict[str, list[int]], seed: int, gains: dict[str, float]
) -> dict[str, np.ndarray]:
    """gains: factors for the few kernels that set the spread of a stage's outputs."""
    state = {key: seeded_tensor(key, tuple(shape), seed) for key, shape in shapes.items()}
    state = {key: values for key, values in state.items() if not key.endswith(SELF_MADE)}
    return state | {key: state[key] * np.float32(gain) for key, gain in gains.items()}


def seeded_picture() -> np.ndarray:
    """RGB uint8: rectangles of many sizes, with grain so that no two anchors score the same."""
    rng = np.random.RandomState(0)
    pixels = np.full((*PICTURE_SIZE, 3), 128)
    for side in range(300, 10, -6):
        top, left = rng.randint(0, PICTURE_SIZE[0]), rng.randint(0, PICTURE_SIZE[1])
        height, width = rng.randint(side // 4, side // 2 + 1, 2)
        rows, columns = slice(max(top - height, 0), top + height), slice(left, left + width)
        pixels[rows, columns] = rng.randint(30, 226, 3)
    return (pixels + rng.randint(-30, 31, pixels.shape)).astype(np.uint8)


def sample(stage: str, values: np.ndarray) -> np.ndarray:
    """The part of a stage's whole output that is stored. Strides count back from the far edge."""
    if stage == "canvas":
        return values[::-17, ::-17]
    if re.fullmatch(r"p\d", stage):
        step = -(len(values) // 10 + 1)
        return values[::step, ::step, :: values.shape[-1] // 4]
    if stage in ("objectness", "rpn_deltas"):
        return values[::-211]
    return values[..., -1] if stage.startswith("pooled") else values


@dataclass(frozen=True)
class Variant:
    """A narrow network of a framework's, and what the framework computed with it."""

    settings: dict[str, Any]  # torchvision's builder's arguments, or changes to a config
    state: dict[str, np.ndarray]  # under the framework's keys
    stages: dict[str, np.ndarray]  # `sample` of each, for `seeded_picture`
    config: Path | None  # Detectron2's whole config.yaml
    meta: dict[str, Any] | None  # what MMDetection saved beside the weights
    saved: Path | None  # the file that it saved, if that is kept


def stored_variants() -> list[str]:
    return sorted(f"{p.parent.name}/{p.stem}" for p in (STORED / "seeded").glob("*/*.npz"))


def load_variant(name: str) -> Variant:
    with np.load(STORED / "seeded" / f"{name}.npz") as file:
        stages = dict(file)
    recipe = json.loads(stages.pop("recipe").tobytes())
    if "masks" in stages:
        stages["masks"] = np.unpackbits(stages["masks"], -1, PICTURE_SIZE[1]).astype(bool)
    state = seeded_state(recipe["shapes"], recipe["seed"], recipe["gains"])
    paths = (STORED / "seeded" / f"{name}{suffix}" for suffix in (".yaml", ".pth"))
    config, saved = (path if path.exists() else None for path in paths)
    return Variant(recipe["settings"], state, stages, config, recipe.get("meta"), saved)


def published_shapes(name: str) -> dict[str, tuple[int, ...]]:
    """The keys of a ready model, such as torchvision/maskrcnn_resnet50_fpn, as built today."""
    with np.load(STORED / "published" / f"{name}.npz") as file:
        return {key: tuple(shape) for key, shape in json.loads(file["shapes"].tobytes()).items()}
