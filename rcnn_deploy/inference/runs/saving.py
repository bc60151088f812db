"""Writing the files that each picture of a run gets."""

import errno
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.ledger import file_digest
from rcnn_deploy.core.images import Pixels, save_image
from rcnn_deploy.core.measuring.scale import read_pixel_size
from rcnn_deploy.inference.outputs.earlier import FOLDERS, GEOJSON, GEOPACKAGE
from rcnn_deploy.inference.outputs.features import write_geojson, write_geopackage
from rcnn_deploy.inference.outputs.label_images import write_label_png, write_label_tiff
from rcnn_deploy.inference.outputs.tables import MeasuredDetections
from rcnn_deploy.inference.outputs.video import write_video
from rcnn_deploy.inference.overview import draw_view
from rcnn_deploy.inference.predictor import PredictedFrame
from rcnn_deploy.inference.runs.inputs import MASKS, PICTURES, Input
from rcnn_deploy.inference.sources.frames import Frame

_LONGEST_JPEG_SIDE = 65_500
_LEAST_FPS = 1 / 3600  # An MP4 counts a frame's length in 32 bits.
# After these, every other write would fail too.
_FATAL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


class Saved(NamedTuple):
    """A file that is finished, by which a later run can tell whether it has been edited."""

    name: str  # its path in `Settings.out`
    digest: str


# The objects in one picture, a file, why an input gave none, or why a file is missing.
Outcome = Detections | Saved | InputError


class UnsavedError(InputError):
    """One picture or video could not be written. Its objects were still found."""


@dataclass(frozen=True)
class Settings:
    out: Path
    kinds: Collection[str] = ()  # of `--save`
    batch_size: int | None = None
    max_frames: int | None = None
    every: int = 1
    keep: Sequence[int] | None = None  # class ids, rising
    pixel_size: str | None = None  # as it was typed
    frames: Path | None = None  # where a video's frames wait, if labels need them as photos

    @property
    def folders(self) -> list[str]:
        return [FOLDERS[kind] for kind in FOLDERS if kind in self.kinds]

    def frame_path(self, name: str) -> Path:
        assert self.frames
        return self.frames / f"{name}.jpg"


def save_results(
    item: Input, results: Iterable[PredictedFrame], settings: Settings
) -> Iterator[Outcome]:
    pictures = settings.out / PICTURES
    video = _Video(pictures / f"{item.name}.mp4", settings.every)
    # After a failure, the input's other frames are not written in that folder.
    failures: dict[Path, UnsavedError] = {}
    written: list[Path] = []

    def saved() -> Iterator[Saved]:
        while written:
            path = written.pop()
            yield Saved(path.relative_to(settings.out).as_posix(), file_digest(path))

    try:
        for frame, found in results:
            if settings.keep is not None:
                found = found[np.isin(found.class_id, settings.keep)]
            name = item.picture_name(frame.index)
            if settings.frames and frame.index is not None:
                save_image(settings.frame_path(name), frame.image)
            if "pictures" in settings.kinds and pictures not in failures:
                with _noting(failures, pictures):
                    picture = draw_view(frame.view, found)
                    if frame.fps is None:
                        save_image(path := pictures / f"{name}{_suffix(item, picture)}", picture)
                        written.append(path)
                    else:
                        video.append(frame, picture)
            found.source = item.label
            for kind in (MASKS, GEOJSON, GEOPACKAGE):
                if kind in settings.kinds and (folder := settings.out / kind) not in failures:
                    with _noting(failures, folder):
                        written.append(_save_objects(kind, item, frame, found, settings))
            if "csv" in settings.kinds:
                with _noting(failures, settings.out):
                    rows = found.to_records(frame.picture, pixel_size=settings.pixel_size)
                    found = MeasuredDetections.of(found, rows)
            yield from saved()
            yield found
    finally:  # The frames so far are a video worth keeping, whatever ended the run.
        with _noting(failures, pictures):
            video.close()
    if item.is_video and pictures not in failures and video.path.is_file():
        written.append(video.path)
    yield from saved()
    yield from failures.values()


def _save_objects(
    kind: str, item: Input, frame: Frame, found: Detections, settings: Settings
) -> Path:
    """Write the picture's file in the folder `kind`, and return its path."""
    picture, stem = frame.picture, settings.out / kind / item.picture_name(frame.index)
    if kind != MASKS:
        write = write_geojson if kind == GEOJSON else write_geopackage
        write(path := Path(f"{stem}.{kind}"), found, picture.georeference)
    elif picture.is_tiff:
        size = read_pixel_size(settings.pixel_size) if settings.pixel_size else picture.pixel_size
        write_label_tiff(path := Path(f"{stem}.tif"), found, picture, Path(str(item.source)), size)
    else:
        write_label_png(path := Path(f"{stem}.png"), found)
    return path


def _suffix(item: Input, picture: Pixels) -> str:
    is_png = item.label.lower().endswith(".png")
    return ".png" if is_png or max(picture.shape) > _LONGEST_JPEG_SIDE else ".jpg"


@contextmanager
def _noting(failures: dict[Path, UnsavedError], folder: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if getattr(error.__cause__, "errno", None) in _FATAL_ERRORS:
            raise
        failures[folder] = UnsavedError(str(error))


class _Video:
    """A video file that its first frame opens."""

    def __init__(self, path: Path, every: int) -> None:
        self.path, self._every, self._file = path, every, ExitStack()

    def append(self, frame: Frame, picture: Pixels) -> None:
        assert frame.fps
        try:
            if frame.index == 0:
                fps = max(frame.fps / self._every, _LEAST_FPS)
                file = write_video(self.path, picture.shape[:2], fps)
                self._append = self._file.enter_context(file)
            self._append(picture, frame.time)
        except Exception:
            with self._file:  # The writer names the cause, and keeps the frames so far.
                raise

    def close(self) -> None:
        self._file.close()
