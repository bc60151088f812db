"""The models, photos and datasets that `commands.py` runs on. Each is made once, when needed."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from benchmarks.accuracy.mosaic import Mosaic
from benchmarks.harness.environments import last_lines
from benchmarks.harness.systems import CHECKPOINT, CONFIG, PEDESTRIANS
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import SetupError
from rcnn_deploy.core.masks import RleMask
from rcnn_deploy.core.reports import err
from rcnn_deploy.data.dataset import Sample
from rcnn_deploy.data.formats.coco import writer as coco_writer
from rcnn_deploy.data.formats.target import Target
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.data.shapes import CLASS_NAMES, write_shapes

LARGE_SIZE = (3456, 4608)  # 16 megapixels
CROWD_PHOTOS, CROWD_SIDE = 12, 1536  # About 350 shapes in each.
CROWD_SETTINGS = {"short_side": CROWD_SIDE, "long_side": CROWD_SIDE, "max_detections": 800}
CROWD_SETTINGS |= {"pre_nms_proposals": 6000, "proposals": 2000}
_GIVEN = {
    "reference": CHECKPOINT,
    "config": CONFIG,
    "pedestrians": PEDESTRIANS / "val",
    "photo": PEDESTRIANS / "val/FudanPed00003.jpg",
}
_SAVE_REFERENCE = """
import pathlib, sys
from rcnn_deploy.jobs.networks import load_network
network = load_network(*sys.argv[1:3], overrides={"short_side": 800, "long_side": 1024})
from rcnn_deploy.network.checkpoint import save_checkpoint
save_checkpoint(network, pathlib.Path(sys.argv[3]))
"""


def python_in(tree: Path, folder: Path, *words: object) -> None:
    """Run Python on the source in `tree`, with `folder` as its working folder and its cache."""
    environment = os.environ | {"PYTHONPATH": str(tree), "XDG_CACHE_HOME": str(folder)}
    command = [sys.executable, "-P", *map(str, words)]
    done = subprocess.run(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if done.returncode:
        raise SetupError(f"{' '.join(command)} failed in {tree}:\n{last_lines(done.stdout)}")


@dataclass(frozen=True)
class Inputs:
    work: Path
    tree: Path  # the source that makes the models

    @property
    def names(self) -> set[str]:
        return _GIVEN.keys() | self._recipes().keys()

    def path(self, name: str) -> Path:
        if name in _GIVEN:
            return _GIVEN[name]
        file, make = self._recipes()[name]
        folder, unfinished = self.work / name, self.work / f"{name}.unfinished"
        if not folder.exists():
            err.print(f"Making {name}…")
            shutil.rmtree(unfinished, ignore_errors=True)
            unfinished.mkdir(parents=True)
            make(unfinished / file)
            unfinished.rename(folder)
        return folder / file

    def _recipes(self) -> dict[str, tuple[str, Callable[[Path], object]]]:
        crowded = [f"--set={key}={value}" for key, value in CROWD_SETTINGS.items()]
        return {
            "shapes": ("data", lambda path: write_shapes(path, 100, seed=11)),
            "many_shapes": ("data", lambda path: write_shapes(path, 2000, seed=12)),
            "crowd": ("data", self._write_crowds),
            "large_png": ("large.png", _write_large_photo),
            "large_jpeg": ("large.jpg", _write_large_photo),
            "tiny_keras": ("demo/run/best.keras", self._run_demo),
            "reference_keras": ("reference.keras", self._save_reference),
            "tiny_onnx": ("model.onnx", lambda path: self._export("tiny_keras", path)),
            "crowd_onnx": ("model.onnx", lambda path: self._export("tiny_keras", path, *crowded)),
            "reference_onnx": ("model.onnx", lambda path: self._export("reference_keras", path)),
        }

    def _run_demo(self, checkpoint: Path) -> None:
        python_in(self.tree, checkpoint.parents[2], "-m", "rcnn_deploy", "demo")

    def _save_reference(self, path: Path) -> None:
        python_in(self.tree, path.parent, "-c", _SAVE_REFERENCE, CHECKPOINT, CONFIG, path)

    def _export(self, checkpoint: str, path: Path, *options: str) -> None:
        words = ["export", self.path(checkpoint), "-o", path, "--target=cpu", *options]
        python_in(self.tree, path.parent, "-m", "rcnn_deploy", *words)

    def _write_crowds(self, folder: Path) -> None:
        shapes, size = load_dataset(self.path("shapes")), (CROWD_SIDE, CROWD_SIDE)
        with coco_writer.write(Target(folder, CLASS_NAMES, has_masks=True), "") as add:
            for number in range(1, CROWD_PHOTOS + 1):
                mosaic, path = Mosaic(shapes, size, number), folder / f"{number}.png"
                mosaic.save(path)
                masks = tuple(
                    RleMask.from_patch(replace(own, top=own.top + top, left=own.left + left), size)
                    for photo, top, left in mosaic.placed
                    for own in photo.objects.patches()
                )
                ids = np.concatenate([photo.objects.class_id for photo, _, _ in mosaic.placed])
                boxes = [mask.box() for mask in masks]
                objects = Detections.ground_truth(boxes, ids, CLASS_NAMES, size, masks)
                add(Sample(path, objects), path.name)


def _write_large_photo(path: Path) -> None:
    """Real photos side by side, so that it compresses as a photo does."""
    Mosaic(load_dataset(PEDESTRIANS / "train"), LARGE_SIZE).save(path)
