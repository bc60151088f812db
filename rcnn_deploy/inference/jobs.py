"""What `predict` will read, and the name under which each input's pictures are saved."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files import write_bytes
from rcnn_deploy.inference.sources import expand, is_video_file, label

PICTURES, MASKS = "annotated", "masks"
# Tells our folders from a user's own of the same name, such as a dataset's `masks`.
MARKER = ".rcnn-deploy-predictions"


@dataclass(frozen=True)
class Job:
    source: Path | int  # an absolute path, or a camera
    label: str  # as the user gave it
    name: str  # a relative path without a suffix, unique in the run

    @property
    def is_still(self) -> bool:
        return isinstance(self.source, Path) and not is_video_file(self.source)


def plan_jobs(sources: Sequence[str], out: Path) -> list[Job]:
    """One job for each distinct file or camera, named by its path below their common folder."""
    ours = [(out / name).resolve() for name in (PICTURES, MASKS) if (out / name / MARKER).exists()]
    inputs: dict[Path | int, Path | int] = {}
    for source in sources:
        found: Sequence[Path | int] = expand(source)
        # A folder that holds `out` also holds the last run's pictures, which are no inputs.
        fresh = [item for item in found if not _is_inside(item, ours)]
        if not fresh:
            raise InputError(
                f"{source} lies where this run writes, and could be overwritten. "
                "Choose another --out."
            )
        for item in fresh:
            inputs.setdefault(item if isinstance(item, int) else _absolute(item), item)

    parents = {item.parent.parts for item in inputs if isinstance(item, Path)}
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*parents, strict=False))
    depth = max(len(list(shared)), 1)  # Different drives share nothing.
    taken: Counter[str] = Counter()
    jobs = []
    for item, given in inputs.items():
        stem = f"camera-{item}" if isinstance(item, int) else Path(*item.parts[depth:-1], item.stem)
        jobs.append(Job(item, label(given), _unused_name(str(stem), taken)))
    return jobs


def _absolute(path: Path) -> Path:
    """A linked file keeps its own name."""
    return path.parent.resolve() / path.name


def _is_inside(item: Path | int, folders: Sequence[Path]) -> bool:
    return isinstance(item, Path) and any(item.resolve().is_relative_to(f) for f in folders)


def _unused_name(stem: str, taken: Counter[str]) -> str:
    def key(name: str) -> str:  # macOS and Windows would take these for one file.
        return unicodedata.normalize("NFC", name).casefold()

    name = stem
    while taken[key(name)]:
        taken[key(stem)] += 1
        name = f"{stem}-{taken[key(stem)]}"
    taken[key(name)] = 1
    return name


@contextmanager
def claim_folders(out: Path, names: Sequence[str]) -> Iterator[None]:
    """Mark the subfolders `names` of `out` as ours, and afterwards remove any left empty."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. --out takes a folder.")
    folders = [out / name for name in names]
    for folder in folders:
        in_use = folder.is_file() or (folder.is_dir() and any(folder.iterdir()))
        if in_use and not (folder / MARKER).exists():
            raise InputError(
                f"{folder} holds files that `predict` did not write. Choose another --out."
            )
    is_new = not out.exists()
    try:
        for folder in folders:
            write_bytes(folder / MARKER, b"")
        yield
    finally:
        with suppress(OSError):
            for folder in folders:
                if all(path.name == MARKER for path in folder.iterdir()):
                    (folder / MARKER).unlink()
                    folder.rmdir()
            if is_new:
                out.rmdir()
