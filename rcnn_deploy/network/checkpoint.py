"""Our own checkpoints: ordinary `.keras` files whose config is the spec."""

from __future__ import annotations

import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from rcnn_deploy.core.contract import MAX_METADATA_CHARACTERS, read_versioned_json
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files import atomic_path
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.network.model import CHECKPOINT_VERSION, MaskRCNN

_DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError)


def save_checkpoint(network: MaskRCNN, path: Path) -> None:
    with atomic_path(path) as partial:
        network.save(partial)


def load_checkpoint(path: Path) -> MaskRCNN:
    """Build the network from the spec alone. `load_model` would import what the file names."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("config.json") as member:
            saved = json.loads(member.read(MAX_METADATA_CHARACTERS))
        config = saved["config"] if saved["class_name"] == MaskRCNN.__name__ else {}
        fields = dict(config["spec"])
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is cut short, or is not a checkpoint that `rcnn-deploy train` wrote."
        ) from None
    read_versioned_json(json.dumps(config), CHECKPOINT_VERSION, str(path))
    network = MaskRCNN(ModelSpec.parse(fields, str(path)))
    try:
        network.load_weights(path)
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is damaged: its weights don't fit its settings. Copy it again."
        ) from None
    for name, values in network.arrays().items():
        if not np.isfinite(values).all():
            raise InputError(f"{path} holds NaN or infinity in {name}. Use an earlier checkpoint.")
    return network
