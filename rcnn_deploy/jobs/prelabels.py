"""`predict --save labelme,yolo,dataset`: folders of photos and labels for a person to correct."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.data.predictions import open_prelabels, refuse_used_folder
from rcnn_deploy.data.writing import WrittenFormat
from rcnn_deploy.inference.outputs.destination import marked_folder
from rcnn_deploy.inference.runs.inputs import Input
from rcnn_deploy.inference.runs.saving import Settings

# Each kind of `--save` is also the name of its folder.
LABEL_KINDS: dict[str, WrittenFormat] = {"labelme": "labelme", "yolo": "yolo", "dataset": "coco"}


def check_label_folders(out: Path, kinds: Collection[str]) -> None:
    for kind in kinds:
        refuse_used_folder(out / kind)


@contextmanager
def open_labels(
    out: Path, kinds: Collection[str], model: Path, inputs: Sequence[Input], settings: Settings
) -> Iterator[Callable[[Detections], None]]:
    """Yield a function that adds one picture to each of the folders `kinds` in `out`."""
    by_label = {item.label: item for item in inputs}

    def add(found: Detections) -> None:
        item = by_label[str(found.source)]
        name = item.picture_name(found.frame)
        photo = Path(str(item.source)) if found.frame is None else settings.frame_path(name)
        if settings.keep is not None:  # Or the dataset would list classes that nobody labels.
            names = tuple(found.class_names[id_] for id_ in settings.keep)
            ids = np.searchsorted(settings.keep, found.class_id).astype(np.int32)
            found = replace(found, class_id=ids, class_names=names)
        for write in writers:
            write(name, photo, found)
        if found.frame is not None:
            photo.unlink()

    with ExitStack() as stack:
        check_label_folders(out, kinds)  # Again, now that `out` is locked.
        writers = []
        for kind in kinds:
            folder = stack.enter_context(marked_folder(out / kind))
            writers.append(
                stack.enter_context(open_prelabels(folder, LABEL_KINDS[kind], model.name))
            )
        yield add
