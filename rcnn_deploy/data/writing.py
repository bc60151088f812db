"""Write a dataset in another tool's format, with its photos, one sample at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Literal

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import together
from rcnn_deploy.core.images import is_image_file
from rcnn_deploy.core.names import common_depth, fold
from rcnn_deploy.data.dataset import Sample
from rcnn_deploy.data.files.folder import absolute
from rcnn_deploy.data.files.photos import RENAMED, Photos
from rcnn_deploy.data.formats import coco_writer, labelme
from rcnn_deploy.data.formats.target import Target
from rcnn_deploy.data.formats.yolo import writer as yolo
from rcnn_deploy.data.formats.yolo.names import NAME_FILES
from rcnn_deploy.data.problems import Problems

WrittenFormat = Literal["coco", "yolo", "labelme"]
_WRITERS = {"coco": coco_writer.write, "yolo": yolo.write, "labelme": labelme.write}


@contextmanager
def open_split(
    target: Target, to: WrittenFormat, split: str = ""
) -> Iterator[Callable[[Sample, str], None]]:
    """Yield a function that writes a sample, given the stem that its files should have."""
    folder = target.folder / ("images" if to == "yolo" else "") / split
    class_lists = [name.removesuffix(".txt") for name in NAME_FILES if name.endswith(".txt")]
    modes = labelme.IMAGE_MODES if to == "labelme" else ()
    photos = Photos(folder, target.changes, class_lists if to == "yolo" else (), modes)

    def write(sample: Sample, stem: str) -> None:
        # A photo with no label file passes for background, so the two appear together. COCO's one
        # file must not list a photo before it is there.
        name = None
        try:
            with nullcontext() if to == "coco" else together():
                name = photos.add(sample.path, stem)
                add_labels(sample, name)
        except InputError:
            if name:
                with suppress(OSError):
                    (folder / name).unlink()
            raise

    with _WRITERS[to](target, split) as add_labels:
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
