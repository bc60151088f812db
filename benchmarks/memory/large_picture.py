"""Check that a huge GeoTIFF is predicted in little memory, and in time that follows its area.

    python -m benchmarks.memory.large_picture [--side 40000] [--save pictures,jsonl,coco]

It generates a tiled, compressed, 16-bit GeoTIFF of shapes, and another with a tenth of its area,
and runs `predict` with the demo model on each. The exit status is 1 if a bound is missed.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import cv2
import numpy as np
import tifffile

MODEL = Path(__file__).parents[2] / "models" / "shapes.onnx"
MOST_MEGABYTES, MOST_RATIO = 1500, 11
# The file's own tiles, and the model's. The demo model learnt shapes a third of a picture wide.
STORED_TILE, TILE = 512, 1024
# Half a metre a pixel in UTM zone 16N, as GeoTIFF's keys, and a no-data value of 0.
TAGS = [
    (33550, "d", 3, (0.5, 0.5, 0)),
    (33922, "d", 6, (0, 0, 0, 733600, 3725000, 0)),
    (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, 32616)),
    (42113, "s", 0, "0"),
]


def write_picture(path: Path, side: int) -> int:
    """Every stored tile has one disc or square. Returns how many lie whole in the picture."""
    random, tiles = np.random.default_rng(0), []
    for number in range(16):
        tile = np.full((STORED_TILE, STORED_TILE), 900, np.uint16)
        radius, (x, y) = int(random.integers(100, 150)), random.integers(200, 312, 2).tolist()
        if number % 2:
            cv2.circle(tile, (x, y), radius, 3000, cv2.FILLED)
        else:
            cv2.rectangle(tile, (x - radius, y - radius), (x + radius, y + radius), 3000, -1)
        tiles.append(zlib.compress(tile.tobytes()))
    chosen = random.integers(len(tiles), size=math.ceil(side / STORED_TILE) ** 2)
    layout = {"shape": (side, side), "dtype": "uint16", "tile": (STORED_TILE, STORED_TILE)}
    tifffile.imwrite(path, (tiles[i] for i in chosen), compression="zlib", extratags=TAGS, **layout)
    return (side // STORED_TILE) ** 2


def measure(folder: Path, side: int, save: str) -> dict[str, float]:
    """Processor time, which other programs disturb less than the clock's."""
    picture, out = folder / f"{side}.tif", folder / str(side)
    drawn = write_picture(picture, side)
    options = ["--tile", TILE, "--threads", 1, "--save", f"jsonl,{save}", "--out", out]
    command = [sys.executable, "-m", "rcnn_deploy", "predict", MODEL, picture, *options]
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"predict failed on the picture of side {side:,}.")
    return {
        "side": side,
        "drawn": drawn,
        "found": len(json.loads((out / "detections.jsonl").read_bytes())["detections"]),
        "seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "megabytes": round(usage.ru_maxrss * 1024 / 1e6),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=40_000)
    parser.add_argument("--save", default="pictures,jsonl,coco")
    arguments = parser.parse_args()
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for side in (round(arguments.side / math.sqrt(10)), arguments.side):
            results.append(measure(Path(folder), side, arguments.save))
            print(json.dumps(results[-1]), flush=True)
    tenth, whole = results
    ratio = whole["seconds"] / tenth["seconds"]
    print(f"{whole['megabytes']:,} MB (at most {MOST_MEGABYTES:,})")
    print(f"{ratio:.1f} times the time of a tenth (at most {MOST_RATIO})")
    return int(whole["megabytes"] > MOST_MEGABYTES or ratio > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
