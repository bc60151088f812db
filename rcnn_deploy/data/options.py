"""The choices that settle what annotation files leave open."""

from dataclasses import dataclass
from typing import Literal

FormatName = Literal[
    "coco",
    "via",
    "labelme",
    "yolo",
    "voc",
    "cvat",
    "label-studio",
    "supervisely",
    "run-length",
    "masks",
    "cellpose",
    "imagej",
    "map",
]
BoxRule = Literal["fill", "skip"]
# What the labels were drawn on: the photo after its EXIF rotation, before it, or at another size.
LabelFrame = Literal["upright", "stored", "resized"]


@dataclass(frozen=True)
class ReadOptions:
    """Each field is the command-line option of the same name. None means: decide or stop."""

    boxes_only: bool = False
    skip_missing: bool = False
    class_attribute: str | None = None
    data_format: FormatName | None = None
    plain_boxes: BoxRule | None = None
    label_frame: LabelFrame | None = None
