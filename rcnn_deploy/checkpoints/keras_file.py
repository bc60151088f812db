"""What one of our own `.keras` checkpoints holds, read without TensorFlow."""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections import Counter
from pathlib import Path

import numpy as np

from rcnn_deploy.core.contract import MAX_METADATA_CHARACTERS, read_digests, read_versioned_json
from rcnn_deploy.core.errors import InputError, require_extra
from rcnn_deploy.core.spec import ModelSpec

CHECKPOINT_VERSION = 1
# A member of the archive beside the config, whose length is limited.
TRAINING_PHOTOS = "training_photos.txt"
_WRONG_CONTENT = (ValueError, KeyError, TypeError, RuntimeError)
DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, *_WRONG_CONTENT)
_WEIGHTS = "model.weights.h5"
# Room for an optimiser's state too, and for HDF5's own tables.
_MOST_BYTES_A_PARAMETER, _MOST_OTHER_BYTES = 32, 1 << 26


def read_settings(path: Path) -> tuple[ModelSpec, frozenset[str]]:
    """The spec, and the digests of the training photos."""
    try:
        with zipfile.ZipFile(path) as archive, archive.open("config.json") as member:
            saved = json.loads(member.read(MAX_METADATA_CHARACTERS))
            photos = _training_photos(archive, path)
        config = saved["config"] if saved["class_name"] == "MaskRCNN" else {}
        fields = dict(config["spec"])
    except DAMAGE:
        raise InputError(
            f"{path} is cut short, or is not a checkpoint that `rcnn-deploy train` wrote."
        ) from None
    read_versioned_json(json.dumps(config), CHECKPOINT_VERSION, str(path))
    return ModelSpec.parse(fields, str(path), saved=True), photos


def _training_photos(archive: zipfile.ZipFile, path: Path) -> frozenset[str]:
    if TRAINING_PHOTOS not in archive.namelist():
        return frozenset()
    # Digests hardly compress, even if the archive was packed again.
    if archive.getinfo(TRAINING_PHOTOS).file_size > 4 * path.stat().st_size:
        raise ValueError("not digests")
    return read_digests(archive.read(TRAINING_PHOTOS).decode("ascii"))


def check_weights(path: Path, spec: ModelSpec) -> None:
    """Raise unless the file has a finite array of the right shape for every weight."""
    require_extra("h5", "Reading a .keras", "h5py")
    import h5py

    from rcnn_deploy.checkpoints.tensor_files.hdf5 import ArrayFile

    table = spec.layer_table()
    try:
        with zipfile.ZipFile(path) as archive, archive.open(_WEIGHTS) as member:
            content = member.read(_MOST_BYTES_A_PARAMETER * table.parameters + _MOST_OTHER_BYTES)
        file = h5py.File(io.BytesIO(content), "r")
    except DAMAGE:
        raise misfit(path) from None
    with file:
        arrays = ArrayFile(path, file)
        weights = {name: shape for name, shape in arrays.shapes.items() if "/units/" in name}
        if Counter(weights.values()) != Counter(table.weight_shapes().values()):
            raise misfit(path)
        for name in weights:
            require_finite(path, name, arrays.read(name))


def misfit(path: Path) -> InputError:
    return InputError(f"{path} is damaged: its weights don't fit its settings. Copy it again.")


def require_finite(path: Path, name: str, values: np.ndarray) -> None:
    if not np.isfinite(values).all():
        raise InputError(f"{path} holds NaN or infinity in {name}. Use an earlier checkpoint.")
