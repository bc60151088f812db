"""Check that the predictor's memory levels off, and that a large photo stays under 1 GB.

    python -m benchmarks.memory.predicting MODEL.onnx PHOTOS [--only video,photos,large]

Each measurement runs in a new process. The exit status is 1 if one misses its bound.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import resource
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import psutil

from rcnn_deploy import Predictor, draw, load_image, save_image
from rcnn_deploy.core.files.atomic import write_bytes, write_json
from rcnn_deploy.core.files.folders import find_images
from rcnn_deploy.inference.outputs.video import write_video

MB = 1e6
# Level: the last quarter of a run peaks at most this far above the first half.
MOST_GROWTH = 1.05
LARGE_SIZE = (4000, 6000)
LARGE_OBJECTS = 100
LARGE_BUDGET_MB = 1000


def resident_mb() -> float:
    return psutil.Process().memory_info().rss / MB


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 / MB if sys.platform == "darwin" else 1024 / MB
    )


def summarise(resident: list[float]) -> dict[str, Any]:
    quarters = [round(float(part.max())) for part in np.array_split(np.array(resident), 4)]
    return {
        "pictures": len(resident),
        "peak_mb_by_quarter": quarters,
        "passed": quarters[3] <= MOST_GROWTH * max(quarters[:2]),
    }


def follow(predictor: Predictor, sources: Path | Iterable[np.ndarray]) -> dict[str, Any]:
    """Predict, draw and serialise each picture, noting resident memory after each."""
    resident, objects = [], 0
    for frame, found in predictor.frames(sources):
        draw(frame.image, found)
        found.to_json()
        objects += len(found)
        resident.append(resident_mb())
    return {"objects": objects, **summarise(resident)}


def video(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    photos = [cv2.resize(load_image(path), (640, 480)) for path in options.images[:40]]
    with write_video(folder / "clip.mp4", (480, 640), 30) as append:
        for index in range(options.frames):
            append(np.roll(photos[index // 25 % len(photos)], 2 * (index % 25), axis=1))
    return follow(Predictor(options.model, threads=options.threads), folder / "clip.mp4")


def photos(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    def resized() -> Iterator[np.ndarray]:
        sizes = np.random.default_rng(0).integers(
            options.longest_side // 10, options.longest_side, (options.photos, 2)
        )
        for path, size in zip(itertools.cycle(options.images), sizes.tolist()):
            yield cv2.resize(load_image(path), size)

    return follow(Predictor(options.model, threads=options.threads), resized())


def write_mosaic(paths: list[Path], file: Path) -> None:
    height, width = LARGE_SIZE
    tiles = (cv2.resize(load_image(p), (width // 4, height // 2)) for p in itertools.cycle(paths))
    save_image(file, np.vstack([np.hstack(list(itertools.islice(tiles, 4))) for _ in range(2)]))


def large(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    # With no threshold, the model reports as many objects as it may.
    predictor = Predictor(options.model, threads=options.threads, score_threshold=0)
    predictor(options.images[0])
    model = resident_mb()
    image = load_image(folder / "mosaic.jpg")
    found = predictor(image)
    save_image(folder / "drawn.jpg", draw(image, found))
    write_bytes(folder / "found.json", found.to_json().encode())
    beyond = peak_mb() - model
    return {
        "objects": len(found),
        "box_megapixels": round(float(found.box_area.sum()) / 1e6),
        "model_mb": round(model),
        "beyond_model_mb": round(beyond),
        "passed": len(found) >= LARGE_OBJECTS and beyond < LARGE_BUDGET_MB,
    }


def in_new_process(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> int:
    measurements = {function.__name__: function for function in (video, photos, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("images", type=find_images, help="a folder of photos with objects")
    parser.add_argument("--only", default=",".join(measurements))
    parser.add_argument("--frames", type=int, default=5000)
    parser.add_argument("--photos", type=int, default=500)
    parser.add_argument("--longest-side", type=int, default=2000, help="of the mixed photos")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    names = options.only.split(",")
    if not options.images or not set(names) <= set(measurements):
        parser.error(f"give a folder with photos, and --only some of {','.join(measurements)}")

    results = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if "large" in names:
            in_new_process(write_mosaic, options.images, folder / "mosaic.jpg")
        for name in names:
            results[name] = in_new_process(measurements[name], options, folder)
            print(name, results[name], flush=True)
    if options.json:
        write_json(options.json, results)
    return int(not all(result["passed"] for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
