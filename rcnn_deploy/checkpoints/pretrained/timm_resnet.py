"""Pretrained weights of timm's plain ResNets, as our `backbone/...` weights."""

from __future__ import annotations

import math
import re
from pathlib import Path

import numpy as np

from rcnn_deploy.checkpoints.pretrained import DETR, RESNET18
from rcnn_deploy.checkpoints.pretrained.files import open_weights, require_floats
from rcnn_deploy.checkpoints.pytorch.weights import TorchLayers, resnet_places
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.spec import MAX_PARAMETERS

_IN_DETR = "model.backbone.conv_encoder.model."
_ADVICE = f"timm's plain ResNets can be read, such as {RESNET18}."
# The ImageNet classifier and batch norm's step counters play no part in a backbone.
_UNUSED = re.compile(r"fc\.(weight|bias)|.*\.num_batches_tracked")


def read_timm_resnet(source: str) -> dict[str, np.ndarray]:
    with open_weights(source, "backbone_weights", RESNET18) as file:
        keys = file.keys()
        prefix = _IN_DETR if f"{_IN_DETR}conv1.weight" in keys else ""
        inside = (key.removeprefix(prefix) for key in keys if key.startswith(prefix))
        names = [name for name in inside if not _UNUSED.fullmatch(name)]
        shapes = {name: tuple(file.get_slice(prefix + name).get_shape()) for name in names}
        if sum(map(math.prod, shapes.values())) > MAX_PARAMETERS:
            raise InputError(f"{source} holds more than the limit of {MAX_PARAMETERS:,} values.")
        layers = TorchLayers(source, shapes, resnet_places(), _ADVICE)
        layers.measure_resnet()
        layers.account("backbone")
        require_floats(source, file, (prefix + name for name in names))
        return layers.convert(lambda name: file.get_tensor(prefix + name))


def is_detr(source: str) -> bool:
    """Whether `source` is DETR's repository, or a copy of its weights. Nothing is downloaded."""
    if not source or not expand_home(Path(source)).exists():
        return source == DETR
    with open_weights(source, "backbone_weights", RESNET18) as file:
        return _IN_DETR + "conv1.weight" in file.keys()  # noqa: SIM118
