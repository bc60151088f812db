"""What `predict` will read, and the name under which each input's pictures are saved."""

import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import FOLDER_MARKER
from rcnn_deploy.inference.sources.paths import expand, is_video_file, label

PICTURES, MASKS = "annotated", "masks"
_MOST_STEM_BYTES = 255 - len(".jpg")


@dataclass(frozen=True)
class Input:
    source: Path | int  # an absolute path, or a camera
    label: str  # as the user gave it
    name: str  # a relative path without a suffix, unique in the run

    @property
    def is_still(self) -> bool:
        return isinstance(self.source, Path) and not is_video_file(self.source)

    def picture_name(self, frame: int | None) -> str:
        return self.name if frame is None else f"{self.name}/frame-{frame:06}"


def plan_inputs(
    sources: Sequence[str], out: Path | None, on_left_out: Callable[[list[Path]], None]
) -> list[Input]:
    """One input for each distinct file or camera, named by its path below their common folder."""
    written = [out / PICTURES, out / MASKS] if out else []
    ours = [folder.resolve() for folder in written if os.path.lexists(folder / FOLDER_MARKER)]
    distinct: dict[Path | int, Path | int] = {}
    for source in sources:
        found: Sequence[Path | int] = expand(source, on_left_out, alone=len(sources) == 1)
        fresh = [item for item in found if not _is_inside(item, ours)]
        if not fresh:
            raise InputError(
                f"{source} lies where this run writes, and could be overwritten. "
                "Choose another --out."
            )
        for item in fresh:
            # Only the folder is resolved, so that a linked file keeps its own name.
            place = item if isinstance(item, int) else item.parent.resolve() / item.name
            distinct.setdefault(place, item)

    parents = {item.parent.parts for item in distinct if isinstance(item, Path)}
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*parents, strict=False))
    depth = max(len(list(shared)), 1)  # Different drives share nothing.
    taken: Counter[str] = Counter()
    inputs = []
    for item, given in distinct.items():
        stem = f"camera-{item}" if isinstance(item, int) else Path(*item.parts[depth:-1], item.stem)
        inputs.append(Input(item, label(given), _unused_name(str(stem), taken)))
    return inputs


def _is_inside(item: Path | int, folders: Sequence[Path]) -> bool:
    return isinstance(item, Path) and any(item.resolve().is_relative_to(f) for f in folders)


def _unused_name(stem: str, taken: Counter[str]) -> str:
    def key(name: str) -> str:  # macOS and Windows would take these for one file.
        return unicodedata.normalize("NFC", name).casefold()

    name = first = _fitted(stem, "")
    while taken[key(name)]:
        taken[key(first)] += 1
        name = _fitted(stem, f"-{taken[key(first)]}")
    taken[key(name)] = 1
    return name


def _fitted(stem: str, ending: str) -> str:
    """Cut short where the file's name would pass what file systems allow."""
    while len(os.fsencode(Path(stem).name + ending)) > _MOST_STEM_BYTES:
        stem = stem[:-1]
    return stem + ending
