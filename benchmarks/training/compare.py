"""Train with `rcnn-deploy train` and with torchvision, taking turns, and score both alike.

Options that this script does not know go to `rcnn-deploy train`.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.harness.environments import (
    HERE,
    add_environment_option,
    positive,
    python_for,
    run_script,
    run_step,
)
from benchmarks.harness.processes import Child, take_turns
from benchmarks.harness.systems import PEDESTRIANS
from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.reports import Table, err, print_blocks
from rcnn_deploy.data.dataset import Dataset, Sample
from rcnn_deploy.data.loading import ReadOptions, load_splits
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, average_precision
from rcnn_deploy.inference.runtime.library import installed_versions

OURS = (sys.executable, "-m", "rcnn_deploy")
TORCHVISION = ("-m", "benchmarks.workers.torch_training")
FIGURES = ("box_ap", "mask_ap", "box_ap50", "mask_ap50")


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training.compare", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--data", type=Path, default=PEDESTRIANS / "train")
    add("--val", type=Path, default=PEDESTRIANS / "val")
    add("--torchvision-epochs", type=positive, default=10, metavar="N")
    add("--slice", type=positive, default=10, metavar="SECONDS", help="the length of a turn")
    add("--work", type=Path, default=HERE / ".envs" / "work", help="each run gets a folder here")
    add("--json", type=Path, default=HERE / "results" / "training.json", metavar="FILE")
    add_environment_option(parser)
    return parser.parse_known_args()


def as_json(sample: Sample) -> dict[str, Any]:
    objects = [instance for instance in sample.instances if not instance.crowd]
    return {
        "path": str(sample.path),
        "boxes": [instance.box for instance in objects],
        "class_ids": [instance.class_id for instance in objects],
        "masks": [instance.rle(sample.height, sample.width) for instance in objects],
    }


def as_detections(images: list[dict[str, Any]], val: Dataset) -> Iterator[Detections]:
    for found, sample in zip(images, val.samples, strict=True):
        size = (sample.height, sample.width)
        unscored = Detections.from_labels(
            found["boxes"], found["class_ids"], val.class_names, size, found["masks"]
        )
        yield replace(unscored, confidence=np.array(found["scores"], np.float32), scored=True)


def main() -> None:
    arguments, train_options = parse_arguments()
    data, val_path = arguments.data.resolve(), arguments.val.resolve()
    train, val = load_splits(data, val_path, ReadOptions(), seed=0)
    if not train.has_masks:
        raise InputError(f"{data} has no masks, and this comparison is of Mask R-CNNs.")
    torch = python_for("torch", dict(arguments.env))
    hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")  # Neither is timed downloading.
    arguments.work.mkdir(parents=True, exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="training-", dir=arguments.work)).resolve()
    job = {
        "classes": len(train.class_names),
        "epochs": arguments.torchvision_epochs,
        "score_threshold": LOW_SCORE_THRESHOLD,
        "train": [as_json(sample) for sample in train.samples],
        "val": [{"path": str(sample.path)} for sample in val.samples],
    }
    write_json(work / "job.json", job)

    err.print(f"Training in turns; the logs and our run are in {work}", soft_wrap=True)
    command = [*OURS, "train", data, "--val", val_path, "--out", work / "run", *train_options]
    with (
        Child(command, work / "rcnn-deploy.log") as ours,
        Child([torch, *TORCHVISION, "train", work], work / "torchvision.log") as theirs,
    ):
        seconds = take_turns({"ours": ours, "theirs": theirs}, arguments.slice)
    write_json(work / "seconds.json", seconds)

    run_step("Scoring torchvision", torch, *TORCHVISION, "predict", work)
    found = json.loads((work / "found.json").read_bytes())
    scores = average_precision(val, as_detections(found["images"], val)).to_json()
    rows = {"torchvision": {"seconds": seconds["theirs"]} | {key: scores[key] for key in FIGURES}}
    # best.keras was picked by these very images, so last.keras is the one to set beside a peer.
    for name in ("last", "best"):
        checkpoint, report = work / "run" / f"{name}.keras", work / f"{name}.json"
        run_step(
            f"Scoring {checkpoint.name}", *OURS, "evaluate", checkpoint, val_path, "--json", report
        )
        scores = json.loads(report.read_bytes())
        rows[f"rcnn-deploy, {name}"] = {"seconds": seconds["ours"]} | {
            k: scores[k] for k in FIGURES
        }

    print_blocks(
        Table(
            f"Training on {len(train)} images, scored on {len(val)}",
            ["system", "minutes", "box AP", "mask AP", "box AP50", "mask AP50"],
            (
                [name, f"{row['seconds'] / 60:.1f}", *(f"{100 * row[key]:.1f}" for key in FIGURES)]
                for name, row in rows.items()
            ),
        )
    )
    share = seconds["ours"] / seconds["theirs"]
    print_blocks(f"rcnn-deploy took {share:.0%} of torchvision's time.")
    results = {
        "machine": asdict(Machine.describe()),
        "versions": installed_versions("tensorflow", "keras") | found["versions"],
        "train_images": len(train),
        "val_images": len(val),
        "train_options": [Path(word).name for word in train_options],  # without folders
        "torchvision_epochs": arguments.torchvision_epochs,
        "slice_seconds": arguments.slice,
        "share_of_torchvision_time": share,
        "systems": rows,
    }
    write_json(arguments.json, results)
    print_blocks(f"Wrote {arguments.json}")


if __name__ == "__main__":
    run_script(main)
