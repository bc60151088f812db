"""The commands that run a framework as a judge."""

from __future__ import annotations

import argparse
import json
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np
from PIL import Image, ImageOps
from pycocotools import mask as coco_mask

from benchmarks.frameworks import seeded
from benchmarks.frameworks.seeds import STORED, sample

TRAINED = ("torchvision", "detectron2", "mmdetection")
FRAMEWORKS = (*TRAINED, "mmdetection2")
RESULTS = ("boxes", "scores", "class_ids", "mask_probabilities", "canvas_boxes")


def _module(prefix: str, framework: str) -> ModuleType:
    return import_module(f"benchmarks.frameworks.{prefix}{framework}")


def _read(path: Path) -> np.ndarray:
    return np.array(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))


def train(args: argparse.Namespace) -> None:
    """Train a stock model briefly on a folder with a COCO annotations.json."""
    args.out.mkdir(parents=True, exist_ok=True)
    _module("in_", args.framework).train(args.model, args.data, args.out, args.steps)


def predict(args: argparse.Namespace) -> None:
    """Write PHOTO.npz with the framework's results for each photo, and found.json with masks."""
    framework = _module("in_", args.framework)
    judge = framework.Judge.load(args.checkpoint, args.sides, args.threshold)
    args.out.mkdir(parents=True, exist_ok=True)
    images = []
    for path in args.photos:
        stages = judge.stages(_read(path))
        masks = [coco_mask.encode(np.asfortranarray(m, np.uint8)) for m in stages.pop("masks", [])]
        arrays = {
            name: values if name == "canvas" else sample(name, values)
            for name, values in stages.items()
            if args.stages or name in RESULTS
        }
        np.savez_compressed(args.out / f"{path.stem}.npz", **arrays)
        found = {name: stages[name].tolist() for name in ("boxes", "scores", "class_ids")}
        found["masks"] = [mask | {"counts": mask["counts"].decode()} for mask in masks]
        images.append({"file_name": path.name, **found})
    run = {"versions": framework.VERSIONS, "sides": args.sides, "threshold": args.threshold}
    (args.out / "found.json").write_text(json.dumps(run | {"images": images}))


def onnx(args: argparse.Namespace) -> None:
    """Export a checkpoint with torchvision's own exporter, traced on a photo with objects."""
    judge = _module("in_", args.framework).Judge.load(args.checkpoint, args.sides, args.threshold)
    judge.export(_read(args.photo), args.out)


def seed(args: argparse.Namespace) -> None:
    """Store the narrow variants' outputs under tests/frameworks/seeded."""
    narrow, folder = _module("narrow.", args.framework), STORED / "seeded" / args.framework
    folder.mkdir(parents=True, exist_ok=True)
    for name in args.variants or narrow.VARIANTS:
        seeded.store(narrow, name, folder)


def keys(args: argparse.Namespace) -> None:
    """Store stock models' keys and shapes under tests/frameworks/published."""
    folder = STORED / "published" / args.framework
    folder.mkdir(parents=True, exist_ok=True)
    for name in args.models:
        state = _module("in_", args.framework).published_state(name)
        shapes = {key: list(tensor.shape) for key, tensor in state.items()}
        np.savez_compressed(folder / f"{name}.npz", shapes=seeded.as_bytes(shapes))


def configs(args: argparse.Namespace) -> None:
    """Write what MMDetection makes of each config that it ships."""
    from benchmarks.frameworks.mmdetection.shipped import survey

    args.out.write_text(json.dumps(survey(_module("in_", args.framework))))


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a framework as a judge of our imports.")
    commands = parser.add_subparsers(required=True)
    parsers = {}
    actions = {"train": train, "predict": predict, "onnx": onnx, "seeded": seed, "keys": keys}
    judges = {train: TRAINED, predict: TRAINED, keys: TRAINED, onnx: TRAINED[:1]}
    judges |= {seed: FRAMEWORKS, configs: FRAMEWORKS[2:]}
    for name, action in (actions | {"configs": configs}).items():
        parsers[name] = each = commands.add_parser(name, help=action.__doc__)
        each.add_argument("framework", choices=judges[action])
        each.set_defaults(action=action)
        if action in (train, predict, onnx, configs):
            each.add_argument("--out", type=Path, required=True)
        if action in (predict, onnx):
            each.add_argument("checkpoint", type=Path)
            each.add_argument("--sides", type=int, nargs=2, default=(800, 1333))
            each.add_argument("--threshold", type=float, default=0.05)
    parsers["train"].add_argument("model", help="maskrcnn_resnet50_fpn, mask_rcnn_R_50_FPN_3x, …")
    parsers["train"].add_argument("data", type=Path)
    parsers["train"].add_argument("--steps", type=int, default=110)
    parsers["predict"].add_argument("photos", type=Path, nargs="+")
    parsers["predict"].add_argument("--stages", action="store_true", help="keep every stage")
    parsers["onnx"].add_argument("photo", type=Path)
    parsers["seeded"].add_argument("variants", nargs="*")
    parsers["keys"].add_argument("models", nargs="+")
    args = parser.parse_args()
    args.action(args)


if __name__ == "__main__":
    main()
