"""Time and memory to load a generated COCO file the size of train2017's, and a tenth of it.

    python -m benchmarks.memory.large_dataset [--scales 0.1 1] [--json FILE]

Each size is loaded in a fresh process, which also opens every image's header. The full size needs
about 1 GB in the temporary folder.
"""

from __future__ import annotations

import argparse
import io
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.reports import Table, print_blocks
from rcnn_deploy.data.loading import load_dataset

IMAGES, OBJECTS, CLASSES = 118_000, 860_000, 80
HEIGHT, WIDTH = 480, 640
CROWD_EVERY = 100
# Points in a polygon: enough to make the file as large as train2017's.
POINTS = (6, 46)


def annotation(index: int, images: int, rng: np.random.Generator) -> dict[str, object]:
    radius = rng.uniform(4, 120)
    centre = rng.uniform(radius, (WIDTH - radius, HEIGHT - radius))
    turns = np.linspace(0, 2 * np.pi, rng.integers(*POINTS), endpoint=False)
    reach = radius * rng.uniform(0.7, 1, (len(turns), 1))
    points = (centre + reach * np.column_stack([np.cos(turns), np.sin(turns)])).round(2)
    corner, size = points.min(axis=0), np.ptp(points, axis=0).round(2)
    shape: object = [points.ravel().tolist()]
    crowd = index % CROWD_EVERY == 0
    if crowd:
        (x, y), (width, height) = corner.astype(int).tolist(), size.astype(int).tolist()
        counts = [x * HEIGHT + y, *[height, HEIGHT - height] * (width - 1), height]
        shape = {"size": [HEIGHT, WIDTH], "counts": [*counts, HEIGHT * WIDTH - sum(counts)]}
    return {
        "id": index,
        "image_id": int(rng.integers(images)),
        "category_id": int(rng.integers(CLASSES)),
        "bbox": [*corner.tolist(), *size.tolist()],
        "area": float(size.prod()),
        "iscrowd": int(crowd),
        "segmentation": shape,
    }


def generate(folder: Path, scale: float) -> Path:
    rng = np.random.default_rng(0)
    names = [f"{index:012d}.jpg" for index in range(round(IMAGES * scale))]
    blank = io.BytesIO()
    Image.new("L", (WIDTH, HEIGHT)).save(blank, "JPEG", optimize=True)
    for part in ("train2017", "annotations"):
        (folder / part).mkdir()
    for name in names:
        (folder / "train2017" / name).write_bytes(blank.getvalue())
    images = [
        {"id": index, "file_name": name, "height": HEIGHT, "width": WIDTH}
        for index, name in enumerate(names)
    ]
    categories = [{"id": index, "name": f"class {index}"} for index in range(CLASSES)]
    path = folder / "annotations" / "instances_train2017.json"
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}')
        for index in range(round(OBJECTS * scale)):
            file.write(", " if index else ', "annotations": [')
            file.write(json.dumps(annotation(index, len(names), rng)))
        file.write("]}")
    return path


def measure(folder: Path) -> dict[str, float]:
    before = psutil.Process().memory_info().rss
    start = time.process_time()
    dataset = load_dataset(folder)
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "images": len(dataset),
        "objects": sum(len(sample.instances) for sample in dataset.samples),
        "cpu_seconds": round(seconds, 1),
        "peak_mb": round((peak * (1 if sys.platform == "darwin" else 1024) - before) / 1e6),
        "after_mb": round((psutil.Process().memory_info().rss - before) / 1e6),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0])
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    rows = []
    for scale in arguments.scales:
        fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
        with tempfile.TemporaryDirectory() as name, fresh:
            path = fresh.submit(generate, Path(name), scale).result()
            measured = fresh.submit(measure, Path(name)).result()
            rows.append({"file_mb": round(path.stat().st_size / 1e6), **measured})
    print_blocks(
        Table(
            "Loading, above the memory of the imports",
            list(rows[0]),
            [list(r.values()) for r in rows],
        )
    )
    if arguments.json:
        write_json(arguments.json, rows)


if __name__ == "__main__":
    main()
