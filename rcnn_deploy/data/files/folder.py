"""The files of a dataset: which split a path belongs to, and which image a label file means."""

import os
import re
from collections.abc import Iterable, Sequence, Set
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import unquote

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import FOLDER_MARKER, find_files, own_files
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.names import fold
from rcnn_deploy.data.files.layout import (
    CELLPOSE_ENDING,
    DERIVED_FOLDER,
    IMAGE_FOLDER,
    LABEL_FOLDER,
    MASK_ENDING,
    MASK_FOLDER,
    PANOPTIC_FOLDER,
    PHOTO_ENDING,
    Key,
    is_under,
    split_named,
    without_roles,
)

# Photos that only some programs open. Those that can't be decoded are at least reported.
ORIGINAL_SUFFIX = re.compile(
    r"\.(hei[cf]|hif|jxl|dng|cr[23]|nef|arw|raf|orf|rw2|pef|srw|psd|tga|exr|hdr|dcm|j2k|jpx|pcx|svs"
    r"|ndpi|czi|nd2)",
    re.IGNORECASE,
)
LABEL_SUFFIXES = (".json", ".xml", ".txt")


def absolute(path: Path) -> Path:
    """Without `..`, but with links as they are."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def path_parts(name: str) -> list[str]:
    """Split a path written on any system."""
    return [part for part in re.split(r"[\\/]", name.strip()) if part not in ("", ".")]


def _is_original(path: Path) -> bool:
    return ORIGINAL_SUFFIX.fullmatch(path.suffix) is not None


def _has_own_photos(folder: Path) -> bool:
    """Whether a folder that is named like labels, such as `room_labels`, is a whole dataset."""
    files = find_files(folder)
    photos = [path for path in files if is_image_file(path)]
    depth = len(folder.parts)
    if any(is_under(IMAGE_FOLDER, tuple(map(fold, path.parts[depth:-1]))) for path in photos):
        return True
    labels = {path.with_suffix("") for path in files if path.suffix.lower() in LABEL_SUFFIXES}
    # PNGs could be masks, and a JPEG or two a preview.
    if 0 < 2 * len(labels) <= sum(path.suffix.lower() in (".jpg", ".jpeg") for path in photos):
        return True
    return 2 * len(labels & {path.with_suffix("") for path in photos}) >= max(len(labels), 1)


def _index(pairs: Iterable[tuple[Key, Path]]) -> dict[Key, list[Path]]:
    index: dict[Key, list[Path]] = {}
    for key, path in pairs:
        index.setdefault(key, []).append(path)
    return index


class Folder:
    """`given` is the user's file or folder. Images are looked for anywhere under `root`."""

    def __init__(self, given: Path) -> None:
        self.given = given
        self._our_files = cache(own_files)
        self.root = given if given.is_dir() else given.parent
        start = absolute(self.root)
        for levels, name in enumerate((start.name, start.parent.name), start=1):
            is_labels = LABEL_FOLDER.fullmatch(fold(name)) or MASK_FOLDER.fullmatch(fold(name))
            if is_labels and (levels == 1 or split_named((start.name,))):
                if not _has_own_photos(start):
                    self.given = start if given.is_dir() else start / given.name
                    self.root = start.parents[levels - 1]
                break

    @cached_property
    def files(self) -> list[Path]:
        return find_files(self.root)

    @cached_property
    def _given_files(self) -> list[Path]:
        if self.given == self.root:
            return self.files
        return find_files(self.given) if self.given.is_dir() else [self.given]

    def given_files(self, *suffixes: str) -> list[Path]:
        """The files with one of `suffixes`, in any case, among those the user pointed at."""
        return [path for path in self._given_files if path.name.lower().endswith(suffixes)]

    @cached_property
    def images(self) -> list[Path]:
        """The photos under the root, without masks and visualisations."""
        return [
            path
            for path in self.files
            if (is_image_file(path) or _is_original(path))
            and not self.is_mask(path)
            and not is_under(DERIVED_FOLDER, self.key(path)[:-1])
            and not (path.suffix == ".png" and self._panoptic_names.intersection(self.key(path)))
        ]

    @cached_property
    def masks(self) -> dict[Key, Path]:
        """The pictures in mask folders, by `stem_key`."""
        return {self.stem_key(f): f for f in self.files if is_image_file(f) and self.is_mask(f)}

    def is_mask(self, path: Path) -> bool:
        # A folder called "mask" that has label files in it holds photos of masks.
        return is_under(MASK_FOLDER, self.key(path)[:-1]) and path.parent not in self._label_folders

    @cached_property
    def surroundings(self) -> list[list[Path]]:
        """Where a class list may be, nearest first. A neighbouring folder has other data's.

        That is the given folder, those above it up to the root, the images' folder, and the one
        above a root that is one split.
        """
        start = self.given if self.given.is_dir() else self.given.parent
        groups = [[path for path in self.files if path.is_relative_to(start)]]
        above = [parent for parent in start.parents if parent.is_relative_to(self.root)]
        if start != self.root:
            groups += [[path for path in self.files if path.parent == parent] for parent in above]
            groups.append([f for f in self.files if is_under(IMAGE_FOLDER, self.key(f)[:1])])
        root = absolute(self.root)
        if split_named((root.name,)):
            groups.append(sorted(path for path in root.parent.glob("[!.]*.*") if path.is_file()))
        return groups

    def other_images(self, used: Set[Path | None], *, anywhere: bool = False) -> list[Path]:
        """The photos besides `used`, in the same folders or `anywhere` under the root."""
        paths = {os.path.normpath(path) for path in used if path}
        parents = {path.parent for path in used if path}
        unused = (image for image in self.images if os.path.normpath(image) not in paths)
        return [image for image in unused if anywhere or image.parent in parents]

    def image_at(self, key: Key) -> Path | None:
        """An image with exactly this `stem_key`."""
        return self._by_stem.get(key, [None])[0]

    def image_beside(self, label: Path, stem: str) -> Path | None:
        """The image called `stem`, or else the one that has a word more, as in `stem`_img.tif."""
        key = self.stem_key(label, stem)
        if image := self.image_at(key):
            return image
        found = self._by_stem_less_a_word.get(key, [])
        if len(found) > 1:
            raise InputError(
                f"{label} could label {found[0]} or {found[1]}. Merge the channels into one TIFF, "
                "or move the others out of the dataset."
            )
        return found[0] if found else None

    def key(self, path: Path) -> Key:
        """The folded parts of a path below the root."""
        return tuple(map(fold, path.parts[len(self.root.parts) :]))

    def split_of(self, path: Path, *, by_name: bool = False) -> str | None:
        """The split that the folders of `path` name, or with `by_name`, a word of its own name."""
        words = self.key(path)[:-1]
        own = split_named(tuple(re.split(r"[\W_]+", path.stem))) if by_name else None
        return split_named(words) or own

    def image_named(self, name: str, source: Path) -> Path | None:
        """The image that `source` refers to by a path, which may come from another machine."""
        parts = path_parts(name)
        if not parts:
            return None
        direct = source.parent.joinpath(*parts)
        if self._is_users_file(direct):
            return direct
        for spelling in dict.fromkeys((name, unquote(name))):
            key = tuple(fold(part) for part in path_parts(spelling))[-8:]
            if key and (found := self._ending_in(key, source)):
                return self._choose(found, source, name, by_name=True)
        return Path(name) if Path(name).is_absolute() and self._is_users_file(Path(name)) else None

    def _is_users_file(self, path: Path) -> bool:
        """Whether the path is a file, and not one of the pictures that we painted."""
        if not os.path.isfile(path):  # noqa: PTH113  (Path.is_file raises for an overlong name)
            return False
        if path in self._listed:
            return True
        marked = any(os.path.lexists(parent / FOLDER_MARKER) for parent in absolute(path).parents)
        return not marked and path.name not in self._our_files(path.parent)

    def _ending_in(self, key: Key, source: Path) -> list[Path]:
        """The images in a folder parallel to `source`, or else with the longest such ending."""
        stem = key[-1].rpartition(".")[0]
        own = self.stem_key(source)[:-1]
        parallel = (*own, *without_roles(key[:-1]), stem)
        if found := [p for p in self._by_stem.get(parallel, ()) if fold(p.name) == key[-1]]:
            return found
        for start in range(len(key)):
            if found := self._by_ending.get(key[start:], []):
                # If the folder that the label names is here, the image must be in that folder.
                named = [name for name in key[:start] if name in self._folder_names][-1:]
                named = named or (list(own) if own in self._stem_folders else [])
                return [path for path in found if set(named) <= set(self.key(path))]
        return []

    def image_for(self, source: Path, stated: str = "", stem: str | None = None) -> Path | None:
        """The image that shares its stem with `source`, beside it or in a parallel folder."""
        key = self.stem_key(source, stem)
        found = self._by_stem.get(key)
        if not found and key[:-1] not in self._stem_folders:
            found = self._by_bare_stem.get(key[-1:])
        if not found:
            return None
        wanted = fold("".join(path_parts(stated)[-1:]))
        named = [path for path in found if fold(path.name) == wanted]
        return self._choose(named or found, source, source.stem, by_name=False)

    def stem_key(self, path: Path, stem: str | None = None) -> Key:
        """Equal for train/images/a.jpg, train/labels/a.txt and labels/train/a.txt."""
        return (*without_roles(self.key(path)[:-1]), fold(stem or path.stem))

    def _choose(
        self, found: Sequence[Path], source: Path, name: str, *, by_name: bool
    ) -> Path | None:
        split = self.split_of(source, by_name=by_name)
        if split in self._splits and len(path_parts(name)) == 1:
            found = [path for path in found if self.split_of(path) in (split, None)]
        # A photo that was converted for labelling often lies beside its original.
        found = [path for path in found if not _is_original(path)] or found
        if len(found) < 2:
            return found[0] if found else None

        def nearness(path: Path) -> tuple[int, bool, bool, int]:
            shared = len(set(source.parents) & set(path.parents))
            in_name = fold(path.parent.name) in fold(source.stem)
            return shared, self.split_of(path) == split, in_name, -len(path.parts)

        best, second = sorted(found, key=nearness, reverse=True)[:2]
        if nearness(best) == nearness(second):
            raise InputError(
                f"{source} labels {name}, which could be {best} or {second}. "
                "Move one of them out of the dataset."
            )
        return best

    @cached_property
    def _listed(self) -> set[Path]:
        return set(self.files)

    @cached_property
    def _by_ending(self) -> dict[Key, list[Path]]:
        keys = ((self.key(path), path) for path in self.images)
        return _index((key[start:], path) for key, path in keys for start in range(len(key)))

    @cached_property
    def _by_stem(self) -> dict[Key, list[Path]]:
        index = _index((self.stem_key(p), p) for p in sorted(self.images, key=_is_original))
        # QuPath and Fiji take all of .ome.tif for the suffix, so a.geojson labels a.ome.tif.
        return {(*key[:-1], key[-1].removesuffix(".ome")): index[key] for key in index} | index

    @cached_property
    def _by_stem_less_a_word(self) -> dict[Key, list[Path]]:
        return _index(
            (self.stem_key(path, PHOTO_ENDING.sub("", path.stem)), path)
            for path in dict.fromkeys(paths[0] for paths in self._by_stem.values())
            if not (MASK_ENDING.search(path.stem) or CELLPOSE_ENDING.search(path.stem))
        )

    @cached_property
    def _by_bare_stem(self) -> dict[Key, list[Path]]:
        return _index((key[-1:], path) for key, paths in self._by_stem.items() for path in paths)

    @cached_property
    def _label_folders(self) -> set[Path]:
        return {f.parent for f in self.files if f.suffix.lower() in (".json", ".xml")}

    @cached_property
    def _panoptic_names(self) -> set[str]:
        """COCO keeps the masks of panoptic_val.json in a folder called panoptic_val."""
        files = (file for file in self.files if PANOPTIC_FOLDER.fullmatch(file.stem))
        return {fold(file.stem) for file in files if file.suffix == ".json"}

    @cached_property
    def _stem_folders(self) -> set[Key]:
        return {key[:-1] for key in self._by_stem}

    @cached_property
    def _folder_names(self) -> set[str]:
        return {name for folders in self._stem_folders for name in folders}

    @cached_property
    def _splits(self) -> set[str | None]:
        return set(map(self.split_of, self.images)) - {None}
