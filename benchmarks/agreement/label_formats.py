"""Convert datasets to each format and back, and open the results with other tools' readers.

    python -m benchmarks.agreement.label_formats [DATA ...] [--prelabel MODEL.onnx PHOTOS]

The default is every dataset of the test data. Exits with 1 if an object is lost or changed, or if
supervision, LabelMe, CVAT's Datumaro or Label Studio's converter finds other objects than we do.
"""

from __future__ import annotations

import argparse
import json
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import numpy as np
import supervision
from pycocotools import mask as coco_mask

from benchmarks.harness import environments
from benchmarks.harness.environments import HERE, SHARED
from rcnn_deploy import Predictor, convert
from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.folders import find_images
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.reports import Table, print_blocks
from rcnn_deploy.data.dataset import Dataset, Instance, Sample
from rcnn_deploy.data.labels.outlines import traced
from rcnn_deploy.data.loading import ReadOptions, load_dataset, load_every_split
from rcnn_deploy.data.predictions import open_prelabels, predicted_sample
from rcnn_deploy.data.writing import WrittenFormat

FORMATS = get_args(WrittenFormat)
LEAST_IOU = 0.95
READING = {"skip_missing": True, "plain_boxes": "fill"}
CLASS_ATTRIBUTES = {"v2_export_polygon_rect": "object"}
SINGLE = ("labelimg", "voc")  # The folders of formats/ that are one dataset each.


def test_datasets() -> list[Path]:
    formats = SHARED / "data/formats"
    found = [*formats.parent.glob("*/"), *(formats / name for name in SINGLE)]
    found += [folder for folder in formats.glob("*/*/") if folder.parent.name not in SINGLE]
    return sorted(f for f in found if f != formats and not f.name.endswith("_no_images"))


def iou(one: Instance, other: Instance, sample: Sample) -> float:
    masks = [instance.rle(sample.height, sample.width) for instance in (one, other)]
    if None in masks:
        return box_iou(one.box, other.box).item()
    return coco_mask.iou(masks[:1], masks[1:], [False]).item()


def overlaps(before: list[Sample], after: list[Sample], to: str) -> Iterator[float]:
    """Each object's IoU with its copy, or 0 if that is of another class or kind."""
    copies = {sample.path.stem: sample for sample in after}
    for sample in before:
        copy = copies.get(sample.path.stem) or copies[sample.path.name]
        held = [instance for instance in sample.instances if not (instance.crowd and to == "yolo")]
        for old, new in zip(held, copy.instances, strict=True):
            yield ((old.class_id, old.crowd) == (new.class_id, new.crowd)) * iou(old, new, sample)


def round_trips(data: Path, folder: Path, scratch: Path) -> list[float]:
    """Write `folder`/FORMAT, and return the least IoU after each format and COCO again."""
    reading = READING | {"class_attribute": CLASS_ATTRIBUTES.get(data.name)}
    dataset, splits = load_every_split(data, ReadOptions(**reading))
    least = []
    for to in FORMATS:
        convert(data, folder / to, to=to, **reading)
        back = convert(folder / to, scratch / to, to="coco").out
        copy, copied = load_every_split(back, ReadOptions())
        if (copy.class_names, list(copied)) != (dataset.class_names, list(splits)):
            raise CheckFailedError(f"{data} came back from {to} with other classes or splits.")
        least.append(min(min(overlaps(splits[s], copied[s], to), default=1) for s in splits))
    return least


