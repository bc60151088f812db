"""Finding the user's files in a folder."""

from __future__ import annotations

import os
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import is_image_file

_STRAY_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})


def is_stray(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that an operating system leaves behind."""
    return name.startswith(".") or name in _STRAY_FOLDERS


def find_files(folder: str | os.PathLike[str]) -> list[Path]:
    """Every file under `folder` that is not stray, sorted. A linked folder is entered once."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Can't list {error.filename}: {error.strerror}.")

    files: list[Path] = []
    entered: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real = os.path.realpath(parent)
        if real in entered:
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not is_stray(name))
        files += [Path(parent, name) for name in names if not is_stray(name)]
    return sorted(files)


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Every image under `folder`, at any depth, sorted."""
    return [path for path in find_files(folder) if is_image_file(path)]
