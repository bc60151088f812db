"""Counts and sizes of a dataset, as `inspect` reports them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from rcnn_deploy.data.dataset import Dataset

# COCO's bounds between small, medium and large, as the side of a square of the same area.
SIZE_BOUNDS = (32, 96)
PERCENTILES = {"min": 0, "p5": 5, "median": 50, "p95": 95, "max": 100}


def summarise(dataset: Dataset, splits: Sequence[str | None]) -> dict[str, Any]:
    """A JSON-ready report. `instances` includes crowds; an object's side is √(box area)."""
    objects = [sample.objects for sample in dataset.samples]
    boxes = np.concatenate([np.zeros((0, 4)), *(each.xyxy for each in objects)])
    sides = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1))
    by_size = np.zeros((len(dataset.class_names), 3), int)
    class_ids = np.array([i for each in objects for i in each.class_id.tolist()], int)
    np.add.at(by_size, (class_ids, np.digitize(sides, SIZE_BOUNDS)), 1)
    images = Counter(i for each in objects for i in set(each.class_id.tolist()))
    sizes = {
        "object_side": sides,
        "objects_per_image": list(map(len, objects)),
        "image_width": [sample.width for sample in dataset.samples],
        "image_height": [sample.height for sample in dataset.samples],
    }
    return {
        "images": len(dataset),
        "instances": len(boxes),
        "crowds": sum(int(each.crowd.sum()) for each in objects),
        "classes": list(dataset.class_names),
        "has_masks": dataset.has_masks,
        "splits": dict(Counter(split for split in splits if split)),
        "by_class": {
            name: {
                "instances": sum(counts),
                "images": images[index],
                **dict(zip(("small", "medium", "large"), counts, strict=True)),
            }
            for index, (name, counts) in enumerate(
                zip(dataset.class_names, by_size.tolist(), strict=True)
            )
        },
        "sizes": {name: _spread(values) for name, values in sizes.items() if len(values)},
        "problems": [
            {"problem": problem.text, "count": problem.count, "files": dict(problem.files)}
            for problem in dataset.problems
        ],
    }


def _spread(values: Any) -> dict[str, float]:
    found = np.percentile(values, list(PERCENTILES.values())).round(2).tolist()
    return dict(zip(PERCENTILES, found, strict=True))