def prelabel(model: Path, photos: Path, folder: Path) -> list[float]:
    """Write `folder`/FORMAT, and return the least IoU of each with the predicted masks."""
    predictor = Predictor(model)
    found = {photo: predictor(photo) for photo in find_images(photos)}
    exact, least = [predicted_sample(*pair) for pair in found.items()], []
    for to in FORMATS:
        with open_prelabels(folder / to, to, model.name) as add:
            for photo, objects in found.items():
                add(photo.stem, photo, objects)
        least.append(min(overlaps(exact, list(load_dataset(folder / to).samples), to)))
    if (written := load_dataset(folder / "coco")).has_masks:
        simple = [sum(map(len, i.segmentation)) // 2 for s in written.samples for i in s.instances]
        whole = [sum(map(len, traced(i.segmentation))) for s in exact for i in s.instances]
        for name, points in (("pre-label", simple), ("exact outline", whole)):
            print_blocks(f"Points in each {name}: median {np.median(points)}, most {max(points)}")
    return least


def read_by_supervision(folder: Path) -> Iterator[tuple[str, supervision.DetectionDataset]]:
    read = supervision.DetectionDataset
    for file in folder.glob("coco/**/annotations.json"):
        split = file.parent.relative_to(folder / "coco")
        yolo = (
            folder / "yolo" / name for name in ("images" / split, "labels" / split, "data.yaml")
        )
        yield "coco", read.from_coco(str(file.parent), str(file), mask_rasterizer="pycocotools")
        yield "yolo", read.from_yolo(*map(str, yolo))
        yield "labelme", read.from_labelme(*[str(folder / "labelme" / split)] * 2)


def expected(dataset: Dataset, reader: str) -> list[str]:
    """The class of each object or shape that a reader should find."""
    names = []
    for instance in (instance for sample in dataset.samples for instance in sample.instances):
        is_ignored = instance.crowd and "labelme" in reader
        name = "__ignore__" if is_ignored else dataset.class_names[instance.class_id]
        if reader.startswith("supervision") or instance.segmentation is None:
            names.append(name)
        elif isinstance(instance.segmentation, RleMask):
            names += [name] * (reader != "label_studio")
        else:
            names += [name] * len(instance.segmentation)
    return sorted(names)


def disagreeing(folder: Path, read: dict[str, list[str]]) -> list[str]:
    for to, dataset in read_by_supervision(folder):
        found = (dataset.classes[i] for o in dataset.annotations.values() for i in o.class_id)
        read.setdefault(f"supervision {to}", []).extend(found)
    ours = {to: load_dataset(folder / to) for to in FORMATS}
    return [
        reader
        for reader, names in read.items()
        if sorted(names) != expected(ours.get(reader.split()[-1], ours["coco"]), reader)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", nargs="*", type=Path, metavar="DATA")
    parser.add_argument("--prelabel", nargs=2, type=Path, metavar=("MODEL.onnx", "PHOTOS"))
    environments.add_environment_option(parser)
    options = parser.parse_args()
    python = environments.python_for("labelling", dict(options.env))
    datasets = options.data or ([] if options.prelabel else test_datasets())
    if not datasets and not options.prelabel:
        raise InputError(f"There is no test data in {SHARED}. Give some datasets.")
    logging.getLogger("rcnn_deploy").setLevel(logging.ERROR)

    with tempfile.TemporaryDirectory() as temporary:
        root, results = Path(temporary, "written"), []
        for number, data in enumerate(datasets):
            least = round_trips(data, root / str(number), Path(temporary, str(number)))
            results.append((f"{data.parent.name}/{data.name}", least))
        if options.prelabel:
            results.append(("pre-labels", prelabel(*options.prelabel, root / str(len(results)))))
        environments.run_step("Reading", python, HERE / "workers/labelling_tools.py", root)
        read = json.loads((root / "read.json").read_text())
        faults = [disagreeing(root / str(n), read[str(n)]) for n in range(len(results))]
    rows = [
        [name, *(f"{value:.4f}" for value in least), ", ".join(readers) or "none"]
        for (name, least), readers in zip(results, faults, strict=True)
    ]
    print_blocks(Table("Least IoU of any object", ["data", *FORMATS, "readers that differ"], rows))
    if any(faults) or min(min(least) for _, least in results) < LEAST_IOU:
        raise CheckFailedError("Some objects were lost or changed.")


if __name__ == "__main__":
    environments.run_script(main)
