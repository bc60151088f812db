"""A model's objects as labels: to train another model on, or for a person to correct."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.locks import is_unused
from rcnn_deploy.data.dataset import Instance, Sample
from rcnn_deploy.data.formats.target import Target
from rcnn_deploy.data.labels.assemble import filled_box
from rcnn_deploy.data.labels.geometry import Runs, extent
from rcnn_deploy.data.labels.outlines import as_polygons, simplified
from rcnn_deploy.data.writing import WrittenFormat, open_split


def predicted_sample(photo: Path, found: Detections) -> Sample:
    """The objects with their exact masks, or as boxes if they have none. Empty ones are left out.

    Class ids are those of `found.class_names`. An object with a mask has its extent as its box.
    """
    instances = []
    for instance, mask in _objects(found):
        if mask is None:
            instances.append(instance)
        elif (box := mask.box())[2]:
            instances.append(replace(instance, box=box, segmentation=mask))
    return Sample(photo, *found.image_size, tuple(instances))


@contextmanager
def open_prelabels(
    folder: Path, to: WrittenFormat, model: str
) -> Iterator[Callable[[str, Path, Detections], None]]:
    """Yield `add(name, photo, found)`, which copies the photo to `folder` and writes its labels.

    `name` is a relative path with no suffix, and `model` is what the labels are credited to.
    However the block ends, the pictures so far are a whole dataset. With none, nothing is written.
    """
    if not is_unused(folder):
        raise InputError(
            f"{folder} holds files, which may be labels that a person has corrected. "
            "Choose another --out."
        )
    files, write, is_empty = ExitStack(), None, True
    model = model.encode(errors="replace").decode()  # A file's name need not be valid text.

    def add(name: str, photo: Path, found: Detections) -> None:
        nonlocal write, is_empty
        if write is None:
            has_masks = found.instance_masks is not None
            target = Target(folder, found.class_names, has_masks, model=model)
            write = files.enter_context(open_split(target, to))
        write(_editable_sample(photo, found), name)
        is_empty = False

    try:
        yield add
    finally:
        files.close()
        if is_empty:  # A list of classes alone would keep the next run out of the folder.
            for path in sorted(folder.rglob("[!.]*"), reverse=True):
                with suppress(OSError):
                    path.rmdir() if path.is_dir() else path.unlink()


def _editable_sample(photo: Path, found: Detections) -> Sample:
    """With simplified polygons. An empty mask becomes its box, so that a person sees the object."""
    instances = []
    for instance, mask in _objects(found):
        if mask is not None and mask.box()[2]:
            parts = as_polygons(simplified(mask))
            instance = replace(instance, box=extent(parts), segmentation=parts)
        elif mask is not None:
            instance = replace(instance, segmentation=filled_box(instance.box, found.image_size))
        instances.append(instance)
    return Sample(photo, *found.image_size, tuple(instances))


def _objects(found: Detections) -> Iterator[tuple[Instance, Runs | None]]:
    """Each object whose box has an area in the image, as that box, and its mask."""
    height, width = found.image_size
    for row in found.to_dict()["detections"]:
        x1, y1, x2, y2 = row["xyxy"]
        box = (max(x1, 0.0), max(y1, 0.0), min(x2, width), min(y2, height))
        if box[0] < box[2] and box[1] < box[3]:
            mask = Runs(row["rle"]["counts"], height, width) if "rle" in row else None
            yield Instance(row["class_id"], box, score=row.get("confidence")), mask
