"""Our own checkpoints: ordinary `.keras` files whose config is the spec."""

from __future__ import annotations

import json
import zipfile
import zlib
from pathlib import Path

import numpy as np

from rcnn_deploy.core.contract import (
    MAX_METADATA_CHARACTERS,
    read_digests,
    read_versioned_json,
    write_digests,
)
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.network.model import CHECKPOINT_VERSION, MaskRCNN

# A member of the archive beside the config, whose length is limited.
TRAINING_PHOTOS = "training_photos.txt"
_DAMAGE = (OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError)


def save_checkpoint(network: MaskRCNN, path: Path) -> None:
    with atomic_path(path) as partial:
        network.save(partial)
        with zipfile.ZipFile(partial, "a") as archive:
            archive.writestr(TRAINING_PHOTOS, write_digests(network.training_photos))


def load_checkpoint(path: Path) -> MaskRCNN:
    """Build the network from the spec alone. `load_model` would import what the file names."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("config.json") as member:
            saved = json.loads(member.read(MAX_METADATA_CHARACTERS))
            photos = _training_photos(archive, path)
        config = saved["config"] if saved["class_name"] == MaskRCNN.__name__ else {}
        fields = dict(config["spec"])
    except (*_DAMAGE, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path} is cut short, or is not a checkpoint that `rcnn-deploy train` wrote."
        ) from None
    read_versioned_json(json.dumps(config), CHECKPOINT_VERSION, str(path))
    network = MaskRCNN(ModelSpec.parse(fields, str(path), saved=True), photos)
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


def _training_photos(archive: zipfile.ZipFile, path: Path) -> frozenset[str]:
    if TRAINING_PHOTOS not in archive.namelist():
        return frozenset()
    # Digests hardly compress, even if the archive was packed again.
    if archive.getinfo(TRAINING_PHOTOS).file_size > 4 * path.stat().st_size:
        raise ValueError("not digests")
    return read_digests(archive.read(TRAINING_PHOTOS).decode("ascii"))
