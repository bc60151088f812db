"""Write the reference with none of our rewrites, for a runtime that has its own.

Arguments: the file to write, and the short and long side.
"""

import sys
from pathlib import Path

from benchmarks.harness.systems import CHECKPOINT, CLASSES, CONFIG
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.jobs.networks import load_network


def main(output: str, short_side: str, long_side: str) -> None:
    sides = {"short_side": short_side, "long_side": long_side}
    network = load_network(CHECKPOINT, CONFIG, list(CLASSES), sides)
    from rcnn_deploy.exporting.graphs import checked_bytes, labelled
    from rcnn_deploy.exporting.tracing.convert import convert

    model = labelled(convert(network), ModelInfo(spec=network.spec, target="cpu"))
    write_bytes(Path(output), checked_bytes(model))


if __name__ == "__main__":
    main(*sys.argv[1:])
