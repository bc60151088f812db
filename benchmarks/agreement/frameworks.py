"""Hold imported checkpoints to the frameworks that trained them, or time both."""

from __future__ import annotations

import argparse
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.agreement.matching import LIMITS, as_they_are, misses, without_resizing
from benchmarks.harness.environments import (
    HERE,
    add_environment_option,
    named_path,
    positive,
    python_for,
    run_script,
    run_step,
)
from benchmarks.harness.photos import labelled_photos, mosaics
from benchmarks.harness.systems import EXPORTS, PEDESTRIANS, Files, System, require_test_data
from benchmarks.speed import compare as compare_speed
from rcnn_deploy import Predictor
from rcnn_deploy.benchmark.machine import Machine
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.atomic import atomic_path, write_json
from rcnn_deploy.core.images import load_image
from rcnn_deploy.core.reports import Table, print_blocks
from rcnn_deploy.data.loading import load_dataset
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD

AGREEMENT_SIDES, SPEED_SIDES = (320, 448), (800, 1333)
SWIN = "mask-rcnn_swin-t-p4-w7_fpn_1x_coco"


@dataclass(frozen=True)
class Model:
    framework: str
    environment: str
    stock: str  # the framework's name for it
    file: str  # within --work
    steps: int = 110  # of training
    strips: bool = False  # whether to try pictures whose maps are narrower than a window, too


MODELS = {
    "v1": Model("torchvision", "torch", "maskrcnn_resnet50_fpn", "maskrcnn_resnet50_fpn/model.pth"),
    "v2": Model(
        "torchvision", "torch", "maskrcnn_resnet50_fpn_v2", "maskrcnn_resnet50_fpn_v2/model.pth"
    ),
    "detectron2": Model(
        "detectron2", "detectron2", "mask_rcnn_R_50_FPN_3x", "mask_rcnn_R_50_FPN/model_final.pth"
    ),
    "detectron2-cascade": Model(
        "detectron2",
        "detectron2",
        "cascade_mask_rcnn_R_50_FPN_3x",
        "cascade_mask_rcnn_R_50_FPN/model_final.pth",
        steps=140,
    ),
    "mmdetection": Model(
        "mmdetection", "mmdet3", "mask-rcnn_r50_fpn_1x_coco", "mask-rcnn_r50/epoch_1.pth", steps=330
    ),
    "mmdetection-cascade": Model(
        "mmdetection",
        "mmdet3",
        "cascade-mask-rcnn_r50-dconv-c3-c5_fpn_1x_coco",
        "cascade-mask-rcnn_r50-dconv/epoch_1.pth",
        steps=330,
    ),
    "mmdetection-swin": Model(
        "mmdetection", "mmdet3", SWIN, "mask-rcnn_swin-t/epoch_1.pth", steps=200, strips=True
    ),
    "mmdetection-swin-cascade": Model(
        "mmdetection",
        "mmdet3",
        f"cascade-mask-rcnn_r50_fpn_1x_coco+{SWIN}",
        "cascade-mask-rcnn_swin-t/epoch_1.pth",
        strips=True,
    ),
}


