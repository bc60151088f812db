"""What a plan will not achieve, said before any time is spent on it."""

import math
from collections.abc import Iterator

import numpy as np

from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.planning.cost import Hardware
from rcnn_deploy.training.planning.plan import Plan
from rcnn_deploy.training.planning.scale import (
    most_objects,
    object_counts,
    object_sizes,
    photo_scales,
)
from rcnn_deploy.training.planning.schedule import minutes_needed
from rcnn_deploy.training.planning.sizing import MOST_ENLARGED
from rcnn_deploy.training.planning.thinness import NOTABLE_SHARE, Thinness

# In canvas pixels. An object under this size overlaps no anchor by half.
TOO_SMALL = 8


def cautions(plan: Plan, train: Dataset, thinness: Thinness, hardware: Hardware) -> Iterator[str]:
    spec = plan.spec
    sizes = object_sizes(spec, train)
    if (small := sizes < TOO_SMALL).mean() >= NOTABLE_SHARE:
        own_sizes = sizes / np.repeat(photo_scales(spec, train), object_counts(train))
        remedy = "set a smaller tile under [model]" if spec.tile else "give a larger --image-size"
        fix = f"To find them, {remedy}."
        if np.median(own_sizes[small]) * MOST_ENLARGED < TOO_SMALL:
            fix = "The photos hold too few pixels of them for any plan: take closer photos."
        yield (
            f"{small.mean():.0%} of the objects are under {TOO_SMALL} px as the model sees them, "
            f"which is too small to be found reliably. {fix}"
        )
    if (most := most_objects(spec, train)) > spec.max_detections:
        yield (
            f"The fullest {'tile' if spec.tile else 'photo'} has {most:,} objects, and the model "
            f"can report only {spec.max_detections:,} of them. Set a smaller tile or a higher "
            "max_detections under [model], or cut the photos up."
        )
    if spec.masks and (share := thinness.thin_share(spec.mask_cells)) >= NOTABLE_SHARE:
        yield (
            f"{share:.0%} of the objects are too thin for a mask of {spec.mask_cells} cells along "
            "their box. They are learnt wider than they are: the masks will show where they run, "
            "but not their width or area, and mask AP will be low. For true widths, label long "
            "objects in shorter pieces."
        )
    if needed := minutes_needed(plan, train, hardware):
        yield (
            "On this processor there is time for only a small part of the usual schedule, so "
            f"expect a weak model. Give it --time-limit {math.ceil(needed)} or more, or a GPU."
        )
