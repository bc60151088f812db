"""Labels as a reader finds them, before they are checked against their images."""

from __future__ import annotations

import math
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PureWindowsPath

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import image_size
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.pictures.limits import MAX_LABELLED_PIXELS
from rcnn_deploy.core.pictures.picture import Georeference
from rcnn_deploy.data.files import embedded
from rcnn_deploy.data.files.folder import Folder
from rcnn_deploy.data.labels.geometry import Box, Segmentation, extent
from rcnn_deploy.data.labels.origins import Origin
from rcnn_deploy.data.options import ReadOptions
from rcnn_deploy.data.problems import Problems

# The class of objects in files that name none.
DEFAULT_CLASS = "object"
NO_AREA_SHAPES = "Points and lines were skipped"


@dataclass(slots=True)
class Label:
    """An object with a segmentation, a box, or both, in which case the segmentation counts.

    fillable: it is a rectangle from a tool that outlines with them, so among masks it is one.
    """

    name: str
    segmentation: Segmentation | None = None
    box: Box | None = None
    crowd: bool = False
    fillable: bool = False
    origin: Origin | None = field(default=None, compare=False)

    @property
    def extent(self) -> Box:
        box = extent(self.segmentation) if self.segmentation else self.box
        assert box is not None
        return box


@dataclass(slots=True)
class Entry:
    """What the annotation file `source` says about the image it calls `name`.

    image: where that image is, or None if it was not found.
    size: (height, width) if the file states it. Tools write 0 for a side they don't know.
    relative: coordinates are fractions of the image's size.
    stretched: Label Studio's COCO export states a turned photo's stored size, and stretches
        polygons, but not boxes, to it.
    left_out: why the image is no part of the dataset, unless another entry labels it.
    place: the image's georeference, if the labels were taken from the map.
    """

    source: Path
    name: str
    image: Path | None
    labels: list[Label] = field(default_factory=list)
    size: tuple[int, int] | None = None
    split: str | None = None
    relative: bool = False
    stretched: bool = False
    left_out: str | None = None
    place: Georeference | None = None

    def __post_init__(self) -> None:
        self.size = self.size if self.size and all(self.size) else None

    @property
    def title(self) -> str:
        return f"{self.name:.400} in {self.source}"

    @property
    def has_runs(self) -> bool:
        return any(isinstance(label.segmentation, RleMask) for label in self.labels)

    @property
    def label_file(self) -> Path | None:
        """The one file that holds the image's labels, if there is such a file."""
        files = {self.source, *(label.origin.file for label in self.labels if label.origin)}
        return self.source if len(files) == 1 and self.source != self.image else None

    @property
    def embedded_as(self) -> Path | None:
        """What to call an image that exists only inside `source`: `labels.json (photo.jpg)`."""
        if not (self.image and embedded.is_copy(self.image)):
            return None
        return Path(f"{self.source} ({PureWindowsPath(self.name).name:.400})")

    def measure(self) -> tuple[int, int] | None:
        """The image's own size. A missing or unreadable one is reported later, so it has none."""
        with suppress(InputError):
            return image_size(self.image) if self.image else None
        return None

    def mask_size(self) -> tuple[int, int]:
        if self.size is None:
            raise InputError(f"{self.title} has a mask, but not the image's size. Export it again.")
        if math.prod(self.size) > MAX_LABELLED_PIXELS:
            raise InputError(
                f"{self.title} is {self.size[1]}×{self.size[0]}; the limit for labels is "
                f"{MAX_LABELLED_PIXELS:,} pixels. Cut it into several files."
            )
        return self.size


@dataclass
class Reading:
    """Everything read from `folder` in one format.

    config_file: the data.yaml that the user gave in place of the folder.
    class_names: those that the files declare, in their order.
    numbered: nothing names the classes, so their numbers stand in.
    masks: image files that were read as labels.
    ambiguity: an error's message, to be raised once it is known that there are images at all.
    """

    folder: Folder
    options: ReadOptions
    config_file: Path | None
    entries: list[Entry] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    numbered: bool = False
    problems: Problems = field(default_factory=Problems)
    masks: set[Path] = field(default_factory=set)
    ambiguity: str | None = None


@lru_cache(maxsize=8192)
def clean_name(name: str) -> str:
    """Make spacing plain, and compose accents, which systems store differently."""
    return unicodedata.normalize("NFC", " ".join(name.split()))
