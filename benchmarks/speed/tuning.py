"""What `tune` gains and loses: from unlabelled training photos, judged on labelled other ones."""

from __future__ import annotations

import argparse
import json
import shutil
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import rcnn_deploy
from benchmarks.harness.environments import HERE, SHARED, named_path, positive, run_script
from benchmarks.harness.photos import (
    ACROSS,
    DOWN,
    MOSAIC_HEIGHT,
    MOSAIC_WIDTH,
    Photo,
    cell,
    mosaics,
)
from benchmarks.harness.systems import CHECKPOINT, CLASSES, CONFIG, PEDESTRIANS, require_test_data
from rcnn_deploy import Predictor, load_image, save_image
from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.benchmark.timing import Latency, interleave, speedup
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.reports import Table, print_blocks
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision

FACADES = SHARED / "data" / "facades"
REFERENCE = {"config": CONFIG, "classes": list(CLASSES), "keep": "person"}


@dataclass(frozen=True)
class Case:
    """checkpoint: None if `--checkpoint` must give it. options: for `tune` and `export` alike."""

    checkpoint: Path | None
    train: Path
    val: Path
    held: dict[str, float] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    plain: str = "fp32"  # The precision of the export that speeds are relative to.
    tuning: dict[str, Any] = field(default_factory=dict)  # Options for `tune` alone.
    as_mosaics: bool = False


_PEDESTRIANS = PEDESTRIANS / "train", PEDESTRIANS / "val"


def _imported(threshold: float, **tuning: Any) -> Case:
    """These briefly trained models know people only at the size that they have in a mosaic.

    threshold: about that of the best F1 on the training mosaics.
    """
    held = {"short_side": 800, "long_side": 1333, "score_threshold": threshold}
    return Case(None, *_PEDESTRIANS, held, tuning=tuning, as_mosaics=True)


CASES = {
    "reference": Case(CHECKPOINT, *_PEDESTRIANS, options=REFERENCE, plain="int8"),
    "reference-1024": Case(
        CHECKPOINT,
        *_PEDESTRIANS,
        {"short_side": 800, "long_side": 1024},
        REFERENCE,
        plain="int8",
        as_mosaics=True,
    ),
    "facades": Case(None, FACADES / "train", FACADES / "valid", plain="int8"),
    "detectron2": _imported(0.9, precision="fp32"),
    "mmdetection": _imported(0.85, max_ap_loss=3),
    "mmdetection-cascade": _imported(0.65, max_ap_loss=3),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.tuning", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="+", choices=CASES)
    add("--checkpoint", type=named_path, action="append", default=[], metavar="CASE=FILE")
    add("--rounds", type=positive, default=15, help="timed runs of each file")
    add("--work", type=Path, default=HERE / ".envs" / "tuning", help="files here are used again")
    add("--results", type=Path, default=HERE / "results", metavar="DIR", help="for the JSON")
    return parser.parse_args()


def labelled_mosaics(data: Dataset, folder: Path) -> Dataset:
    """The mosaics that `speed.compare` times, saved in `folder`, with their objects' masks."""
    photos = [Photo(load_image(sample.path), sample.objects.xyxy) for sample in data.samples]
    samples = []
    for number, mosaic in enumerate(mosaics(photos)):
        sources, masks = data.samples[number * DOWN * ACROSS :][: DOWN * ACROSS], []
        for index, source in enumerate(sources):
            top, left, bottom, right = cell(index)
            for mask in source.objects.mask:
                plane = np.zeros((MOSAIC_HEIGHT, MOSAIC_WIDTH), bool)
                plane[top:bottom, left:right] = Image.fromarray(mask).resize(
                    (right - left, bottom - top)
                )
                masks.append(RleMask.from_mask(plane))
        ids = np.concatenate([source.objects.class_id for source in sources])
        objects = rcnn_deploy.Detections.ground_truth(
            mosaic.boxes, ids, data.class_names, (MOSAIC_HEIGHT, MOSAIC_WIDTH), tuple(masks)
        )
        samples.append(Sample(folder / f"{number}.png", objects))
        if not samples[-1].path.exists():
            save_image(samples[-1].path, mosaic.pixels)
    return Dataset(tuple(samples), data.class_names, has_masks=True)


def prepare(case: Case, work: Path) -> tuple[Path, Dataset]:
    """A folder with the training photos and no labels, and the labelled photos to judge on."""
    train, val, photos = load_dataset(case.train), load_dataset(case.val), work / "photos"
    photos.mkdir(parents=True, exist_ok=True)
    if case.as_mosaics:
        labelled_mosaics(train, photos)
        return photos, labelled_mosaics(val, work / "val")
    for sample in train.samples:
        shutil.copyfile(sample.path, photos / sample.path.name)
    return photos, val


def measure(case: Case, checkpoint: Path, work: Path, rounds: int) -> dict[str, Any]:
    photos, val = prepare(case, work)
    options = {"set": case.held, "device": "cpu", "progress": True, **case.options}
    if (config := checkpoint.with_name("config.yaml")).exists():
        options |= {"config": config, "classes": ["person"]}
    files = {name: work / f"{name}.onnx" for name in ("fp32", case.plain, "tuned")}
    for precision in {"fp32", case.plain}:
        if not files[precision].exists():
            images = None if precision == "fp32" else photos
            rcnn_deploy.export(
                checkpoint, files[precision], precision=precision, images=images, **options
            )
    if not files["tuned"].exists():
        options |= case.tuning | {"json": work / "tuned.json"}
        rcnn_deploy.tune(checkpoint, photos, files["tuned"], **options)

    threshold = case.held.get("score_threshold")
    predictors = {n: Predictor(path, "cpu", score_threshold=threshold) for n, path in files.items()}
    images = [load_image(sample.path) for sample in val.samples]

    def run(predictor: Predictor, index: int) -> None:
        list(predictor(images[index % len(images)]).patches())

    seconds = interleave({name: partial(run, p) for name, p in predictors.items()}, rounds, 1)
    rows = {}
    for name, predictor in predictors.items():
        found = (predictor(image, score_threshold=LOW_SCORE_THRESHOLD) for image in images)
        scores = average_precision(val, found)
        rows[name] = {
            "ms": Latency.of(seconds[name]).median,
            "speedup": speedup(seconds[case.plain], seconds[name]),
            "box_ap": 100 * scores.box_ap,
            "mask_ap": 100 * scores.mask_ap,
            "megabytes": files[name].stat().st_size / 1e6,
        }
    report = json.loads((work / "tuned.json").read_bytes())
    return {
        "rounds": rounds,
        "files": rows,
        **{key: report[key] for key in ("max_ap_loss", "gave_up")},
    }


def main() -> None:
    arguments = parse_arguments()
    require_test_data()
    for name in arguments.cases:
        case = CASES[name]
        if not (checkpoint := dict(arguments.checkpoint).get(name, case.checkpoint)):
            raise InputError(f"Give --checkpoint {name}=FILE.")
        figures = measure(case, checkpoint, arguments.work / name, arguments.rounds)
        rows = [
            (file, *(f"{x:.2f}" for x in row.values())) for file, row in figures["files"].items()
        ]
        print_blocks(Table(name, ("file", "ms", "speed", "box AP", "mask AP", "MB"), rows))
        output = arguments.results / f"tuning-{name}.json"
        write_json(output, {"machine": asdict(Machine.describe()), **figures})


if __name__ == "__main__":
    run_script(main)
