"""Show that each ImageNet preset's converted backbone computes timm's own features."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness.environments import (
    HERE,
    add_environment_option,
    python_for,
    run_script,
    run_step,
)
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.reports import Table, print_blocks
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow

PRESETS = ("resnet18", "resnet50")
# Float32 rounding alone. A wrong padding, stride or epsilon is orders of magnitude more.
TOLERANCE = 1e-4


def relative_errors(preset: str, torch: Path, folder: Path) -> dict[str, float]:
    """For C2 to C5, the largest difference over the largest of timm's values."""
    from rcnn_deploy.training.starting_point import pretrained_network

    images = np.random.default_rng(0).standard_normal((2, 160, 224, 3), np.float32)
    given, taken = folder / "images.npy", folder / "features.npz"
    np.save(given, images)
    worker = ("-m", "benchmarks.workers.timm_backbone")
    run_step(f"Running timm's {preset}", torch, *worker, f"{preset}.a1_in1k", given, taken)
    ours = pretrained_network(preset, ("object",)).backbone(images)
    with np.load(taken) as timm:
        return {
            f"C{level}": float(np.abs(np.asarray(got) - expected).max() / np.abs(expected).max())
            for level, got, expected in zip((2, 3, 4, 5), ours, timm.values(), strict=True)
        }


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.agreement.timm_features", description=__doc__
    )
    parser.add_argument("--json", type=Path, default=HERE / "results" / "timm-features.json")
    add_environment_option(parser)
    arguments = parser.parse_args()
    torch = python_for("torch", dict(arguments.env))
    start_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        errors = {preset: relative_errors(preset, torch, Path(folder)) for preset in PRESETS}
    print_blocks(
        Table(
            "Largest difference from timm, over timm's largest value",
            ["preset", *errors[PRESETS[0]]],
            ([preset, *(f"{e:.1e}" for e in levels.values())] for preset, levels in errors.items()),
        )
    )
    write_json(arguments.json, {"tolerance": TOLERANCE, "relative_errors": errors})
    if not all(error <= TOLERANCE for levels in errors.values() for error in levels.values()):
        raise CheckFailedError(f"A backbone differs from timm's by more than {TOLERANCE}.")


if __name__ == "__main__":
    run_script(main)
