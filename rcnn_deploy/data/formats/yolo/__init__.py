"""YOLO: a text file for each image, with a box or a polygon on each row, in fractions."""

from pathlib import Path

from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.parsing import read_start
from rcnn_deploy.data.files.slow_steps import track_if_slow
from rcnn_deploy.data.formats.yolo.config import YAML_SUFFIXES, dataset_folder, find_config
from rcnn_deploy.data.formats.yolo.names import NAME_FILES, class_names, nearest_files
from rcnn_deploy.data.formats.yolo.rows import ROW, are_poses, read_rows, to_label
from rcnn_deploy.data.formats.yolo.splits import Splits
from rcnn_deploy.data.labels.entries import Entry, Reading

__all__ = ["YAML_SUFFIXES", "dataset_folder", "read"]

UNLISTED = "Images that data.yaml doesn't list were left out"
UNDECODABLE = "Photos of a kind that can't be read were left out; save them as JPEG or PNG"


def read(_: list[Path], reading: Reading) -> None:
    folder, config_file = reading.folder, reading.config_file
    files = _label_files(folder)
    if not files:
        return
    nearest = [config_file] if config_file else nearest_files(folder)
    config = find_config(nearest, None if config_file else folder.root)
    splits = Splits(config, folder, files, reading.problems)
    tracked = track_if_slow("Reading labels", files, len(files))
    rows = {path: list(read_rows(path)) for path in tracked if splits.has_labels(path)}
    every_row = [row for found in rows.values() for row in found]
    used = {row.class_id for row in every_row}
    if config_file and config and not config.names:
        nearest = nearest_files(folder)
    names = class_names(config, nearest, used, reading.problems)
    if not names and not (config and config.count):
        text = "No data.yaml or classes.txt names the classes, so their numbers are the names"
        reading.problems.add(text, folder.given)
    reading.numbered = not names
    names = names or {i: str(i) for i in (range(config.count) if config and config.count else used)}
    reading.class_names = [names[number] for number in sorted(names)]
    poses = config.poses if config else None
    if poses is None and (poses := are_poses(every_row)):
        reading.problems.add("Rows have keypoints, so only their boxes were read", folder.given)

    for path, found in rows.items():
        labels = [to_label(row, names, poses=bool(poses)) for row in found]
        image = folder.image_for(path)
        split = splits.of(image, path)
        reading.entries.append(Entry(path, path.stem, image, labels, split=split, relative=True))
    if folder.given.is_dir():
        reading.entries += _without_labels(folder, reading.entries, splits)
    for path in (path for path in files if path not in rows):
        image = folder.image_at(folder.stem_key(path))
        reading.entries.append(Entry(path, path.stem, image, left_out=UNLISTED))


def _label_files(folder: Folder) -> list[Path]:
    """Text files that look like labels, and their neighbours that must be labels too."""
    texts = [path for path in folder.given_files(".txt") if fold(path.name) not in NAME_FILES]
    sure = {path for path in texts if ROW.search(read_start(path))}
    parents = {path.parent for path in sure}

    def is_label(path: Path) -> bool:
        # A split may have nothing but background images, whose files are empty.
        is_likely = path.parent in parents or (sure and not read_start(path).strip())
        return bool(is_likely and folder.image_at(folder.stem_key(path)))

    return [path for path in texts if path in sure or is_label(path)]


def _without_labels(folder: Folder, labelled: list[Entry], splits: Splits) -> list[Entry]:
    """In this format an image with no label file is a background image."""
    used = {entry.image for entry in labelled}
    stems = {image.with_suffix("") for image in used if image}
    entries: list[Entry] = []
    for image in folder.other_images(used):
        if not splits.has_image(image):
            reason = UNLISTED
        elif image.with_suffix("") in stems:
            reason = "Images share their name with a labelled one, and were left out"
        elif not is_image_file(image):
            reason = UNDECODABLE
        else:
            entries.append(Entry(image, image.name, image, split=splits.of(image, image)))
            continue
        entries.append(Entry(image, image.name, image, left_out=reason))
    return entries
