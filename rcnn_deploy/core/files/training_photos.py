"""The record of a model's training photos, which lies beside its ONNX file.

Whoever has the digests can test whether a photo was trained on, so the file that gets shipped does
not hold them.
"""

import json
from pathlib import Path

from rcnn_deploy.core.contract import read_digests, write_digests
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.files.ledger import file_digest
from rcnn_deploy.core.files.outputs import check_file
from rcnn_deploy.core.progress import note, warn

_MODEL, _PHOTOS = "model_sha256", "training_photos"


def record_path(model: Path) -> Path:
    """Not a .json or a .txt, which would be taken for labels in a dataset's folder."""
    return model.with_suffix(".training-photos")


def check_record(model: Path) -> None:
    """Raise unless `write_record` may write. Call it before the work starts."""
    check_file(record_path(model), "record of training photos", lambda path: bool(_read(path)))


def write_record(model: Path, digests: frozenset[str]) -> None:
    """For a `model` that is already written. An earlier model's record never outlives it."""
    path = record_path(model)
    if digests or path.exists():
        write_json(path, {_MODEL: file_digest(model), _PHOTOS: write_digests(digests)})
    if digests:
        note(
            f"{path} tells `evaluate` which photos the model trained on. Running the model doesn't "
            "need it, so don't ship it."
        )


def read_record(model: Path) -> frozenset[str]:
    """The digests beside `model`, or none if there is no record of this very file."""
    path = record_path(model)
    if not path.exists():
        return frozenset()
    record = _read(path)
    if record and record[0] == file_digest(model):
        return record[1]
    fault = f"was written for another model than {model}" if record else "can't be read"
    warn(f"{path} {fault}, so it is not used. Exporting again writes a new one.")
    return frozenset()


def _read(path: Path) -> tuple[str, frozenset[str]] | None:
    try:
        record = json.loads(path.read_bytes())
        return record[_MODEL], read_digests(record[_PHOTOS])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
