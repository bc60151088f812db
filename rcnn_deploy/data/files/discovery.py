"""Recognise the format of a file or folder, and read it."""

import os
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.files.folders import FOLDER_MARKER
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.files.parsing import read_json
from rcnn_deploy.data.formats import (
    coco,
    coco_panoptic,
    cvat,
    label_studio,
    labelme,
    masks,
    run_length,
    supervisely,
    via,
    voc,
    yolo,
)
from rcnn_deploy.data.labels.entries import Reading
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.slow_steps import track_if_slow

# COCO's files for other tasks, which lie beside its instances_*.json.
OTHER_TASKS = ("captions_", "person_keypoints_", "image_info_", "stuff_", "panoptic_")
# Smaller files are read whatever their split, which shows images that stand in two splits.
LARGE_FILE_BYTES = 16 * 1024**2
PRELABELS = (
    f"Folders that `predict` labelled were passed over; to use one, delete its {FOLDER_MARKER}"
)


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
    readings: dict[str, Reading] = defaultdict(Reading)
    unknown: list[Path] = []
    # A tool's own files often lie beside an export of them. They are read if there is none.
    native: dict[str, list[Path]] = defaultdict(list)
    json_files, complete = _json_files(folder, splits)
    if chosen in (None, "coco", "via", "labelme", "label-studio", "supervisely"):
        unknown += _read_json(json_files, folder, chosen, options, readings, native)
    if chosen in (None, "voc"):
        unknown += voc.read(folder, readings["voc"], boxes_only=options.boxes_only)
    if chosen in (None, "yolo"):
        yolo.read(folder, readings["yolo"], config)
    if chosen in (None, "cvat"):
        native["cvat"] = list(filter(cvat.recognises, folder.given_files(".xml")))
        unknown = sorted(set(unknown) - set(native["cvat"]))
    if chosen in (None, "run-length"):
        tables = folder.given_files(".csv", ".tsv")
        native["run-length"] = [file for file in tables if run_length.recognises(file, folder)]
    if not _with_labels(readings):
        for name, tool in (("label-studio", label_studio), ("supervisely", supervisely)):
            if name in native and chosen in (None, name):
                tool.read(native[name], folder, readings[name])
        for file in native["cvat"]:
            cvat.read(file, folder, readings["cvat"])
        for file in native["run-length"]:
            run_length.read(file, folder, readings["run-length"], options.label_frame)
    # Masks often lie beside the labels they were made from, which say more.
    if chosen in (None, "masks") and not _with_labels(readings):
        masks.read(folder, readings["masks"])

    # Where every image is left out, the reading goes on so that the reason is told.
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
        raise InputError(_nothing_found(path, chosen, unknown + folder.given_files(".csv")))
    (reading,) = found.values()
    for name, files in native.items():
        for file in () if chosen or name in found else files:
            reading.problems.add(f"Files were passed over; --data-format {name} reads them", file)
    for file in unknown:
        reading.problems.add("Files in no known label format were passed over", file)
    for place in prelabels:
        reading.problems.add(PRELABELS, place)
    if complete and path.is_dir():
        used = {entry.image for entry in reading.entries}
        for image in folder.other_images(used, anywhere=folder.given == folder.root):
            if image not in reading.masks:
                reading.problems.add("Images that no label file mentions were skipped", image)
    return reading


def _prelabel_folders(path: Path) -> list[Path]:
    """The datasets that `predict` wrote below `path`, which no search enters."""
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


def _read_json(
    files: list[Path],
    folder: Folder,
    chosen: str | None,
    options: ReadOptions,
    readings: dict[str, Reading],
    native: dict[str, list[Path]],
) -> list[Path]:
    """Read the formats that share .json, or list them in `native`. Return the other files."""
    unknown = []
    regions: list[via.Unnamed] = []
    for file in track_if_slow("Reading labels", files, len(files)):
        parsed = read_json(file, coco.compact)
        content = parsed if isinstance(parsed, dict) else {}
        if labelme.recognises(content):
            if chosen in (None, "labelme"):
                labelme.read(content, file, folder, readings["labelme"])
        elif coco.recognises(content):
            if chosen in (None, "coco"):
                if coco_panoptic.recognises(content):
                    content = coco_panoptic.as_instances(
                        content, file, folder, readings["coco"], boxes_only=options.boxes_only
                    )
                coco.read(content, file, folder, readings["coco"])
        elif via.recognises(content):
            if chosen in (None, "via"):
                regions += via.read(content, file, folder, readings["via"])
        elif label_studio.recognises(parsed):
            native["label-studio"].append(file)
        elif supervisely.recognises(content):
            native["supervisely"].append(file)
        elif fold(file.name) != "notes.json":
            unknown.append(file)
    if "supervisely" in native:
        unknown = [file for file in unknown if not supervisely.is_companion(file)]
    if chosen in (None, "via"):
        for file in filter(via.recognises_csv, folder.given_files(".csv")):
            regions += via.read(via.parse_csv(file), file, folder, readings["via"])
        via.name_classes(regions, options.class_attribute, readings["via"])
    return unknown


def _nothing_found(path: Path, chosen: str | None, unknown: list[Path]) -> str:
    seen = f" Not in a known format: {listing(unknown, 3)}." if unknown else ""
    if path.suffix.lower() in (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"):
        return f"{path} is an archive. Unpack it, and give the folder."
    return (
        f"Found no {chosen + ' ' if chosen else ''}labelled images in {path}.{seen} Give a folder "
        "that holds both the images and their labels, as COCO, VIA, LabelMe, YOLO, Pascal VOC, "
        "CVAT, Label Studio or Supervisely files, as a CSV with rows under the headings ImageId "
        "and EncodedPixels, or as PNGs in a masks folder."
    )
