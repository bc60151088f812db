"""YOLO: a text file for each image, with a box or a polygon on each row, in fractions."""

from __future__ import annotations

import math
import os
import re
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.data.folder import Folder, fold, path_parts
from rcnn_deploy.data.labels import Entry, Label, Reading
from rcnn_deploy.data.limits import MAX_YAML_BYTES
from rcnn_deploy.data.parsing import Record, check, read_json, read_lines, read_start, read_text

ROW = re.compile(r"^\s*\d+(\.0*)?([ \t,;]+[-+.\deE]+){4}", re.MULTILINE)
NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
YAML_SUFFIXES = (".yaml", ".yml")
# A fraction this far outside 0 to 1 is a pixel count.
MAX_FRACTION = 2


class Config(Record):
    names: dict[int, str]
    path: str = ""
    train: list[str]
    val: list[str]
    test: list[str]
    kpt_shape: Any = None


class Category(Record):
    id: int
    name: str


class Notes(Record):
    categories: list[Category]


def dataset_folder(config_file: Path) -> Path:
    """The folder that a data.yaml describes: its `path` if that exists here, else its own."""
    config = _read_config(config_file)
    if config is None:
        raise InputError(f"{config_file} has no `names`. Give a YOLO data.yaml, or a folder.")
    stated = config_file.parent / config.path.replace("\\", "/")
    return stated if os.path.isdir(stated) else config_file.parent  # noqa: PTH112


def read(folder: Folder, reading: Reading, config_file: Path | None) -> None:
    files = _label_files(folder)
    if not files:
        return
    config_file, config = _find_config(folder, config_file)
    names = config.names if config else _listed_names(folder)
    if names is None:
        text = "No data.yaml or classes.txt names the classes, so their numbers are the names"
        reading.problems.add(text, folder.given)
    for path in files:
        labels = list(_read_rows(path, names, poses=bool(config and config.kpt_shape)))
        image = folder.image_for(path)
        split = folder.split_of(path)
        reading.entries.append(Entry(path, path.stem, image, labels, split=split, relative=True))
    used = {label.name for entry in reading.entries for label in entry.labels}
    reading.class_names = [names[i] for i in sorted(names)] if names else sorted(used, key=int)

    # In this format an image with no label file is a background image.
    if folder.given.is_dir():
        for image in folder.other_images({entry.image for entry in reading.entries}):
            reading.entries.append(
                Entry(image, image.name, image, [], split=folder.split_of(image))
            )
    if config_file and config:
        _apply_splits(config, config_file, reading)


def _label_files(folder: Folder) -> list[Path]:
    """Text files that look like labels, and their neighbours that must be labels too."""
    texts = [path for path in folder.given_files(".txt") if fold(path.name) not in NAME_FILES]
    sure = {path for path in texts if ROW.search(read_start(path))}
    parents = {path.parent for path in sure}
    return [
        path
        for path in texts
        if path in sure or (path.parent in parents and folder.image_at(folder.stem_key(path)))
    ]


def _read_rows(path: Path, names: dict[int, str] | None, *, poses: bool) -> Iterator[Label]:
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if not (words := line.split()):
            continue
        place = f"{path}, line {number}"
        try:
            class_id, *values = map(float, words)
        except ValueError as error:
            raise InputError(
                f"{place}: {error!s:.80}. A row is numbers with decimal points, between spaces."
            ) from None
        if poses:
            del values[4:]
        if len(values) < 4 or len(values) % 2:
            raise InputError(
                f"{place} has {len(words)} numbers. A row is a class and either x y width height "
                "or a polygon's x y pairs; remove any confidence column."
            )
        if math.isnan(sum(values)) or max(map(abs, values)) > MAX_FRACTION:
            raise InputError(
                f"{place} has coordinates far outside 0 to 1. Divide pixels by the image's size."
            )
        if not class_id.is_integer() or class_id < 0 or (names and int(class_id) not in names):
            raise InputError(
                f"{place} has the unknown class {words[0]:.20}. Classes count from 0; add it to "
                "the names in data.yaml or classes.txt."
            )
        name = names[int(class_id)] if names else str(int(class_id))
        if len(values) == 4:
            x, y, width, height = values
            yield Label(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
        else:
            yield Label(name, shape=(array("d", values),))


def _read_config(path: Path) -> Config | None:
    try:
        # This loader leaves every value as text, so a class called "no" keeps its name.
        content = yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a data.yaml.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict) or "names" not in content:
        return None
    if isinstance(content["names"], list):
        content["names"] = dict(enumerate(content["names"]))
    for split in ("train", "val", "test"):
        value = content.get(split, "")
        content[split] = value if isinstance(value, list) else [value]
    return check(Config, content, path)


def _find_config(folder: Folder, given: Path | None) -> tuple[Path | None, Config | None]:
    paths = [given] if given else [f for f in folder.nearby if f.suffix.lower() in YAML_SUFFIXES]
    configs = [(path, config) for path in paths if (config := _read_config(path))]
    for path, config in configs[1:]:
        if config.names != configs[0][1].names:
            raise InputError(
                f"{configs[0][0]} and {path} name the classes differently. Give the one to use "
                "in place of the folder."
            )
    return configs[0] if configs else (None, None)


def _listed_names(folder: Folder) -> dict[int, str] | None:
    for wanted in NAME_FILES:
        lists = {path: read_lines(path) for path in folder.nearby if fold(path.name) == wanted}
        if len({tuple(names) for names in lists.values()}) > 1:
            raise InputError(
                f"The {wanted} files in {folder.root} differ, so a class number has no one "
                "meaning. Give one of their folders, or number the labels alike."
            )
        for names in lists.values():
            return dict(enumerate(names)) or None
    for path in folder.nearby:
        if fold(path.name) == "notes.json":  # Label Studio's
            return {c.id: c.name for c in check(Notes, read_json(path), path).categories} or None
    return None


def _apply_splits(config: Config, config_file: Path, reading: Reading) -> None:
    """Follow `train`, `val` and `test`, which name folders or lists of images."""
    base = dataset_folder(config_file)
    places: dict[str, set[Path]] = {}
    for split, values in (("train", config.train), ("val", config.val), ("test", config.test)):
        places[split] = set()
        for value in filter(None, values):
            place = _locate(value, base)
            if place is None:
                reading.problems.add(f"The {split} images that data.yaml names are absent", value)
            elif place.suffix.lower() == ".txt" and place.is_file():
                listed = (_locate(line, place.parent) for line in read_lines(place))
                places[split].update(image for image in listed if image)
            else:
                places[split].add(place)
    if places["train"] == places["val"]:
        return
    for entry in reading.entries:
        if entry.image:
            image = Path(os.path.abspath(entry.image))  # noqa: PTH100
            for place in (image, *image.parents):
                if splits := [
                    split for split in ("val", "train", "test") if place in places[split]
                ]:
                    entry.split = splits[0]
                    break


def _locate(stated: str, base: Path) -> Path | None:
    """The longest ending of a path, which may be another machine's, that exists under `base`."""
    parts = path_parts(stated)[-12:]
    for start in range(max(len(parts), 1)):
        ending = [part for part in parts[start:] if part != ".."]
        if os.path.exists(place := base.joinpath(*ending)):  # noqa: PTH110
            return Path(os.path.abspath(place))  # noqa: PTH100
    return None
