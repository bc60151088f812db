"""Which images data.yaml puts in each split, and which it leaves out."""

from collections.abc import Sequence
from pathlib import Path

from rcnn_deploy.data.files.folder import Folder, absolute
from rcnn_deploy.data.files.parsing import read_lines
from rcnn_deploy.data.formats.yolo.config import Config, locate
from rcnn_deploy.data.problems import Problems


class Splits:
    """Without a data.yaml that lists some of `label_files`, folders' names give the splits."""

    def __init__(
        self, config: Config | None, folder: Folder, label_files: Sequence[Path], problems: Problems
    ) -> None:
        self._folder = folder
        self._base = config.base if config else absolute(folder.root)
        places = _places(config, folder, problems) if config else {}
        # `val` is required, so people with no split repeat `train` there.
        self._undivided = places.get("train") == places.get("val")
        order = ("test", "train") if self._undivided else ("test", "train", "val")
        self._places = {place: split for split in order for place in places.get(split, ())}
        self._absent = {split for split in places if not places[split]}
        if config and not config.places["test"]:
            self._absent.discard("test")
        self._listed = self._listed_labels(label_files) if places.get("train") else set()

    def of(self, image: Path | None, label_file: Path) -> str | None:
        stated = self._stated(image or label_file) or self._stated(label_file)
        if stated is None or (stated == "train" and self._undivided):
            return self._folder.split_of(label_file)
        return stated

    def has_labels(self, path: Path) -> bool:
        return path in self._listed or self._is_undescribed(path)

    def has_image(self, path: Path) -> bool:
        return self._stated(path) is not None or self._is_undescribed(path)

    def _is_undescribed(self, path: Path) -> bool:
        """Whether data.yaml says nothing that can be followed about this part of the folder."""
        return (
            not self._listed
            or self._folder.split_of(path) in self._absent
            or not absolute(path).is_relative_to(self._base)
        )

    def _stated(self, path: Path) -> str | None:
        if not self._places:
            return None
        path = absolute(path)
        return next(filter(None, map(self._places.get, (path, *path.parents))), None)

    def _listed_labels(self, files: Sequence[Path]) -> set[Path]:
        folder = self._folder
        keys = {folder.stem_key(image) for image in folder.images if self._stated(image)}
        parents = {key[:-1] for key in keys}
        listed = set()
        for path in files:
            key = folder.stem_key(path)
            # Labels that have lost their image stay, to be reported.
            if key in keys or (key[:-1] in parents and not folder.image_at(key)):
                listed.add(path)
        # The labels may be in a folder that is not parallel to their images'.
        return listed or {path for path in files if self._stated(folder.image_for(path) or path)}


def _places(config: Config, folder: Folder, problems: Problems) -> dict[str, set[Path]]:
    """The folders and images of each split. A stated text file lists images."""
    places: dict[str, set[Path]] = {}
    for split, stated in config.places.items():
        found = {}
        for value, place in stated.items():
            if place and place.suffix.lower() == ".txt" and place.is_file():
                for line in read_lines(place):
                    image = locate(line, place.parent) or locate(line, config.base)
                    found[line] = image or folder.image_named(line, place)
            else:
                found[value] = place
        for value in (value for value, place in found.items() if place is None):
            problems.add(f"The {split} images that data.yaml names are absent", value)
        places[split] = {absolute(place) for place in found.values() if place}
    return places
