"""Labels as a reader finds them, before they are checked against their images."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from rcnn_deploy.data.labels.geometry import Box, Shape
from rcnn_deploy.data.problems import Problems

# The class of objects in files that name none.
DEFAULT_CLASS = "object"
NO_AREA_SHAPES = "Points and lines were skipped"


@dataclass(slots=True)
class Label:
    """An object with a shape, a box, or both, in which case the shape counts.

    drawn: the box comes from a tool in which a rectangle is one of the shapes to outline with.
    """

    name: str
    box: Box | None = None
    shape: Shape | None = None
    crowd: bool = False
    drawn: bool = False


@dataclass(slots=True)
class Entry:
    """What the annotation file `source` says about the image it calls `name`.

    image: where that image is, or None if it was not found.
    size: (height, width) if the file states it.
    relative: coordinates are fractions of the image's size.
    """

    source: Path
    name: str
    image: Path | None
    labels: list[Label]
    size: tuple[int, int] | None = None
    split: str | None = None
    relative: bool = False

    @property
    def title(self) -> str:
        return f"{self.name:.400} in {self.source}"


@dataclass
class Reading:
    """Everything read in one format.

    class_names: those that the files declare, in their order.
    masks: image files that were read as labels.
    unsettled: an ambiguity to stop for, once it is known that there are images at all.
    """

    entries: list[Entry] = field(default_factory=list)
    class_names: list[str] = field(default_factory=list)
    problems: Problems = field(default_factory=Problems)
    masks: set[Path] = field(default_factory=set)
    unsettled: str | None = None


@lru_cache(maxsize=8192)
def clean_name(name: str) -> str:
    """Make spacing plain, and compose accents, which systems store differently."""
    return unicodedata.normalize("NFC", " ".join(name.split()))
