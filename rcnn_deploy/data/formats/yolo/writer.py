"""Write the layout that Ultralytics trains on: data.yaml, images/SPLIT and labels/SPLIT."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import yaml

from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.data.dataset import Instance, Sample
from rcnn_deploy.data.formats.target import AddLabels, Target, check_readable
from rcnn_deploy.data.labels.geometry import rasterise
from rcnn_deploy.data.labels.outlines import bridged, overlap

CROWDS = "Crowds and difficult objects were left out, since YOLO can't mark them"
PARTS = "Objects have several parts, which YOLO can't hold; lines of no width join them"
# Decimals, and the IoU with the object's mask that a row must reach with them. Failing both, the
# row is the mask's own outline.
PRECISIONS = ((6, 1.0), (15, 0.99))


@contextmanager
def write(target: Target, split: str) -> Iterator[AddLabels]:
    def add(sample: Sample, name: str) -> None:
        rows = []
        for instance in sample.instances:
            if instance.crowd:
                target.changes.add(CROWDS, sample.path)
                continue
            values = _fractions(instance, sample, target).ravel()
            words = (np.format_float_positional(value, trim="-") for value in values)
            rows.append(f"{instance.class_id} {' '.join(words)}\n")
        path = target.folder / "labels" / split / f"{Path(name).stem}.txt"
        write_bytes(path, "".join(rows).encode())

    write_bytes(target.folder / "data.yaml", _config(target).encode())
    yield add


def _config(target: Target) -> str:
    # Ultralytics needs both `train` and `val`, so the first split stands in for an absent one.
    splits = dict.fromkeys(("train", "val"), target.splits[0])
    splits |= {split: split for split in target.splits if split}
    config = {
        **({"description": target.credit} if target.credit else {}),
        **{key: f"images/{split}".rstrip("/") for key, split in splits.items()},
        "task": "segment" if target.has_masks else "detect",
        "names": dict(enumerate(target.class_names)),
    }
    return yaml.safe_dump(config, allow_unicode=True, sort_keys=False)


def _fractions(instance: Instance, sample: Sample, target: Target) -> np.ndarray:
    """A box's centre and size, or one polygon's points, as [K, (x, y)] within 0 to 1."""
    sides = np.array([sample.width, sample.height])
    if instance.segmentation is None:
        near, far = np.reshape(instance.box, (2, 2))
        return (np.array([(near + far) / 2, far - near]) / sides).round(8)
    mask = rasterise(instance.segmentation, sample.height, sample.width)
    # Polygons that overlap each other or leave the image may not survive being made one row.
    for source in (instance.segmentation, mask):
        rings = target.rings(source, sample.path)
        (ring,) = check_readable([bridged(rings).clip(0, sides)], sample.path)
        for digits, least_iou in PRECISIONS:
            fractions = (ring / sides).round(digits) + 0.0  # Adding 0 turns -0 into 0.
            if overlap([(fractions * sides).round(9)], mask) >= least_iou:
                if len(rings) > 1:
                    target.changes.add(PARTS, sample.path)
                return fractions
    raise AssertionError("a traced outline fills to its mask")
