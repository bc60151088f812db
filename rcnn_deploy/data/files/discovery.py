"""Recognise the format of a file or folder, and read it."""

import os
from collections import defaultdict
from collections.abc import Collection
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.files.folders import FOLDER_MARKER
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.layout import CELLPOSE_ENDING, has_cellposes_masks
from rcnn_deploy.data.files.parsing import LabelFile
from rcnn_deploy.data.files.slow_steps import track_if_slow
from rcnn_deploy.data.formats import labelme, maps, supervisely, yolo
from rcnn_deploy.data.formats.table import EXPORT, FORMATS, RANKS
from rcnn_deploy.data.labels.entries import Reading
from rcnn_deploy.data.options import ReadOptions

# COCO's files for other tasks, which lie beside its instances_*.json.
OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
# Smaller files are read whatever their split, which shows images that stand in two splits.
LARGE_FILE_BYTES = 16 * 1024**2
PRELABELS = (
    f"Folders that `predict` labelled were passed over; to use one, delete its {FOLDER_MARKER}"
)
# A GIS leaves these beside any picture or shapefile that it opens.
GIS_NOTES = (".aux.xml", ".shp.xml", ".tif.xml")


class NoLabelsError(InputError):
    """There are no labels at all, as opposed to faulty ones."""


def find_folder(path: Path) -> Folder:
    """The files of the dataset that `path` is, or describes."""
    if not os.path.isdir(path) and not os.path.isfile(path):  # noqa: PTH112, PTH113
        raise InputError(f"{path} does not exist. Give a dataset's folder or annotation file.")
    return Folder(yolo.dataset_folder(path) if _is_config(path) else path)


def _is_config(path: Path) -> bool:
    return path.suffix.lower() in yolo.YAML_SUFFIXES and path.is_file()


def read_labels(path: Path, options: ReadOptions, splits: Collection[str] = ()) -> Reading:
    """Read the labels at `path`. If only some `splits` are needed, others may be left out."""
    folder = find_folder(path)
    config = path if _is_config(path) else None
    chosen = "yolo" if config else options.data_format
    readings = {
        name: Reading(folder, options, config) for name in FORMATS if chosen in (None, name)
    }
    suffixes = {suffix for name in readings for suffix in FORMATS[name].suffixes}
    json_files, complete = _json_files(folder, splits)
    files = [*json_files, *folder.given_files(".xml"), *folder.given_files(".csv", ".tsv")]
    files += folder.given_files(".npy", ".zip", ".roi", *maps.SUFFIXES)
    files = [file for file in files if file.suffix.lower() in suffixes]
    by_format = _read_files(files, readings, was_given=not path.is_dir())
    unknown = [file for file in by_format.pop(None, ()) if _is_unexpected(file, by_format)]

    # A format whose images are all left out still counts, so that the user learns why they were.
    found = _with_labels(readings) or {name: r for name, r in readings.items() if r.entries}
    if len(found) > 1:
        kinds = " and ".join(f"{name} ({r.entries[0].source})" for name, r in found.items())
        raise InputError(
            f"{path} holds labels in several formats: {kinds}. "
            f"Give the one file or folder to use, or pass --data-format {'|'.join(found)}."
        )
    prelabels = _prelabel_folders(path)
    if not found and prelabels:
        raise InputError(
            f"{path} holds only labels that `predict` wrote, and those are read when you give "
            f"their own folder: {listing(prelabels, 3)}."
        )
    if not found:
        raise NoLabelsError(_nothing_found(path, chosen, unknown + folder.given_files(".csv")))
    (reading,) = found.values()
    outranked = (name for name in readings if name not in found and FORMATS[name].rank != EXPORT)
    for name in outranked:
        for file in by_format[name]:
            reading.problems.add(f"Files were passed over; --data-format {name} reads them", file)
    for file in unknown:
        reading.problems.add("Files in no known label format were passed over", file)
    for place in prelabels:
        reading.problems.add(PRELABELS, place)
    if complete and path.is_dir():
        used = {entry.image for entry in reading.entries}
        is_cellposes = has_cellposes_masks(folder.files)
        for image in folder.other_images(used, anywhere=folder.given == folder.root):
            if image not in reading.masks and not (
                is_cellposes and CELLPOSE_ENDING.search(image.stem)
            ):
                reading.problems.add("Images that no label file mentions were skipped", image)
    return reading


