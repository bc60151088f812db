"""Pretrained weights of timm's plain ResNets, as our `backbone/...` weights."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from rcnn_deploy.checkpoints.accounting import Shape, check_tensors, check_values
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.spec import MAX_PARAMETERS

WEIGHTS_FILE = "model.safetensors"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# DETR holds one of these, trained further on COCO.
DETR = "facebook/detr-resnet-50"
_IN_DETR = "model.backbone.conv_encoder.model."
_NORM = {"weight": "gamma", "bias": "beta", "running_mean": "mean", "running_var": "variance"}
# The ImageNet classifier and batch norm's step counters play no part in a backbone.
_UNUSED = re.compile(r"fc\.(weight|bias)|.*\.num_batches_tracked")


def read_timm_resnet(source: str) -> dict[str, np.ndarray]:
    """Read a Hugging Face repository, a folder that holds its weights, or a .safetensors file."""
    path = _locate(source)
    try:
        with safe_open(path, framework="numpy") as file:
            keys = file.keys()
            prefix = _IN_DETR if f"{_IN_DETR}conv1.weight" in keys else ""
            inside = (key.removeprefix(prefix) for key in keys if key.startswith(prefix))
            names = [name for name in inside if not _UNUSED.fullmatch(name)]
            shapes = {name: tuple(file.get_slice(prefix + name).get_shape()) for name in names}
            ours = _match(shapes, source)
            for name in names:
                if (kind := file.get_slice(prefix + name).get_dtype()) not in ("F16", "F32", "F64"):
                    raise InputError(f"{source}: {name} is {kind}. Give float32 weights.")
            tensors = {name: file.get_tensor(prefix + name).astype(np.float32) for name in names}
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a readable .safetensors file ({error}). "
            f"Download the model's {WEIGHTS_FILE} again."
        ) from None
    weights = {}
    for name, values in tensors.items():
        check_values(values, name, source, is_variance=name.endswith("running_var"))
        # PyTorch keeps a kernel as [out, in, h, w].
        weights[ours[name]] = values.transpose(2, 3, 1, 0).copy() if values.ndim == 4 else values
    return weights


def is_detr(source: str) -> bool:
    """Whether `source` is DETR's repository, or a copy of its weights. Nothing is downloaded."""
    if not source or not expand_home(Path(source)).exists():
        return source == DETR
    try:
        with safe_open(_locate(source), framework="numpy") as file:
            return _IN_DETR + "conv1.weight" in file.keys()  # noqa: SIM118
    except (SafetensorError, OSError):
        return False  # Reading it says what is wrong.


def _locate(source: str) -> Path:
    path = expand_home(Path(source))
    if path.is_file():
        return path
    if path.is_dir():
        if (path / WEIGHTS_FILE).is_file():
            return path / WEIGHTS_FILE
        others = [file for file in path.glob("*.safetensors") if not file.name.startswith(".")]
        if len(others) == 1:
            return others[0]
        raise InputError(
            f"{path} has no {WEIGHTS_FILE}. Put the timm model's there, or name the file itself."
        )
    if not _REPOSITORY.fullmatch(source) or path.suffix in (".safetensors", ".pth", ".bin"):
        raise InputError(
            f"There is no file or folder at {source}. Give a folder that holds {WEIGHTS_FILE}, "
            "or a Hugging Face model such as timm/resnet18.a1_in1k."
        )
    return _download(source)


def _download(repository: str) -> Path:
    import huggingface_hub

    try:
        return Path(huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE))
    # The hub's errors share no base with those of its HTTP and Xet clients.
    except Exception as error:
        raise InputError(
            f"{repository} is not a folder, and it could not be downloaded from Hugging Face "
            f"({type(error).__name__}). Save https://huggingface.co/{repository}/resolve/main/"
            f"{WEIGHTS_FILE} into a folder, and give that folder in place of the model's name."
        ) from error


def _match(shapes: Mapping[str, Shape], source: str) -> dict[str, str]:
    """Our name for each of the file's tensors, which must be exactly those of a plain ResNet."""
    problem = f"{source} is not one of timm's plain ResNets, such as timm/resnet18.a1_in1k."
    if len(shapes.get("conv1.weight", ())) != 4:
        raise InputError(f"{problem} It has no conv1.weight.")
    if sum(map(math.prod, shapes.values())) > MAX_PARAMETERS:
        raise InputError(f"{source} holds more than the limit of {MAX_PARAMETERS:,} values.")
    expected, ours = {}, {}
    for unit, conv, norm, shape in _units(shapes):
        expected[f"{conv}.weight"], ours[f"{conv}.weight"] = shape, f"backbone/{unit}/kernel"
        for theirs, part in _NORM.items():
            expected[f"{norm}.{theirs}"] = shape[:1]
            ours[f"{norm}.{theirs}"] = f"backbone/{unit}/{part}"
    check_tensors(shapes, expected, problem)
    return ours


def _units(shapes: Mapping[str, Shape]) -> Iterator[tuple[str, str, str, Shape]]:
    """Our unit, timm's convolution and batch norm, and the kernel's [out, in, h, w]."""
    stem = channels = shapes["conv1.weight"][0]
    yield "stem", "conv1", "bn1", (stem, 3, 7, 7)
    is_bottleneck = "layer1.0.conv3.weight" in shapes
    for stage in range(4):
        width, block = stem << stage, 0
        convs = [(width, 1), (width, 3), (4 * width, 1)] if is_bottleneck else [(width, 3)] * 2
        while block == 0 or f"layer{stage + 1}.{block}.conv1.weight" in shapes:
            unit, layer = f"stage{stage + 2}/block{block}", f"layer{stage + 1}.{block}"
            if block == 0 and (stage > 0 or is_bottleneck):
                shape = (convs[-1][0], channels, 1, 1)
                yield f"{unit}/shortcut", f"{layer}.downsample.0", f"{layer}.downsample.1", shape
            for n, (out, side) in enumerate(convs, 1):
                shape = (out, channels, side, side)
                yield f"{unit}/conv{n}", f"{layer}.conv{n}", f"{layer}.bn{n}", shape
                channels = out
            block += 1