def parse_arguments() -> argparse.Namespace:
    prog = "python -m benchmarks.agreement.frameworks"
    parser = argparse.ArgumentParser(prog=prog, description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", choices=MODELS, default=list(MODELS))
    add("--steps", type=positive, help="of training, if a checkpoint is not in --work")
    add("--speed", action="store_true", help="time them at 800/1333, in place of comparing them")
    add("--systems", metavar="A,B", help="of pytorch, torchvision-onnx, fp32 and int8")
    add("--rounds", type=positive, default=15, help="timed runs of each system")
    add("--photos", type=positive, metavar="N", help="time only the first N mosaics")
    add("--threshold", type=float, default=0.5, help="the least score while timing")
    add(
        "--onnx",
        type=named_path,
        action="append",
        default=[],
        metavar="MODEL:NAME=FILE",
        help="use FILE instead of exporting agreement, fp32, int8 or torchvision; any other NAME "
        "adds a timed row",
    )
    add("--work", type=Path, default=HERE / ".envs" / "frameworks", help="for checkpoints and logs")
    add("--results", type=Path, default=HERE / "results", metavar="DIR", help="for the JSON")
    add_environment_option(parser)
    return parser.parse_args()


class Trial:
    """One model's checkpoint, which is trained unless it is there, and all that is made of it."""

    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.model, self.arguments = MODELS[name], arguments
        self.work = arguments.work.resolve()
        self.checkpoint = self.work / self.model.file
        self.folder = self.checkpoint.parent
        prefix, is_detectron2 = f"{name}:", self.model.framework == "detectron2"
        given = {k.removeprefix(prefix): v for k, v in arguments.onnx if k.startswith(prefix)}
        config = self.folder / "config.yaml" if is_detectron2 else None
        environments = dict(arguments.env)
        self.files = Files(self.folder, given, environments, self.checkpoint, config, ("person",))
        if not self.checkpoint.exists():
            steps = arguments.steps or self.model.steps
            options = [self.model.stock, PEDESTRIANS / "train", "--steps", steps]
            self._framework("train", *options, "--out", self.folder)

    def _framework(self, action: str, *options: object) -> None:
        python = python_for(self.model.environment, self.files.environments)
        command = [python, "-m", "benchmarks.frameworks", action, self.model.framework]
        run_step(f"Running {action} for {self.model.stock}", *command, *options)

    def _is_current(self, path: Path) -> bool:
        return path.exists() and path.stat().st_mtime >= self.checkpoint.stat().st_mtime

    def _judged(self, name: str, photos: list[Path]) -> Path:
        out = self.folder / name
        if not self._is_current(out / "found.json"):
            options = ["--sides", *AGREEMENT_SIDES, "--threshold", LOW_SCORE_THRESHOLD]
            self._framework("predict", self.checkpoint, *photos, *options, "--out", out)
        return out

    def agreement(self) -> dict[str, Any]:
        val = load_dataset(PEDESTRIANS / "val")
        val_photos = [sample.path for sample in val.samples]
        photos = unresized_photos(self.work / "unresized", val_photos)
        if self.model.strips:
            photos += strips_of(self.work / "strips", photos[0])
        file = self.files.given.get("agreement") or self.files.export(
            "fp32", EXPORTS["fp32"], *AGREEMENT_SIDES
        )
        judged = self._judged("unresized", photos), self._judged("val", val_photos)
        predictor = Predictor(file, "cpu", score_threshold=LOW_SCORE_THRESHOLD)
        return without_resizing(predictor, photos, judged[0]) | as_they_are(
            predictor, val, judged[1]
        )

    def speed(self) -> dict[str, Any]:
        arguments, given = self.arguments, self.files.given
        known = {"pytorch": System("in_framework", self.model.environment)}
        if self.model.framework == "torchvision":
            known["torchvision-onnx"] = System("torch_onnx", onnx="torchvision")
        known |= {name: System("our_onnx", onnx=name) for name in ("fp32", "int8")}
        wanted = set(arguments.systems.split(",") if arguments.systems else known)
        if unknown := wanted - {*known, "torchvision-onnx"}:
            raise InputError(f"There is no system called {min(unknown)}.")
        systems = {name: system for name, system in known.items() if name in wanted}
        extras = [name for name in given if name not in (*known, "agreement", "torchvision")]
        systems |= {name: System("our_onnx", onnx=name) for name in extras}

        photos = mosaics(labelled_photos(PEDESTRIANS / "val"))[: arguments.photos]
        if "torchvision-onnx" in systems and "torchvision" not in given:
            given["torchvision"] = self._own_export(Image.fromarray(photos[0].pixels))
        method = {"short_side": SPEED_SIDES[0], "long_side": SPEED_SIDES[1]}
        method["score_threshold"] = arguments.threshold
        changes = method | {"framework": self.model.framework, "checkpoint": str(self.checkpoint)}
        rows = compare_speed.measure(
            systems, self.files, photos, "default", arguments.rounds, changes
        )
        compare_speed.show(rows)
        return method | {"photos": len(photos), "rounds": arguments.rounds, "systems": rows}

    def _own_export(self, photo: Image.Image) -> Path:
        threshold, traced = self.arguments.threshold, self.folder / "traced.png"
        path = self.folder / f"torchvision-{threshold}.onnx"
        if not self._is_current(path):
            photo.save(traced)
            options = ["--sides", *SPEED_SIDES, "--threshold", threshold]
            with atomic_path(path) as partial:
                self._framework("onnx", self.checkpoint, traced, *options, "--out", partial)
        return path


def unresized_photos(folder: Path, sources: list[Path]) -> list[Path]:
    """Three of `sources`, scaled and cut so that no model has to resize them."""
    if not any(folder.glob("*.png")):
        folder.mkdir(parents=True, exist_ok=True)
        short, long = AGREEMENT_SIDES
        for source in sources[:: -(-len(sources) // 3)]:
            image = Image.fromarray(load_image(source))
            size = [round(side * short / min(image.size)) for side in image.size]
            image = image.resize(size).crop((0, 0, min(size[0], long), min(size[1], long)))
            image.save(folder / f"{source.stem}.png")
    return sorted(folder.glob("*.png"))


def strips_of(folder: Path, source: Path) -> list[Path]:
    """One lying and one standing. Each is as long as is allowed, so no model resizes it."""
    folder.mkdir(parents=True, exist_ok=True)
    image, long = Image.open(source), AGREEMENT_SIDES[1]
    paths = {size: folder / f"{size[0]}x{size[1]}.png" for size in ((long, 90), (200, long))}
    for size, path in paths.items():
        image.resize(size).save(path)
    return list(paths.values())


def main() -> None:
    arguments = parse_arguments()
    require_test_data()
    for name, _ in arguments.onnx:
        if not name.startswith(tuple(f"{model}:" for model in MODELS)):
            raise InputError(f"--onnx takes MODEL:NAME=FILE, as in v1:fp32=a.onnx, not {name}.")
    machine, failures = asdict(Machine.describe()), []
    for name in arguments.models:
        trial = Trial(name, arguments)
        figures = trial.speed() if arguments.speed else trial.agreement()
        if not arguments.speed:
            rows = [(key, f"{value:.5g}", LIMITS.get(key, "")) for key, value in figures.items()]
            print_blocks(Table(trial.model.stock, ("", "found", "at most"), rows))
            failures += [f"{name}'s {key}" for key in misses(figures)]
        output = arguments.results / f"{'speed' if arguments.speed else 'agreement'}-{name}.json"
        write_json(output, {"machine": machine, "model": trial.model.stock, **figures})
        print_blocks(f"Wrote {output}")
    if failures:
        raise CheckFailedError(f"Past the limit: {', '.join(failures)}.")


if __name__ == "__main__":
    run_script(main)