def _prelabel_folders(path: Path) -> list[Path]:
    """The datasets that `predict` wrote below `path`. Searches for files skip those folders."""
    marked = sorted(marker.parent for marker in path.glob(f"*/**/{FOLDER_MARKER}"))
    signs = ("annotations.json", "data.yaml", labelme.CLASS_LIST)
    return [place for place in marked if any((place / name).exists() for name in signs)]


def _with_labels(readings: dict[str, Reading]) -> dict[str, Reading]:
    return {name: r for name, r in readings.items() if any(not e.left_out for e in r.entries)}


def _json_files(folder: Folder, splits: Collection[str]) -> tuple[list[Path], bool]:
    """The JSON files worth parsing, and whether they cover every split."""
    files = folder.given_files(".json")
    with_instances = {file.parent for file in files if file.name.startswith("instances_")}
    files = [
        f for f in files if not (f.parent in with_instances and f.name.startswith(OTHER_TASKS))
    ]
    named = {file: folder.split_of(file, by_name=True) for file in files}
    if not splits or not set(splits) <= set(named.values()):
        return files, True
    needed = [
        file
        for file in files
        if named[file] in (None, *splits)
        or not file.is_file()
        or file.stat().st_size < LARGE_FILE_BYTES
    ]
    return needed, len(needed) == len(files)


def _read_files(
    files: list[Path], readings: dict[str, Reading], was_given: bool
) -> dict[str | None, list[Path]]:
    """Fill the readings of the best rank that has labels. Return the files of each format."""
    by_format: dict[str | None, list[Path]] = defaultdict(list)
    results: dict[str, list[Any]] = defaultdict(list)
    # An export is read at once, since parsing is most of the work. Other ranks may not be needed.
    for path in track_if_slow("Reading labels", files, len(files)):
        file = LabelFile(path, was_given)
        by_format[name := _format_of(file, readings)].append(path)
        if name in readings and FORMATS[name].rank == EXPORT:
            results[name].append(FORMATS[name].read(file, readings[name]))
    for rank in RANKS:
        for name in (name for name in readings if FORMATS[name].rank == rank):
            row = FORMATS[name]
            for path in by_format.get(name, ()) if rank != EXPORT else ():
                results[name].append(row.read(LabelFile(path, was_given), readings[name]))
            if results[name] or not row.suffixes:
                row.finish(results[name], readings[name])
        if _with_labels(readings):
            break
    return by_format


def _format_of(file: LabelFile, wanted: Collection[str]) -> str | None:
    for name, row in FORMATS.items():
        # A file that can't be parsed is a fault only where its format is wanted.
        with nullcontext() if name in wanted else suppress(InputError):
            if file.path.suffix.lower() in row.suffixes and row.recognises(file):
                return name
    return None


def _is_unexpected(file: Path, formats: Collection[str | None]) -> bool:
    """Tables and archives are common beside labels, as are YOLO's and Supervisely's other JSON."""
    if file.suffix.lower() not in (".json", ".xml") or fold(file.name) == "notes.json":
        return False
    if file.name.lower().endswith(GIS_NOTES):
        return False
    return not ("supervisely" in formats and supervisely.is_companion(file))


def _nothing_found(path: Path, chosen: str | None, unknown: list[Path]) -> str:
    seen = f" Not in a known format: {listing(unknown, 3)}." if unknown else ""
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        return f"{path} is an archive. Unpack it, and give the folder."
    return (
        f"Found no {chosen + ' ' if chosen else ''}labelled images in {path}.{seen} Give a folder "
        "that holds both the images and their labels, as COCO, VIA, LabelMe, YOLO, Pascal VOC, "
        "CVAT, Label Studio or Supervisely files, as a CSV with rows under the headings ImageId "
        "and EncodedPixels, as label images in a masks folder, as Cellpose's files or ImageJ's "
        "ROIs, or as polygons in GeoJSON, a GeoPackage or a shapefile."
    )
