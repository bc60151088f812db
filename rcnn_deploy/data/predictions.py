"""A model's objects as labels: to train another model on, or for a person to correct."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rcnn_deploy.core.boxes import box_area
from rcnn_deploy.core.detections import Detections, decimals
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.locks import is_unused
from rcnn_deploy.core.files.outputs import check_folder
from rcnn_deploy.core.masks import PolygonMask
from rcnn_deploy.data.dataset import Sample
from rcnn_deploy.data.formats.target import Target
from rcnn_deploy.data.labels.assemble import filled_box
from rcnn_deploy.data.labels.geometry import extent
from rcnn_deploy.data.labels.outlines import as_polygons, simplified
from rcnn_deploy.data.writing import WrittenFormat, open_split


def predicted_sample(photo: Path, found: Detections) -> Sample:
    """The objects with their exact masks, or as boxes if they have none. Empty ones are left out.

    Class ids are those of `found.class_names`. An object with a mask has its extent as its box.
    """
    objects = _clipped(found)
    if masks := [mask.encoded() for mask in objects.instance_masks or ()]:
        boxes = np.array([mask.box() for mask in masks])
        objects = replace(objects, xyxy=boxes, instance_masks=tuple(masks))[boxes[:, 2] > 0]
    return Sample(photo, objects)


def refuse_used_folder(folder: Path) -> None:
    """Labels are corrected in place, so no run may replace, join or move them."""
    check_folder(folder)
    if not is_unused(folder):
        raise InputError(
            f"{folder} holds files, which may be labels that a person has corrected. "
            "Choose another --out, or move it away."
        )


@contextmanager
def open_prelabels(
    folder: Path, to: WrittenFormat, model: str
) -> Iterator[Callable[[str, Path, Detections], None]]:
    """Yield `add(name, photo, found)`, which copies the photo to `folder` and writes its labels.

    `name` is a relative path with no suffix, and `model` is what the labels are credited to.
    However the block ends, the pictures so far are a whole dataset. With none, nothing is written.
    """
    refuse_used_folder(folder)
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
    objects, size, masks = _clipped(found), found.image_size, []
    for box, mask in zip(objects.xyxy, objects.instance_masks or (), strict=False):
        if (runs := mask.encoded()).box()[2]:
            parts = as_polygons(simplified(runs))
            box[:] = extent(parts)
        else:
            parts = filled_box(tuple(box.tolist()), size)
        masks.append(PolygonMask(parts, size))
    return Sample(photo, replace(objects, instance_masks=tuple(masks) or None))


def _clipped(found: Detections) -> Detections:
    """The objects whose box has an area in the image, cut to that."""
    boxes = np.reshape(decimals(found.xyxy), (-1, 4)).clip(0, found.image_size[::-1] * 2)
    return replace(found, xyxy=boxes)[box_area(boxes) > 0]
