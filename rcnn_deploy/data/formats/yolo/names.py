"""Which file names the classes: data.yaml, a list such as classes.txt, or notes.json."""

from collections.abc import Sequence, Set
from contextlib import suppress
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.folder import Folder, absolute
from rcnn_deploy.data.files.parsing import read_json, read_lines
from rcnn_deploy.data.files.schemas import Category, check
from rcnn_deploy.data.formats.class_lists import read_class_list
from rcnn_deploy.data.formats.yolo.config import Config, find_config
from rcnn_deploy.data.problems import Problems

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
NOTES = "notes.json"

Names = dict[int, str]


def nearest_files(folder: Folder) -> list[Path]:
    """The files that are as near to the labels as the nearest one that names classes."""
    for files in folder.surroundings:
        if _lists(files) or find_config(files, folder.root):
            return files
    return []


def class_names(
    config: Config | None, files: Sequence[Path], used: Set[int], problems: Problems
) -> Names:
    """The name of each class number, or nothing if no file gives names."""
    paths = _lists(files)
    if config and config.names:
        for path in paths:
            _check_against(config, path, used)
        return config.names
    lists = [_read_list(path, files, used, problems) for path in paths]
    for path, names in zip(paths, lists, strict=True):
        if names != lists[0]:
            raise InputError(
                f"{paths[0]} and {path} differ, so a class number has no one meaning. Give one of "
                "their folders, or number the labels alike."
            )
    return lists[0] if lists else {}


def _lists(files: Sequence[Path]) -> list[Path]:
    """The class lists of the most telling kind."""
    for wanted in (*NAME_FILES, NOTES):
        if paths := [path for path in files if fold(path.name) == wanted]:
            return paths
    return []


def _check_against(config: Config, path: Path, used: Set[int]) -> None:
    """A dataset's own data.yaml may rename its classes, but two orders can't both be right."""
    names: Names = {}
    with suppress(InputError):  # Labelling tools leave such lists behind, in any state.
        names = _read_list(path, [path.with_name(NOTES)], used, Problems())
    reordered = sorted(names.values()) == sorted(config.names.values())
    foreign = not absolute(path).is_relative_to(config.base)
    if names and names != config.names and (reordered or foreign):
        raise InputError(
            f"{config.file} and {path} number the classes differently. Give {config.file.name} in "
            "place of the folder if it is right, or else move it away."
        )


def _read_list(path: Path, files: Sequence[Path], used: Set[int], problems: Problems) -> Names:
    """Label Studio's classes.txt has the names alone; their numbers are in its notes.json."""
    if fold(path.name) == NOTES:
        return _read_notes(path)
    beside = (file for file in files if fold(file.name) == NOTES and file.parent == path.parent)
    notes = next(filter(Path.is_file, beside), None)
    numbered = _read_notes(notes) if notes else {}
    if not numbered:
        return read_class_list(path, used)
    lines = read_lines(path)
    if set(numbered.values()) == {n for n in lines if n[0] != "#" or n in numbered.values()}:
        if numbered != dict(enumerate(lines)):
            problems.add(f"Classes were numbered as in {NOTES}, not by line", path)
        return numbered
    listed = read_class_list(path, used)
    numbers = {name: number for number, name in numbered.items()}
    moved = any(numbers.get(name, number) != number for number, name in listed.items())
    if moved or list(numbered) != list(range(len(numbered))):
        raise InputError(
            f"{path} and {notes} name and number the classes differently. Remove the one that "
            "is out of date."
        )
    return listed


def _read_notes(path: Path) -> Names:
    content = read_json(path)
    if not isinstance(content, dict) or "categories" not in content:
        return {}
    categories = check(list[Category], content["categories"], path, "categories")
    return {category.id: category.name.strip() for category in categories}
