"""Which files or camera a name stands for: a file, a folder, a glob or a number."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import find_matches
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.progress import warn
from rcnn_deploy.data.files.label_pictures import describe_label_pictures, label_pictures
from rcnn_deploy.data.photo_search import files_at, is_label_file

_VIDEO_SUFFIXES = (
    ".mp4 .m4v .mov .qt .3gp .3g2 .f4v .avi .divx .mkv .webm .mpg .mpeg .m2v .vob .ts .mts .m2ts "
    ".m2t .wmv .asf .flv .ogv .mxf .dv .y4m .mjpeg .mjpg .h264 .264 .h265 .265 .hevc"
)
VIDEO_SUFFIXES = frozenset(_VIDEO_SUFFIXES.split())
# What often lies beside photos, and is never one.
_SIDECAR_SUFFIXES = {".json", ".jsonl", ".txt", ".xml", ".yaml", ".yml", ".csv", ".md", ".xmp"}


def is_video_file(path: Path) -> bool:
    if path.suffix.lower() == ".ts":  # Also TypeScript's. An MPEG stream has a G every 188 bytes.
        with suppress(OSError), path.open("rb") as file:
            head = file.read(1024)
            return any(head[start::188].startswith(b"GGGG") for start in range(188))
    return path.suffix.lower() in VIDEO_SUFFIXES


def label(source: Path | int) -> str:
    return f"camera:{source}" if isinstance(source, int) else str(source)


def describe_left_out(paths: Sequence[Path]) -> str:
    """Count the label masks, and by suffix the files that are no image or video."""
    masks = [path for path in paths if is_image_file(path)]
    others = [path for path in paths if not is_image_file(path)]
    parts = masks and describe_label_pictures(masks), others and _describe_others(others)
    return " ".join(part for part in parts if part)


def _describe_others(paths: Sequence[Path]) -> str:
    kinds = Counter(path.suffix.lower() or "without a suffix" for path in paths).most_common()
    counts = ", ".join(f"{count:,} {suffix}" for suffix, count in kinds[:8])
    files = "1 file that is" if len(paths) == 1 else f"{len(paths):,} files that are"
    more = ", ..." if kinds[8:] else ""
    return f"Left out {files} not in a known image or video format ({counts}{more})."


def _warn_of_left_out(paths: list[Path]) -> None:
    if any(path.suffix.lower() not in _SIDECAR_SUFFIXES for path in paths):
        warn(describe_left_out(paths))


def expand(
    source: str | os.PathLike[str] | int,
    on_left_out: Callable[[list[Path]], None] = _warn_of_left_out,
    *,
    alone: bool = False,
) -> list[Path] | list[int]:
    """The files, sorted, or the camera that `source` names. A file's own name wins over a glob.

    A folder's or a glob's label masks, and its files that are no image or video, go to
    `on_left_out`. An annotation file stands for its photos if it is given `alone`. Among other
    sources it came with a shell's wildcard, which may have brought thousands more.
    """
    if isinstance(source, int):
        return [source]
    text = os.fspath(source)
    if not text:
        raise InputError("A source's name is empty.")
    text = text if os.path.lexists(text) else expand_home(text)
    # Path's own tests raise on a name that is too long.
    if os.path.isdir(text) or (alone and is_label_file(Path(text))):  # noqa: PTH112
        found = files_at(Path(text))
    elif os.path.exists(text):  # noqa: PTH110
        return [Path(text)]
    elif camera := re.fullmatch(r"(?:camera:)?([0-9]{1,2})", text):
        return [int(camera[1])]
    elif re.match(r"[A-Za-z]{2,}://", text):
        raise InputError("URLs are not fetched. Download the file, or pass its bytes or frames.")
    elif re.search(r"[*?[]", text):
        found = find_matches(text)
    else:
        raise InputError(f"There is no file or folder called {text}.")
    masks = label_pictures(found)
    usable = [p for p in found if (is_image_file(p) or is_video_file(p)) and p not in masks]
    if not usable:
        others = f" {describe_left_out(found)}" if found else ""
        raise InputError(f"No image or video was found in {text}.{others}")
    if left_out := sorted(set(found) - set(usable)):
        on_left_out(left_out)
    return usable
