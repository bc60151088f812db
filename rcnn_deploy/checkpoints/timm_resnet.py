"""Pretrained weights of timm's plain ResNets, as our `backbone/...` weights."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from rcnn_deploy.checkpoints.pytorch.weights import TorchLayers, resnet_places
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.spec import MAX_PARAMETERS

WEIGHTS_FILE = "model.safetensors"
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# DETR holds one of these, trained further on COCO.
DETR = "facebook/detr-resnet-50"
_IN_DETR = "model.backbone.conv_encoder.model."
_ADVICE = "timm's plain ResNets can be read, such as timm/resnet18.a1_in1k."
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
            if sum(map(math.prod, shapes.values())) > MAX_PARAMETERS:
                raise InputError(
                    f"{source} holds more than the limit of {MAX_PARAMETERS:,} values."
                )
            layers = TorchLayers(source, shapes, resnet_places(), _ADVICE)
            layers.measure_resnet()
            layers.account("backbone")
            for name in names:
                if (kind := file.get_slice(prefix + name).get_dtype()) not in ("F16", "F32", "F64"):
                    raise InputError(f"{source}: {name} is {kind}. Give float32 weights.")
            return layers.convert(lambda name: file.get_tensor(prefix + name))
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a readable .safetensors file ({error}). "
            f"Download the model's {WEIGHTS_FILE} again."
        ) from None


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
