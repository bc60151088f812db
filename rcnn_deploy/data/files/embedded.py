"""Images stored as base64 inside an annotation file."""

import atexit
import base64
import hashlib
import shutil
import tempfile
from functools import cache
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_bytes

_PREFIX = "rcnn-deploy-embedded-"


def decode(text: str, source: Path) -> bytes:
    """The bytes of base64 text, with or without a `data:...,` prefix."""
    try:
        return base64.b64decode(text.rpartition(",")[2])
    except ValueError:
        raise InputError(f"{source} embeds an image that is not base64. Save it again.") from None


def extract(text: str, source: Path) -> Path:
    """Move the image out of memory, to a file that lasts as long as this process."""
    content = decode(text, source)
    digest = hashlib.sha256(bytes(source) + content).hexdigest()[:16]
    path = _scratch_folder() / digest / source.stem
    write_bytes(path, content)
    return path


def is_copy(image: Path) -> bool:
    """Whether `extract` made this file."""
    return image.parent.parent.name.startswith(_PREFIX)


@cache
def _scratch_folder() -> Path:
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
