"""Our own checkpoints: ordinary `.keras` files whose config is the spec."""

from __future__ import annotations

import zipfile
from pathlib import Path

from rcnn_deploy.checkpoints.keras_file import (
    DAMAGE,
    TRAINING_PHOTOS,
    misfit,
    read_settings,
    require_finite,
)
from rcnn_deploy.core.contract import write_digests
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.network.model import MaskRCNN


def save_checkpoint(network: MaskRCNN, path: Path) -> None:
    with atomic_path(path) as partial:
        network.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(TRAINING_PHOTOS, write_digests(network.training_photos))


def load_checkpoint(path: Path) -> MaskRCNN:
    """Build the network from the spec alone. `load_model` would import what the file names."""
    network = MaskRCNN(*read_settings(path))
    try:
        network.load_weights(path)
    except DAMAGE:
        raise misfit(path) from None
    for name, weight in network.named_weights().items():
        require_finite(path, name, weight.numpy())
    return network
