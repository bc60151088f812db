"""Finding the user's files in a folder, without those that we wrote there ourselves."""

import glob
import json
import os
import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.images import is_image_file

# In a folder that holds nothing but our output, such as the `masks` of `predict`.
FOLDER_MARKER = ".rcnn-deploy-predictions"
# Lists our files in a folder that may also hold the user's, now or later.
FILE_LIST = ".rcnn-deploy-files"
# How each record file of `predict` starts. They are told by that, so that they can be moved.
RECORD_STARTS = {
    "detections.jsonl": (b'{"source": ',),
    "coco_results.json": (b'[\n{"image_id": ', b"[\n]"),
    "coco_images.json": (b'{"info": {}, "annotations": [], "images": [\n',),
    "objects.csv": ('\ufeff"source","frame","time","class_id",'.encode(),),
    "counts.csv": ('\ufeff"source","frame","time","count","truncated"'.encode(),),
}
_PREVIEW = re.compile(r"(labels_\d{3,}_.*|batch_\d{3,})\.jpg", re.DOTALL)
_STRAY_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})


def is_stray(name: str) -> bool:
    """Whether a file or folder is hidden, or is one that an operating system leaves behind."""
    return name.startswith(".") or name in _STRAY_FOLDERS


def find_files(folder: str | os.PathLike[str]) -> list[Path]:
    """Every file under `folder` that is not stray or ours, sorted. A link is entered once.

    If the user has no picture there, our own files directly in `folder` are returned as well.
    """

    def refuse(error: OSError) -> None:
        raise InputError(f"Can't list {error.filename}: {error.strerror}.")

    files: list[Path] = []
    ours_at_top: list[Path] = []
    entered: set[str] = set()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        real, is_top = os.path.realpath(parent), not entered
        if real in entered or (FOLDER_MARKER in names and not is_top):
            folders.clear()
            continue
        entered.add(real)
        folders[:] = sorted(name for name in folders if not is_stray(name))
        ours = own_files(Path(parent), names)
        files += [Path(parent, name) for name in names if not is_stray(name) and name not in ours]
        if is_top:
            ours_at_top = [Path(parent, name) for name in ours]
    return sorted(files if any(map(is_image_file, files)) else files + ours_at_top)


def find_images(folder: str | os.PathLike[str]) -> list[Path]:
    """Every image under `folder`, at any depth, sorted."""
    return [path for path in find_files(folder) if is_image_file(path)]


def find_matches(pattern: str) -> list[Path]:
    """The files that a glob matches, or that are in the folders it matches, in order.

    A wildcard doesn't lead to our own output; a folder that the pattern spells out does.
    """
    spelt = set(Path(pattern).parts) | {""}
    named = Path(re.split(r"[*?[]", pattern)[0] + "_").parent
    ours = cache(own_files)

    @cache
    def is_hidden(folder: Path) -> bool:
        if folder == named or folder == folder.parent:
            return False
        is_marked = os.path.lexists(folder / FOLDER_MARKER)
        return (is_marked and folder.name not in spelt) or is_hidden(folder.parent)

    found: list[Path] = []
    ours_at_top: list[Path] = []
    for match in sorted(map(Path, glob.iglob(pattern, recursive=True))):  # noqa: PTH207
        if match.is_dir():
            inside = [] if is_hidden(match) else find_files(match)
            found += [path for path in inside if path.name not in ours(path.parent)]
        elif not is_hidden(match.parent) and not is_stray(match.name):
            if match.name not in ours(match.parent):
                found.append(match)
            elif match.parent == named:
                ours_at_top.append(match)
    return list(dict.fromkeys(found or ours_at_top))


def mark_files(folder: Path, names: Iterable[str]) -> None:
    """Before writing the files `names` in `folder`, list them so that no search takes them up."""
    _write_list(folder, {*_read_list(folder), *own_files(folder), *names})


def unmark_missing(folder: Path) -> None:
    """Drop the listed names that have no file, which are then free for the user's."""
    _write_list(folder, own_files(folder))


def _write_list(folder: Path, names: set[str]) -> None:
    write_bytes(folder / FILE_LIST, json.dumps(sorted(names - RECORD_STARTS.keys())).encode())


def _read_list(folder: Path) -> set[str]:
    try:
        return set(json.loads((folder / FILE_LIST).read_bytes()))
    except FileNotFoundError:
        return set()
    except (OSError, ValueError, TypeError):
        raise InputError(f"{folder / FILE_LIST} is damaged. Delete it.") from None


def own_files(folder: Path, names: Collection[str] | None = None) -> set[str]:
    """Which of the files directly in `folder`, called `names`, rcnn-deploy wrote."""
    if names is None:
        names = [path.name for path in folder.glob("*")]
    ours = {name for name in names if name.endswith(".tune.png") or is_record(folder, name)}
    if "best.keras" in names or "last.keras" in names:  # The folder of a training run.
        ours |= {"curves.png", "log.csv"}.intersection(names)
    if FILE_LIST in names:
        return ours | _read_list(folder).intersection(names)
    # Without a list, the previews of `inspect` are known by both of its series being there.
    if "batch_001.jpg" in names and any(name.startswith("labels_001_") for name in names):
        ours.update(filter(_PREVIEW.fullmatch, names))
    return ours


def is_record(folder: Path, name: str) -> bool:
    """Whether this is one of the JSON or CSV files that `predict` writes."""
    if name not in RECORD_STARTS or not (folder / name).is_file():
        return False
    try:
        with (folder / name).open("rb") as file:
            return file.read(64).startswith(RECORD_STARTS[name])
    except OSError:
        return False
