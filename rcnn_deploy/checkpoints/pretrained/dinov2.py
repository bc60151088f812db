"""DINOv2's published weights, as our `backbone/vit/...` weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from rcnn_deploy.checkpoints.pretrained import DINOV2
from rcnn_deploy.checkpoints.pretrained.files import open_weights, require_floats
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.dinov2 import PATCH, VIT

THEIR_PATCH = 14
_DENSE = {"projection": "attention.output.dense", "fc1": "mlp.fc1", "fc2": "mlp.fc2"}
_SCALES = {"projection": "layer_scale1", "fc2": "layer_scale2"}

Read = Callable[..., np.ndarray]


def read_dinov2(source: str, spec: ModelSpec) -> dict[str, np.ndarray]:
    """The weights of as many blocks as the spec has. Each output gets the model's last norm."""
    misfit = (
        f"{source} is not the transformer that the settings describe: {{}}. Give {DINOV2} or a "
        'copy of it as vit_weights. For a transformer of your own shape, set vit_weights = "".'
    )
    with open_weights(source, "vit_weights", DINOV2) as file:
        names = set(file.keys())
        if "embeddings.register_tokens" in names:
            raise InputError(misfit.format("it has register tokens"))

        def read(name: str, *shape: int) -> np.ndarray:
            if name not in names or tuple(file.get_slice(name).get_shape()) != shape:
                raise InputError(misfit.format(f"it has no {name} of the shape {list(shape)}"))
            require_floats(source, file, [name])
            if not np.isfinite(values := np.asarray(file.get_tensor(name), np.float32)).all():
                raise InputError(f"{source}: {name} holds NaN or infinity. Download it again.")
            return values

        arrays = {f"{VIT}/{name}": values for name, values in _converted(read, spec)}
    for name, shape in spec.layer_table().weight_shapes("backbone").items():
        if name in arrays and arrays[name].shape != shape:
            raise InputError(misfit.format(f"layer_widths changes {name.rpartition('/')[0]}"))
    return arrays


def _converted(read: Read, spec: ModelSpec) -> Iterator[tuple[str, np.ndarray]]:
    width, side = spec.vit_width, spec.vit_grid
    patches = "embeddings.patch_embeddings.projection"
    kernel, shrink = read(f"{patches}.weight", width, 3, THEIR_PATCH, THEIR_PATCH), _shrinking()
    kernel = np.einsum("ocij,iy,jx->yxco", kernel, shrink, shrink, optimize=True)
    yield "embedding/kernel", kernel.reshape(-1, width).astype(np.float32)
    yield "embedding/bias", read(f"{patches}.bias", width)
    positions = read("embeddings.position_embeddings", 1, 1 + side**2, width)[0]
    yield "positions/grid", positions[1:].reshape(side, side, width)
    yield "positions/first", positions[0] + read("embeddings.cls_token", 1, 1, width)[0, 0]
    for block in range(max(spec.vit_outputs)):
        for name, values in _block(read, f"encoder.layer.{block}", width):
            yield f"block{block}/{name}", values
        if block + 1 in spec.vit_outputs:
            yield from _norm(read, f"block{block}/output_norm", "layernorm", width)


def _shrinking() -> np.ndarray:
    """[14, 16]: bilinear shrinking of one patch, which reads no pixel of its neighbours.

    Folded into the kernel, it gives their model's results for a picture shrunk to 14/16.
    """
    centres = (np.arange(THEIR_PATCH) + 0.5) * PATCH / THEIR_PATCH - 0.5
    return np.maximum(1 - np.abs(centres[:, None] - np.arange(PATCH)), 0)


def _block(read: Read, theirs: str, width: int) -> Iterator[tuple[str, np.ndarray]]:
    for name in ("norm1", "norm2"):
        yield from _norm(read, name, f"{theirs}.{name}", width)
    three = [f"{theirs}.attention.attention.{name}" for name in ("query", "key", "value")]
    yield "qkv/kernel", np.concatenate([read(f"{name}.weight", width, width) for name in three]).T
    yield "qkv/bias", np.concatenate([read(f"{name}.bias", width) for name in three])
    shapes = {"projection": (width, width), "fc1": (4 * width, width), "fc2": (width, 4 * width)}
    for name, shape in shapes.items():
        yield f"{name}/kernel", read(f"{theirs}.{_DENSE[name]}.weight", *shape).T
        yield f"{name}/bias", read(f"{theirs}.{_DENSE[name]}.bias", shape[0])
    for name, scale in _SCALES.items():
        yield f"{name}/gamma", read(f"{theirs}.{scale}.lambda1", width)


def _norm(read: Read, ours: str, theirs: str, width: int) -> Iterator[tuple[str, np.ndarray]]:
    yield f"{ours}/gamma", read(f"{theirs}.weight", width)
    yield f"{ours}/beta", read(f"{theirs}.bias", width)
