"""What every format's writer is given."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.dataset import Sample
from rcnn_deploy.data.labels.geometry import Segmentation, extent
from rcnn_deploy.data.labels.objects import check_polygons
from rcnn_deploy.data.labels.outlines import Ring, as_polygons, has_holes, traced
from rcnn_deploy.data.problems import Problems

HOLES = "Objects have holes, which a polygon can't hold; each is reached by a cut of no width"
TRACED = "Masks became polygons along their pixels' edges"

# Writes a sample's labels, given the name of its photo's copy.
AddLabels = Callable[[Sample, str], None]


@dataclass(frozen=True)
class Target:
    """A dataset that is being written.

    splits: its parts, or one with no name. model: the file that made the labels, if a model did.
    changes: what the format could not hold as it was.
    """

    folder: Path
    class_names: tuple[str, ...]
    has_masks: bool
    splits: tuple[str, ...] = ("",)
    model: str | None = None
    changes: Problems = field(default_factory=Problems)

    @property
    def credit(self) -> str | None:
        return self.model and f"Model-labelled by {self.model}"

    def rings(self, segmentation: Segmentation, photo: Path) -> list[Ring]:
        """An object's own polygons, or those that fill to exactly its mask."""
        if not isinstance(segmentation, RleMask):
            return [np.reshape(part, (-1, 2)) for part in segmentation]
        self.changes.add(TRACED, photo)
        if has_holes(segmentation):
            self.changes.add(HOLES, photo)
        return check_readable(traced(segmentation), photo)


def check_readable(rings: list[Ring], photo: Path) -> list[Ring]:
    """Refuse to write an object that is past the readers' limits."""
    parts = as_polygons(rings)
    try:
        check_polygons(parts, extent(parts), photo)
    except InputError:
        raise InputError(
            f"{photo} has a mask too intricate for polygons: it takes {sum(map(len, rings)):,} "
            "points. Smooth it, or convert to COCO, which holds masks."
        ) from None
    return rings
