"""What `export --paste` adds to a file's time, with the instance map and without it."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from rcnn_deploy.benchmark.timing import interleave, speedup
from rcnn_deploy.core.graph.unpasting import without_pasting
from rcnn_deploy.core.images import load_image
from rcnn_deploy.exporting.photos import list_photos, spread
from rcnn_deploy.inference.runtime.session import Session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="A file that was exported with --paste")
    parser.add_argument("photos", type=Path, help="They are stretched to 1024×768")
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()

    pasting = Session(options.model, "cpu")
    if not pasting.info.paste:
        parser.error(f"{options.model} was exported without --paste")
    plain = Session(without_pasting(pasting.content()), "cpu")
    photos = spread(list_photos(options.photos), options.rounds)
    batches = [cv2.resize(load_image(path), (1024, 768))[None] for path in photos]
    seconds = interleave(
        {
            "without --paste": lambda index: plain.run(batches[index]),
            "with the map": lambda index: pasting.run(batches[index], paste=True),
            "with the map turned off": lambda index: pasting.run(batches[index]),
        },
        rounds=len(batches),
        warmup=min(len(batches), 2),
    )
    for name, times in seconds.items():
        added = speedup(times, seconds["without --paste"]) - 1
        print(f"{name:24} {1000 * np.median(times):7.1f} ms  {added:+.1%}")


if __name__ == "__main__":
    main()
