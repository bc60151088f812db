"""Time rcnn-deploy beside its peers, interleaved, from a decoded photo to pasted masks."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness.environments import (
    HERE,
    add_environment_option,
    named_path,
    positive,
    run_script,
)
from benchmarks.harness.photos import Photo, labelled_photos, mosaics
from benchmarks.harness.processes import Worker
from benchmarks.harness.systems import (
    CHECKPOINT,
    CLASSES,
    CONFIG,
    EXPORTS,
    PEDESTRIANS,
    SIDES,
    SYSTEMS,
    Files,
    System,
    require_test_data,
)
from benchmarks.speed.gpu.compare import compare_on_gpu
from rcnn_deploy.benchmark.footprint import peak_resident_mb
from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.benchmark.timing import Latency, interleave, speedup
from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.core.errors import CheckFailedError, InputError, close_match_hint
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.reports import Table, err, print_blocks
from rcnn_deploy.evaluation.matching import pair_up

OWN_SIZE_SYSTEMS = ("matterport", "fp32", "int8")
# Weights that silently failed to load find next to none of the labelled people.
LEAST_RECALL = 0.2
# How many masks torchvision makes when no trained system is there to set the count.
USUAL_DETECTIONS = {"default": 8, "own": 2}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed.compare", description=__doc__)
    add = parser.add_argument
    add("--size", choices=SIDES, help="default: 800/1024 on mosaics; own: 320/384 on photos")
    add(
        "--device",
        default="cpu",
        metavar="cpu|cuda[:N]|cpu-replay",
        help="cuda checks and times a GPU at both sizes, and cpu-replay rehearses that",
    )
    add("--prepare", type=Path, metavar="DIR", help="write all that a GPU's run needs, and stop")
    add("--bundle", type=Path, metavar="DIR", help="run on what --prepare wrote: no TensorFlow")
    add("--systems", metavar="A,B", help=f"a subset of: {', '.join(SYSTEMS)}")
    add(
        "--onnx",
        type=named_path,
        action="append",
        default=[],
        metavar="NAME=FILE",
        help=f"use FILE instead of exporting {', '.join(EXPORTS)}; any other NAME adds a row",
    )
    add("--rounds", type=positive, help="timed runs of each system (15, or 60 at its own size)")
    add("--photos", type=positive, metavar="N", help="use only the first N photos or mosaics")
    add("--work", type=Path, default=HERE / ".envs" / "work", help="for exported files and logs")
    add("--json", type=Path, metavar="FILE", help="by default, results/speed-SIDE.json")
    add_environment_option(parser)
    return parser.parse_args()


def choose_systems(names: str | None, size: str, files: Sequence[str]) -> dict[str, System]:
    """The named systems, then one for each extra file; untrained ones last."""
    if taken := set(files) & ({*SYSTEMS, "torchvision"} - set(EXPORTS)):
        raise InputError(f"--onnx can't use the name {min(taken)}, which is a peer's.")
    extras = {name: System("our_onnx", onnx=name) for name in files if name not in EXPORTS}
    known = SYSTEMS | extras
    default = OWN_SIZE_SYSTEMS if size == "own" else SYSTEMS
    chosen = [*((names or "").replace(",", " ").split() or default), *extras]
    for name in chosen:
        if name not in known:
            raise InputError(f"There is no system called {name}.{close_match_hint(name, known)}")
    return {name: known[name] for name in sorted(chosen, key=lambda name: not known[name].trained)}


def check_work(
    name: str, system: System, found: Sequence[dict], photos: Sequence[Photo], detections: int
) -> dict[str, Any]:
    """Refuse to time a system that is not doing the job, since failing is often fast."""
    counts = [len(each["boxes"]) for each in found]
    areas = [area for each in found for area in each["mask_areas"]]
    facts = {"objects_per_image": float(np.mean(counts)), "labelled_objects_found": None}
    if len(areas) != sum(counts):
        raise CheckFailedError(f"{name} gave {sum(counts)} boxes but {len(areas)} masks.")
    if not system.trained:
        if set(counts) != {detections}:
            raise CheckFailedError(f"{name} made {counts} masks, not {detections} for each photo.")
        return facts
    overlaps = (box_iou(p.boxes, each["boxes"]) for p, each in zip(photos, found, strict=True))
    recall = sum(len(pair_up(overlap, 0.5)) for overlap in overlaps) / sum(
        len(photo.boxes) for photo in photos
    )
    if recall < LEAST_RECALL or not np.median(areas):
        raise CheckFailedError(
            f"{name} found {recall:.0%} of the labelled people, with {sum(areas):,} mask pixels in "
            "all, so it is not working and its time would mean nothing."
        )
    return facts | {"labelled_objects_found": recall}


def measure(
    systems: dict[str, System],
    files: Files,
    photos: list[Photo],
    size: str,
    rounds: int,
    changes: dict[str, Any] | None = None,
) -> dict[str, dict[str, Any]]:
    """changes: to the settings that the workers are given."""
    archive = files.work / f"photos-{size}.npz"
    np.savez(archive, *(photo.pixels for photo in photos))
    sizes = {photo.pixels.shape[:2] for photo in photos}
    common = {
        "photos": str(archive),
        "photo_size": sizes.pop() if len(sizes) == 1 else None,
        "checkpoint": str(CHECKPOINT),
        "config": str(CONFIG),
        "classes": CLASSES,
        "short_side": SIDES[size][0],
        "long_side": SIDES[size][1],
        "detections": USUAL_DETECTIONS[size],
        **(changes or {}),
    }
    rows: dict[str, dict[str, Any]] = {}
    workers: dict[str, Worker] = {}
    with ExitStack() as stack:
        for name, system in systems.items():
            python, settings = files.python(system), files.settings(system, common)
            err.print(f"Loading and checking {name}…")
            log = files.work / f"{len(rows)}-{system.worker}.log"
            worker = Worker(python, f"benchmarks.workers.{system.worker}", log)
            workers[name] = stack.enter_context(worker)
            details = worker.ask("load", settings)
            # This pass over every photo is also the warm-up.
            found = [worker.ask("describe", index) for index in range(len(photos))]
            rows[name] = check_work(name, system, found, photos, common["detections"])
            rows[name]["details"] = details
            if len(rows) == 1 and system.trained:
                common["detections"] = max(round(rows[name]["objects_per_image"]), 1)
        err.print(f"Timing {rounds} rounds…")
        jobs = {name: partial(worker.ask, "run") for name, worker in workers.items()}
        seconds = interleave(jobs, rounds, warmup=1)
        return {
            name: {
                "ms": asdict(Latency.of(seconds[name])),
                "speedup_over": {
                    other: speedup(seconds[other], seconds[name]) for other in rows if other != name
                },
                "peak_memory_mb": peak_resident_mb(workers[name].process.pid),
                **row,
                "each_round_ms": [round(1000 * each, 1) for each in seconds[name]],
            }
            for name, row in rows.items()
        }


def show(rows: dict[str, dict[str, Any]]) -> None:
    first = next(iter(rows))

    def cells(name: str, row: dict[str, Any]) -> list[str]:
        recall = row["labelled_objects_found"]
        return [
            name,
            f"{row['ms']['median']:,.0f}",
            f"{row['ms']['p90']:,.0f}",
            f"{row['speedup_over'].get(first, 1):.2f}×",
            f"{row['peak_memory_mb']:,.0f}",
            f"{row['objects_per_image']:.1f}",
            "untrained" if recall is None else f"{recall:.0%}",
        ]

    columns = ["system", "median\nms", "p90\nms", "speed", "peak\nMB", "objects", "people\nfound"]
    print_blocks(
        Table("From a decoded photo to pasted masks", columns, (cells(*r) for r in rows.items()))
    )
    for name, row in rows.items():
        if SYSTEMS.get(name, System("our_onnx")).worker == "our_onnx" and row["speedup_over"]:
            ratios = ", ".join(f"{x:.2f}× {other}" for other, x in row["speedup_over"].items())
            print_blocks(f"{name}: {ratios}")


def main() -> None:
    arguments = parse_arguments()
    arguments.work.mkdir(parents=True, exist_ok=True)
    if arguments.device != "cpu" or arguments.prepare or arguments.bundle:
        compare_on_gpu(arguments)
        return
    size, given = arguments.size or "default", dict(arguments.onnx)
    systems = choose_systems(arguments.systems, size, list(given))
    require_test_data()
    photos = labelled_photos(PEDESTRIANS / "val")
    photos = (photos if size == "own" else mosaics(photos))[: arguments.photos]
    rounds = arguments.rounds or (60 if size == "own" else 15)
    files = Files(arguments.work.resolve(), given, dict(arguments.env))

    rows = measure(systems, files, photos, size, rounds)
    show(rows)
    machine = Machine.describe()
    print_blocks(str(machine))
    short_side, long_side = SIDES[size]
    output = arguments.json or HERE / "results" / f"speed-{long_side}.json"
    method = {"short_side": short_side, "long_side": long_side, "photos": len(photos)}
    write_json(output, {"machine": asdict(machine), **method, "rounds": rounds, "systems": rows})
    print_blocks(f"Wrote {output}")


if __name__ == "__main__":
    run_script(main)
