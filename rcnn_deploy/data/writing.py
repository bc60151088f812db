"""Write a dataset in another tool's format, with its photos, one sample at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import together
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.names import UniqueNames, common_depth, fold
from rcnn_deploy.data.dataset import Sample
from rcnn_deploy.data.files.folder import absolute
from rcnn_deploy.data.files.photos import copy_photo
from rcnn_deploy.data.formats import labelme
from rcnn_deploy.data.formats.coco import writer as coco_writer
from rcnn_deploy.data.formats.target import AddLabels, Target
from rcnn_deploy.data.formats.yolo import writer as yolo
from rcnn_deploy.data.formats.yolo.names import NAME_FILES
from rcnn_deploy.data.problems import Problems

WrittenFormat = Literal["coco", "yolo", "labelme"]
RENAMED = "Photos were renamed, since a name was taken or is not valid everywhere"
# Separators, what Windows forbids, bytes that aren't text, and starts that hide or get trimmed.
_UNSAFE = re.compile(r'[\\/:*?"<>|\x00-\x1f\ud800-\udfff]|^[.\s]')
_MOST_STEM_BYTES = 240


class Writer(NamedTuple):
    """photos: their subfolder. reserved: stems whose label file would pass for something else.

    modes: the only Pillow modes that the format's tool opens, if it has such a limit.
    one_file: whether the labels of all photos go in one file.
    """

    open: Callable[[Target, str], AbstractContextManager[AddLabels]]
    photos: str = ""
    reserved: Collection[str] = ()
    modes: Collection[str] = ()
    one_file: bool = False


_CLASS_LISTS = [name.removesuffix(".txt") for name in NAME_FILES if name.endswith(".txt")]
_WRITERS = {
    "coco": Writer(coco_writer.write, one_file=True),
    "yolo": Writer(yolo.write, "images", _CLASS_LISTS),
    "labelme": Writer(labelme.write, modes=labelme.IMAGE_MODES),
}


@contextmanager
def open_split(
    target: Target, to: WrittenFormat, split: str = ""
) -> Iterator[Callable[[Sample, str], None]]:
    """Yield a function that writes a sample, given the stem that its files should have."""
    writer = _WRITERS[to]
    folder = target.folder / writer.photos / split
    stems = UniqueNames(writer.reserved, _MOST_STEM_BYTES)

    def write(sample: Sample, wanted: str) -> None:
        # No two photos share a stem, since label files are named by it.
        if (stem := stems.take(_UNSAFE.sub("_", wanted))) != wanted:
            target.changes.add(RENAMED, sample.path)
        # A photo with no label file passes for background, so the two appear together. COCO's one
        # file must not list a photo before it is there.
        name = None
        try:
            with nullcontext() if writer.one_file else together():
                name = copy_photo(sample.path, folder, stem, writer.modes, target.changes)
                add_labels(sample, name)
        except InputError:
            if name:
                with suppress(OSError):
                    (folder / name).unlink()
            raise

    with writer.open(target, split) as add_labels:
        yield write


def distinct_stems(photos: Sequence[Path], changes: Problems) -> list[str]:
    """Each photo's stem. Namesakes start with the folders that tell them apart: `day1_0001`."""
    # A photo that was embedded in its label file has no suffix.
    stems = [photo.stem if is_image_file(photo) else photo.name for photo in photos]
    namesakes = defaultdict(list)
    for index, stem in enumerate(stems):
        namesakes[fold(stem)].append(index)
    for indices in (indices for indices in namesakes.values() if len(indices) > 1):
        folders = [absolute(photos[index]).parent.parts for index in indices]
        depth = common_depth(folders)
        for index, parts in zip(indices, folders, strict=True):
            if parts[depth:]:
                stems[index] = "_".join([*parts[depth:], stems[index]])
                changes.add(RENAMED, photos[index])
    return stems
