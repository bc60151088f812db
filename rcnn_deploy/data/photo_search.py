"""Which photos a folder or a dataset holds. Every command that takes photos finds them here."""

import os
from contextlib import suppress
from pathlib import Path

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.files.folders import find_files
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.progress import note, warn
from rcnn_deploy.data.files.label_pictures import (
    describe_label_pictures,
    is_mask_folder,
    label_pictures,
)
from rcnn_deploy.data.options import ReadOptions

LABEL_FILE_SUFFIXES = (
    *(".yaml", ".yml", ".json", ".xml", ".csv", ".tsv", ".txt"),
    *(".geojson", ".gpkg", ".shp"),
)


def find_photos(source: Path) -> list[Path]:
    """The photos of a folder, of a data.yaml or annotation file, or one photo. Never none."""
    if not os.path.exists(source):  # noqa: PTH110 (Path's raises on a name that is too long)
        raise InputError(f"There is nothing at {source}. Give a folder of photos.")
    if not (source.is_dir() or is_label_file(source)):
        return [source]
    files = files_at(source)
    masks = label_pictures(files)
    photos = [path for path in files if is_image_file(path) and path not in masks]
    if not photos:
        raise InputError(f"{source} holds no images. Give a folder of photos.")
    if masks:
        note(describe_label_pictures(sorted(masks)))
    return photos


def is_label_file(path: Path) -> bool:
    return path.suffix.lower() in LABEL_FILE_SUFFIXES and os.path.isfile(path)  # noqa: PTH113


def files_at(source: Path) -> list[Path]:
    """The files under a folder or, if `source` is only a dataset's labels, the photos of those."""
    if not source.is_dir():
        return _labelled_photos(source)
    files = find_files(source)
    pictures = list(filter(is_image_file, files))
    if is_mask_folder(source, pictures) if pictures else any(map(is_label_file, files)):
        with suppress(InputError):  # Then it is no dataset, and is taken as it is.
            return _labelled_photos(source)
    return files


def _labelled_photos(labels: Path) -> list[Path]:
    # The readers need OpenCV, which a program that only predicts should not have to load.
    from rcnn_deploy.data.files.discovery import read_labels
    from rcnn_deploy.data.formats.yolo import UNLISTED

    entries = read_labels(labels, ReadOptions(boxes_only=True)).entries
    listed = [entry for entry in entries if entry.left_out != UNLISTED]
    photos = sorted({entry.image for entry in listed if entry.image})
    missing = [entry.name for entry in listed if entry.image is None]
    if not photos:
        raise InputError(f"The photos that {labels} labels are missing: {listing(missing, 3)}.")
    note(f"{labels} holds labels, so its {len(photos):,} photos were taken.")
    if missing:
        warn(f"{len(missing):,} photos that {labels} labels are missing: {listing(missing, 3)}.")
    return photos
