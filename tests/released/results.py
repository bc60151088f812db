"""What is computed from the stored files: by the release in `make.py`, and by today's code."""

import csv
import shutil
from pathlib import Path

import numpy as np

from rcnn_deploy import Predictor
from rcnn_deploy.cli.app import main
from rcnn_deploy.core.images import load_image

FILES = Path(__file__).with_name("format_1")
ROOT = Path(__file__).parents[2]
MODELS = {
    name: FILES / name for name in ("ours.keras", "ours.onnx", "imported.keras", "imported.onnx")
} | {"shapes.onnx": ROOT / "models/shapes.onnx"}


def run_command(*arguments):
    try:
        main([str(argument) for argument in arguments])
    except SystemExit as stop:
        return stop.code


def detections(model):
    """On a photo that is enlarged, and an oblong one that is shrunk."""
    if model.suffix == ".onnx":
        detect = Predictor(model, "cpu")
    else:
        from rcnn_deploy.network.checkpoint import load_checkpoint
        from rcnn_deploy.network.detector import KerasDetector

        detect = KerasDetector(load_checkpoint(model))
    photos = [load_image(path) for path in sorted(FILES.glob("data/*.png"))]
    arrays = {}
    for name, image in {"small": photos[0], "oblong": np.hstack(photos[1:6])[:45, :221]}.items():
        found = detect(image)
        arrays |= {
            f"{name}/boxes": found.xyxy,
            f"{name}/scores": found.confidence,
            f"{name}/class_ids": found.class_id,
            f"{name}/masks": found.mask,
            f"{name}/probabilities": np.array([m._probabilities for m in found.instance_masks]),
        }
    return arrays


def resumed(folder):
    """The log, weights and optimiser of the stopped run, once it has finished in `folder`."""
    shutil.copy(FILES / "state.npz", folder)
    assert run_command("train", FILES / "data", "--out", folder, "--resume") == 0
    with np.load(folder / "state.npz") as state:
        arrays = {name: state[name] for name in state if name.startswith(("weight/", "optimizer/"))}
    with (folder / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    columns = [name for name in rows[0] if name.endswith(("_loss", "_rate"))]
    return arrays | {f"log/{name}": np.array([float(r[name]) for r in rows]) for name in columns}
