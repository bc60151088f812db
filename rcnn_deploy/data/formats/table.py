"""The label formats that can be read, one to a row."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rcnn_deploy.data.files.parsing import LabelFile
from rcnn_deploy.data.formats import (
    coco,
    cvat,
    label_studio,
    labelme,
    maps,
    masks,
    run_length,
    supervisely,
    via,
    voc,
    yolo,
)
from rcnn_deploy.data.formats.lab import cellpose, imagej
from rcnn_deploy.data.labels.entries import Reading

# A tool's own files often lie beside an export of them, and masks beside the labels that they were
# made from, which say more. So each rank is read only if those before it have no labels. Outlines
# come last: Cellpose makes its ROI sets from its masks, and a map may show other things.
EXPORT, TOOLS_OWN, MASKS, CELLPOSE, OUTLINES = RANKS = range(5)


class Format(NamedTuple):
    """suffixes: of the files that it `recognises`. With none, `finish` looks for its own files.

    read: adds one file to the reading, while that file alone is in memory.
    finish: runs after the last file, with what `read` returned for each.
    """

    rank: int
    suffixes: tuple[str, ...] = ()
    recognises: Callable[[LabelFile], bool] = lambda file: False
    read: Callable[[LabelFile, Reading], Any] = lambda file, reading: file.path
    finish: Callable[[list[Any], Reading], None] = lambda results, reading: None


# By the name that `--data-format` takes. A file belongs to the first row that recognises it.
FORMATS = {
    "labelme": Format(EXPORT, (".json",), labelme.recognises, labelme.read),
    "coco": Format(EXPORT, (".json",), coco.recognises, coco.read),
    "via": Format(EXPORT, (".json", ".csv"), via.recognises, via.read, via.name_classes),
    "label-studio": Format(
        TOOLS_OWN, (".json",), label_studio.recognises, finish=label_studio.read
    ),
    "supervisely": Format(TOOLS_OWN, (".json",), supervisely.recognises, finish=supervisely.read),
    "cvat": Format(TOOLS_OWN, (".xml",), cvat.recognises, cvat.read),
    "voc": Format(EXPORT, (".xml",), voc.recognises, voc.read, voc.finish),
    "run-length": Format(TOOLS_OWN, (".csv", ".tsv"), run_length.recognises, run_length.read),
    "yolo": Format(EXPORT, finish=yolo.read),
    "masks": Format(MASKS, finish=masks.read),
    "cellpose": Format(CELLPOSE, (".npy",), cellpose.recognises, finish=cellpose.read),
    "imagej": Format(OUTLINES, (".zip", ".roi"), imagej.recognises, finish=imagej.read),
    "map": Format(OUTLINES, (".json", *maps.SUFFIXES), maps.recognises, finish=maps.read),
}
