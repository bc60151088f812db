"""How thin the objects are, which their boxes don't tell: a crack's box may fill the photo."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.training.batching.compact_masks import is_thin, relative_width, stroke_width

# Drawing a mask takes time, so this many stand for all.
MOST_MEASURED = 100
# Fewer thin objects than this share don't change the plan.
NOTABLE_SHARE = 0.1


@dataclass(frozen=True)
class Thinness:
    """Of some objects, spread evenly over a dataset."""

    photos: np.ndarray  # int [N], each one's index in the dataset
    widths: np.ndarray  # float [N], the mean width of its strokes, in the photo's pixels
    relative_widths: list[float]  # as shares of their boxes; none if the data has only boxes

    @classmethod
    def measure(cls, dataset: Dataset) -> Self:
        objects = [
            (index, number)
            for index, sample in enumerate(dataset.samples)
            for number, crowd in enumerate(sample.objects.crowd.tolist())
            if not crowd
        ]
        count = min(len(objects), MOST_MEASURED)
        chosen = [objects[place * len(objects) // count] for place in range(count)]
        widths, relative = [], []
        for index, number in chosen:
            one = dataset.samples[index].objects[number]
            if not one.instance_masks:
                widths.append((one.xyxy[0, 2:] - one.xyxy[0, :2]).min())
                continue
            solid = np.uint8(255) * next(one.patches()).pixels
            widths.append(max(stroke_width(solid), 1))
            relative.append(relative_width(solid))
        return cls(np.array([index for index, _ in chosen]), np.array(widths), relative)

    def thin_share(self, mask_size: int) -> float:
        """Of the objects, those that a mask of `mask_size` cells a side can't hold."""
        return sum(is_thin(each, mask_size) for each in self.relative_widths) / len(self.widths)
