"""What `predict` will read, and the name under which each input's pictures are saved."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import FOLDER_MARKER
from rcnn_deploy.core.images import TIFF_SUFFIXES
from rcnn_deploy.core.names import UniqueNames, common_depth
from rcnn_deploy.core.pictures.channels import Channels
from rcnn_deploy.core.pictures.opening import is_tiff, open_pictures
from rcnn_deploy.inference.sources.paths import expand, is_video_file, label

PICTURES, MASKS = "annotated", "masks"


@dataclass(frozen=True)
class Input:
    source: Path | int  # an absolute path, or a camera
    label: str  # as the user gave it
    name: str  # a relative path without a suffix, unique in the run
    frames: int = 1  # of an image file
    tiff_size: tuple[int, int] | None = None  # (height, width), if it is a TIFF that can be read
    is_large: bool = False  # it is read by window

    @property
    def is_still(self) -> bool:
        return not self.is_video and self.frames == 1

    @property
    def is_video(self) -> bool:
        return isinstance(self.source, int) or is_video_file(self.source)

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
    depth = max(common_depth(parents), 1)  # Different drives share nothing.
    names = UniqueNames()
    inputs = []
    for item, given in distinct.items():
        stem = f"camera-{item}" if isinstance(item, int) else Path(*item.parts[depth:-1], item.stem)
        inputs.append(measured(Input(item, label(given), names.take(str(stem)))))
    return inputs


def measured(item: Input, channels: Channels = ()) -> Input:
    """With what its header says, if it is a TIFF."""
    if isinstance(item.source, int) or item.source.suffix.lower() not in TIFF_SUFFIXES:
        return item
    with suppress(InputError):  # It is reported in its turn.
        if is_tiff(item.source):
            first = open_pictures(item.source, channels)[0]
            return replace(item, frames=first.frames, tiff_size=first.size, is_large=first.is_large)
    return item


def _is_inside(item: Path | int, folders: Sequence[Path]) -> bool:
    return isinstance(item, Path) and any(item.resolve().is_relative_to(f) for f in folders)
