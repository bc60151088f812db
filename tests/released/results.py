"""What is computed from the stored files: by the release that made them, and by today's code."""

import csv
import shutil
from pathlib import Path

import numpy as np

from rcnn_deploy import Predictor
from rcnn_deploy.cli.app import main
from rcnn_deploy.core.images import load_image

FORMAT_1, FORMAT_2 = (Path(__file__).resolve().with_name(f"format_{n}") for n in (1, 2))
PHOTOS = FORMAT_1 / "data"
_STORED = {
    FORMAT_1: ["ours.keras", "ours.onnx", "imported.keras", "imported.onnx"],
    FORMAT_2: ["planned.keras", "planned.onnx"]
    + [f"{name}-{to}.onnx" for name in ("torchvision", "detectron2") for to in ("cpu", "cuda")],
}
MODELS = {name: folder / name for folder, names in _STORED.items() for name in names}
# What its release computed from each model.
PINS = {name: path.with_name(f"{name}.npz") for name, path in MODELS.items()}
MODELS["shapes.onnx"] = FORMAT_1 / "shapes.onnx"
# The ready model is a later export of the same weights.
MODELS["ready.onnx"] = FORMAT_1.parents[2] / "models/shapes.onnx"
PINS["shapes.onnx"] = PINS["ready.onnx"] = FORMAT_1 / "shapes.onnx.npz"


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
    photos = [load_image(path) for path in sorted(PHOTOS.glob("*.png"))]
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


def resumed(stored, folder):
    """The log, weights and optimiser of the stopped run, once it has finished in `folder`."""
    shutil.copy(stored / "state.npz", folder)
    assert run_command("train", PHOTOS, "--out", folder, "--resume") == 0
    with np.load(folder / "state.npz") as state:
        arrays = {name: state[name] for name in state if name.startswith(("weight/", "optimizer/"))}
    with (folder / "log.csv").open() as file:
        rows = list(csv.DictReader(file))
    columns = [name for name in rows[0] if name.endswith(("_loss", "_rate"))]
    return arrays | {f"log/{name}": np.array([float(r[name]) for r in rows]) for name in columns}
