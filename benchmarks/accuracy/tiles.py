"""Check tiles on a large mosaic of labelled photos: AP, time, memory, and growth with area.

    python -m benchmarks.accuracy.tiles MODEL.onnx DATA --tile PIXELS [--json FILE]

Each system runs in a new process, and is timed from the decoded mosaic to its masks' run lengths.
The systems take turns, over several rounds.
The exit status is 1 if a bound is missed.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.accuracy.mosaic import Mosaic
from benchmarks.harness.environments import positive
from benchmarks.memory.predicting import LARGE_BUDGET_MB, in_new_process, peak_mb, resident_mb
from rcnn_deploy import Detections, Predictor, draw, load_image, save_image
from rcnn_deploy.benchmark.timing import interleave, speedup
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD

MOST_AP_LOSS, MOST_GROWTH = 3, 11
FILTERS = list(product(("nms", "nmm"), ("IOU", "IOS"), (0.3, 0.5, 0.7)))

Row = dict[str, Any]


def warm(options: argparse.Namespace, tile: int | str) -> tuple[Predictor, list[int]]:
    """A predictor, and a list that grows by the size of each batch that its model is given."""
    predictor = Predictor(options.model, "cpu", options.threads, LOW_SCORE_THRESHOLD, tile)
    predictor(np.zeros((options.tile, options.tile, 3), np.uint8))
    runs, run = [], predictor.session.run
    predictor.session.run = lambda images, least: runs.append(len(images)) or run(images, least)
    return predictor, runs


def singly(options: argparse.Namespace, mosaic: Mosaic) -> Row:
    return mosaic.score_singly(warm(options, "off")[0])


def tiled(options: argparse.Namespace, mosaic: Mosaic, file: Path) -> Row:
    """The peak of memory takes in decoding, drawing and the JSON."""
    predictor, runs = warm(options, options.tile)
    model = resident_mb()
    image = load_image(file)
    start = time.perf_counter()
    found = predictor(image)
    found.to_json()
    seconds = time.perf_counter() - start
    picture = draw(image, found[found.confidence >= predictor.spec.score_threshold])
    beyond = peak_mb() - model
    if options.picture and mosaic.size == tuple(options.size):
        save_image(options.picture, picture)
    cost = {"seconds": round(seconds, 2), "runs": sum(runs), "beyond_model_mb": round(beyond)}
    return mosaic.score(found) | cost


def sliced(options: argparse.Namespace, mosaic: Mosaic, file: Path, overlap: int) -> Row:
    """supervision with compact masks, and whichever of its filters scores best on this mosaic.

    The slicer filters last, so one run of the tiles serves them all.
    """
    import supervision as sv

    predictor, runs = warm(options, "off")
    model = resident_mb()
    image = load_image(file)
    slicer = sv.InferenceSlicer(
        lambda tile: predictor(tile).to_supervision(),
        slice_wh=options.tile,
        overlap_wh=overlap,
        overlap_filter=sv.OverlapFilter.KEEP_ALL,
        compact_masks=True,
    )
    start = time.perf_counter()
    pieces = slicer(image)
    slicing, rows = time.perf_counter() - start, []
    for method, metric, threshold in FILTERS:
        start = time.perf_counter()
        kept = getattr(pieces, f"with_{method}")(threshold, overlap_metric=sv.OverlapMetric[metric])
        masks = tuple(map(RleMask.from_coco, kept.mask.to_coco_rle())) if len(kept) else ()
        seconds = slicing + time.perf_counter() - start
        arrays = np.float32(kept.xyxy), np.float32(kept.confidence), np.int32(kept.class_id)
        found = Detections(*arrays, predictor.class_names, mosaic.size, masks)
        cost = {"seconds": round(seconds, 2), "filter": f"{method} {metric} {threshold}"}
        rows.append(mosaic.score(found) | cost)
    best = max(rows, key=lambda row: row["mask_ap"])
    cost = {"runs": sum(runs), "beyond_model_mb": round(peak_mb() - model)}
    return best | cost | {"mask_ap_by_filter": {row["filter"]: row["mask_ap"] for row in rows}}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, help="photos with masks")
    parser.add_argument("--tile", type=int, required=True)
    parser.add_argument("--size", type=int, nargs=2, default=(6000, 8000), metavar=("H", "W"))
    parser.add_argument(
        "--overlaps", type=int, nargs="+", default=[100], help="supervision's; its default is 100"
    )
    parser.add_argument("--rounds", type=positive, default=3, help="how often each is timed")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--picture", type=Path, help="where to save the drawn mosaic")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()

    photos = load_dataset(options.data)
    large = Mosaic(photos, tuple(options.size))
    small = Mosaic(photos, tuple(round(side / math.sqrt(10)) for side in options.size))
    rows: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as folder:
        file, small_file = Path(folder, "large.bmp"), Path(folder, "small.bmp")
        # A child's peak of memory starts from its parent's, so this process holds no pixels.
        in_new_process(large.save, file)
        in_new_process(small.save, small_file)
        jobs = {
            "tiled": (tiled, large, file),
            "tiled, a tenth of the area": (tiled, small, small_file),
        } | {f"supervision, overlap {n}": (sliced, large, file, n) for n in options.overlaps}
        rows["singly"] = in_new_process(singly, options, large)
        seconds: dict[str, list[float]] = {name: [] for name in jobs}

        def run(name: str, _round: int) -> None:
            function, *arguments = jobs[name]
            rows[name] = in_new_process(function, options, *arguments)
            seconds[name].append(rows[name]["seconds"])
            rows[name] |= {"seconds": statistics.median(seconds[name]), "rounds": seconds[name]}
            print(name, rows[name], flush=True)

        interleave({name: partial(run, name) for name in jobs}, options.rounds, warmup=0)

    single, ours, tenth, *peers = rows.values()
    checks = {
        "ap_near_single_photos": ours["mask_ap"] >= single["mask_ap"] - MOST_AP_LOSS,
        "ap_ahead": all(ours["mask_ap"] > peer["mask_ap"] for peer in peers),
        "time_ahead": all(speedup(peer["rounds"], ours["rounds"]) > 1 for peer in peers),
        "memory": ours["beyond_model_mb"] < LARGE_BUDGET_MB,
        "linear_time": ours["seconds"] <= MOST_GROWTH * tenth["seconds"],
    }
    print(checks)
    if options.json:
        write_json(options.json, {"tile": options.tile, "size": options.size, **rows, **checks})
    return int(not all(checks.values()))


if __name__ == "__main__":
    sys.exit(main())
