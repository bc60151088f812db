"""Show that each converted backbone computes its publisher's own features."""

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
from rcnn_deploy.checkpoints.pretrained import DINOV2
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.reports import Table, print_blocks
from rcnn_deploy.core.spec.transformer import AsMap
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow
from rcnn_deploy.training.settings import resolve_settings

# By the publisher's name: the worker that runs it, and the settings that give us the same.
BACKBONES = {
    "resnet18.a1_in1k": ("timm_backbone", {"preset": "resnet18"}),
    "resnet50.a1_in1k": ("timm_backbone", {"preset": "resnet50"}),
    DINOV2: ("dinov2_backbone", {"model": {"backbone_family": "dinov2"}}),
}
# Height and width. DINOv2 sees each as one window, and the second is the largest that it can.
SIZES = ((160, 224), (512, 512))
# Float32 rounding alone. A wrong padding, stride or epsilon is orders of magnitude more.
TOLERANCE = 1e-4


def relative_errors(name: str, torch: Path, folder: Path) -> list[float]:
    """For each output, the largest difference over the largest of the publisher's values."""
    from rcnn_deploy.network.model import MaskRCNN
    from rcnn_deploy.training.starting_point import fresh_start

    worker, requested = BACKBONES[name]
    network = MaskRCNN.from_arrays(*fresh_start(resolve_settings(requested), ("object",), True))
    steps = [step for step in network.table.steps.values() if isinstance(step, AsMap)]
    given, taken, errors = folder / "images.npy", folder / "features.npz", []
    for size in SIZES:
        images = np.random.default_rng(0).standard_normal((2, *size, 3), np.float32)
        np.save(given, images)
        run_step(f"Running {name}", torch, "-m", f"benchmarks.workers.{worker}", name, given, taken)
        ours = network.backbone.results(steps or network.table.backbone_outputs, images)
        with np.load(taken) as theirs:
            pairs = zip(map(np.asarray, ours), theirs.values(), strict=True)
            errors.append([np.abs(got - own).max() / np.abs(own).max() for got, own in pairs])
    return np.max(errors, 0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.agreement.pretrained_features", description=__doc__
    )
    parser.add_argument("--json", type=Path, default=HERE / "results/pretrained-features.json")
    add_environment_option(parser)
    arguments = parser.parse_args()
    torch = python_for("torch", dict(arguments.env))
    start_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        errors = {name: relative_errors(name, torch, Path(folder)) for name in BACKBONES}
    print_blocks(
        Table(
            "Largest difference from the publisher, over its largest value",
            ["Backbone", "Each output"],
            ([name, ", ".join(f"{e:.1e}" for e in each)] for name, each in errors.items()),
        )
    )
    write_json(arguments.json, {"tolerance": TOLERANCE, "relative_errors": errors})
    if not all(error <= TOLERANCE for each in errors.values() for error in each):
        raise CheckFailedError(f"A backbone differs from its publisher's by more than {TOLERANCE}.")


if __name__ == "__main__":
    run_script(main)
