"""data.yaml: the class names, and where on this machine the paths that it states lead."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.names import fold
from rcnn_deploy.core.spec import MAX_CLASSES
from rcnn_deploy.data.files.folder import absolute, path_parts
from rcnn_deploy.data.files.layout import IMAGE_FOLDER
from rcnn_deploy.data.files.limits import MAX_YAML_BYTES
from rcnn_deploy.data.files.parsing import read_text
from rcnn_deploy.data.files.schemas import Record, check

YAML_SUFFIXES = (".yaml", ".yml")
SPLIT_KEYS = {"train": ("train",), "val": ("val", "validation", "valid"), "test": ("test",)}
# How far below a dataset's folder its splits are looked for.
MAX_DEPTH = 4


class Document(Record):
    names: dict[int, str]
    nc: Annotated[int, Field(ge=0, le=MAX_CLASSES)]
    path: str = ""
    train: list[str]
    val: list[str]
    test: list[str]
    kpt_shape: Any = None
    task: Any = None


@dataclass(frozen=True)
class Config:
    """A data.yaml.

    count: the number of classes, if it names none. poses: whether rows have keypoints, if it says.
    base: the dataset's folder. places: for each split, where each stated path is, if anywhere.
    """

    file: Path
    names: dict[int, str]
    count: int
    poses: bool | None
    base: Path
    places: dict[str, dict[str, Path | None]]

    @property
    def found(self) -> set[tuple[str, Path]]:
        splits = self.places.items()
        return {(split, place) for split, places in splits for place in places.values() if place}


def dataset_folder(config_file: Path) -> Path:
    """The folder that a data.yaml describes."""
    config = _read_config(config_file, None)
    if config is None:
        raise InputError(f"{config_file} has no `names`. Give a YOLO data.yaml, or a folder.")
    return config_file.parent if config.base == absolute(config_file.parent) else config.base


def find_config(files: Sequence[Path], root: Path | None) -> Config | None:
    """The data.yaml among `files`. With a `root`, paths that lead to another copy don't count."""
    paths = (path for path in files if path.suffix.lower() in YAML_SUFFIXES)
    configs = [config for path in paths if (config := _read_config(path, root))]

    def rank(config: Config) -> tuple[bool, bool, bool, int]:
        usual = fold(config.file.stem) == "data"
        return not config.found, not config.names, not usual, len(config.file.parts)

    if not configs:
        return None
    best, *others = sorted(configs, key=rank)
    for other in others:
        if other.names and other.names != best.names:
            differ = "name the classes differently"
        elif rank(other) == rank(best) and other.base == best.base and other.found != best.found:
            differ = "list different images"
        else:
            continue
        raise InputError(
            f"{best.file} and {other.file} {differ}. Give the one to use in place of the folder."
        )
    return best


def locate(stated: str, base: Path) -> Path | None:
    """The longest ending of a path, which may be another machine's, that exists under `base`."""
    return next((place for place in _endings(stated, base) if os.path.exists(place)), None)  # noqa: PTH110


def _endings(stated: str, base: Path) -> list[Path]:
    parts = [part for part in path_parts(stated)[-12:] if part != ".."]
    return [base.joinpath(*parts[start:]) for start in range(max(len(parts), 1))]


def _read_config(path: Path, root: Path | None) -> Config | None:
    try:
        # This loader leaves every value as text, so a class called "no" keeps its name.
        content = yaml.load(read_text(path, MAX_YAML_BYTES), yaml.BaseLoader)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply to be a data.yaml.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    # A model's YAML file has `nc` too.
    if not isinstance(content, dict) or not ("names" in content or {"nc", "train"} <= set(content)):
        return None
    names = content.get("names") or {}
    content["names"] = dict(enumerate(names)) if isinstance(names, list) else names
    content["nc"] = 0 if names else content.get("nc", 0)
    for split, keys in SPLIT_KEYS.items():
        value: Any = next(filter(None, map(content.get, keys)), [])
        values = value if isinstance(value, list) else [value]
        content[split] = [value for value in values if value not in ("", "null", "~")]
    document = check(Document, content, path)
    stated = {"train": document.train, "val": document.val, "test": document.test}
    base = _base(absolute(path.parent), document, root and absolute(root))
    places = {s: {value: locate(value, base) for value in values} for s, values in stated.items()}
    poses = True if document.kpt_shape else False if document.task == "segment" else None
    return Config(path, document.names, document.nc, poses, base, places)


def _base(home: Path, document: Document, root: Path | None) -> Path:
    """The first of the likely folders in which most of the first split's path is found.

    Roboflow writes `../train/images` for a folder beside the file, so that is tried before the
    path as written. All splits share one base, so a missing one is not taken from other data.
    """
    values = [*document.train, *document.val, *document.test]
    stated = absolute(home / document.path.replace("\\", "/"))
    bases = [stated, *_endings(document.path, home), home]
    as_written = (absolute(stated / value.replace("\\", "/")) for value in values)
    if existing := [place for place in as_written if os.path.exists(place)]:  # noqa: PTH110
        shared = Path(os.path.commonpath([place.parent for place in existing]))
        if len(existing[0].parts) - len(shared.parts) > MAX_DEPTH:
            shared = existing[0].parent
        bases.append(shared.parent if IMAGE_FOLDER.fullmatch(fold(shared.name)) else shared)
    bases = [
        base
        for base in bases
        if os.path.isdir(base)  # noqa: PTH112
        and (root is None or base.is_relative_to(root) or root.is_relative_to(base))
    ]

    def matched(base: Path) -> int:
        place = locate(values[0], base) if values else None
        return len(place.parts) - len(base.parts) if place else -1

    # The stated `path` is trusted. Any other folder counts only if the first split is in it.
    best = max(bases, key=matched, default=home)
    return best if matched(best) >= 0 or best == stated else home
