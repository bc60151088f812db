"""The systems that `speed.compare` can time, and the model files that they run."""

from __future__ import annotations

import hashlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness.environments import HERE, ROOT, SHARED, python_for, run_step
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import atomic_path
from rcnn_deploy.inference.runtime.session import Session

CHECKPOINT = SHARED / "reference" / "person_balloon.h5"
CONFIG = SHARED / "reference" / "person_balloon_config.py"
CLASSES = ("person", "balloon")
PEDESTRIANS = SHARED / "data" / "pedestrians"

EXPORTS: dict[str, list[object]] = {
    "fp32": ["--target", "cpu"],
    "int8": ["--target", "cpu", "--precision", "int8", "--images", PEDESTRIANS / "train"],
    "unrewritten": ["--target", "cpu"],
}
SIDES = {"default": (800, 1024), "own": (320, 384)}


def require_test_data() -> None:
    if not CHECKPOINT.exists():
        raise InputError(f"There is no {CHECKPOINT}. Set RCNN_DEPLOY_TEST_DATA to the test data.")


@dataclass(frozen=True)
class System:
    worker: str  # a module in `workers`
    environment: str | None = None  # None: this one
    onnx: str | None = None  # the name of the file that it runs
    trained: bool = True  # whether it has the reference checkpoint's weights
    fp32: bool = False  # for OpenVINO, which otherwise picks a precision to suit the CPU


SYSTEMS = {
    "matterport": System("matterport", "matterport"),
    "keras": System("our_keras"),
    "fp32": System("our_onnx", onnx="fp32"),
    "int8": System("our_onnx", onnx="int8"),
    "openvino-fp32": System("in_openvino", "openvino", "unrewritten", fp32=True),
    "openvino-default": System("in_openvino", "openvino", "unrewritten"),
    "torchvision-eager": System("torch_eager", "torch", trained=False),
    "torchvision-onnx": System("torch_onnx", onnx="torchvision", trained=False),
}


@dataclass(frozen=True)
class Files:
    """Makes each model file once. A cached file's name holds a digest of all that shaped it."""

    work: Path
    given: dict[str, Path]
    environments: dict[str, Path]
    checkpoint: Path = CHECKPOINT
    config: Path | None = CONFIG
    classes: tuple[str, ...] = CLASSES

    def python(self, system: System) -> Path:
        if system.environment is None:
            return Path(sys.executable)
        return python_for(system.environment, self.environments)

    def settings(self, system: System, common: dict[str, Any]) -> dict[str, Any]:
        """What `system`'s worker needs to load."""
        if system.onnx is None:
            return common
        if system.onnx == "torchvision":
            return common | {
                "onnx": str(self.given.get("torchvision") or self._torchvision(common))
            }
        sides = common["short_side"], common["long_side"]
        changes = [f"--set={key}={common[key]}" for key in common.keys() & {"score_threshold"}]
        path = self.given.get(system.onnx) or self.export(
            system.onnx, [*EXPORTS[system.onnx], *changes], *sides
        )
        info = Session(path, "cpu").info
        if system.onnx in EXPORTS:
            found = (info.spec.short_side, info.spec.long_side, info.precision, info.target)
            precision = "int8" if system.onnx == "int8" else "fp32"
            expected = (*sides, precision, EXPORTS[system.onnx][1])
            if found != expected:
                raise InputError(
                    f"{path} can't stand for {system.onnx}: its sides, precision and target are "
                    f"{found}, not {expected}. Give it another name to time it as an extra row."
                )
        return common | {"onnx": str(path), "spec": info.spec.model_dump(), "fp32": system.fp32}

    def export(self, name: str, options: list[object], short_side: int, long_side: int) -> Path:
        options = ["--classes", ",".join(self.classes), *options]
        options += ["--config", self.config] if self.config else []
        options += ["--set", f"short_side={short_side}", "--set", f"long_side={long_side}"]
        packages = ("checkpoints", "core", "exporting", "network")
        sources = [
            file for each in packages for file in (ROOT / "rcnn_deploy" / each).rglob("*.py")
        ]
        sources += filter(None, [self.checkpoint, self.config])
        path = self._cached(f"{name}-{long_side}", options, sources)
        if not path.exists() and name == "unrewritten":
            plain = [sys.executable, "-m", "benchmarks.harness.plain_graph"]
            run_step(f"Converting {path.name}", *plain, path, short_side, long_side)
        elif not path.exists():
            command = [sys.executable, "-m", "rcnn_deploy", "export", self.checkpoint, "-o", path]
            run_step(f"Exporting {path.name}", *command, *options)
        return path

    def _torchvision(self, common: dict[str, Any]) -> Path:
        shaping = [common[key] for key in ("short_side", "long_side", "detections", "photo_size")]
        sources = [*(HERE / "workers").glob("torch_*.py"), HERE / "requirements" / "torch.txt"]
        path = self._cached("torchvision", shaping, sources)
        if not path.exists():
            command = [
                python_for("torch", self.environments),
                "-m",
                "benchmarks.workers.torch_eager",
            ]
            with atomic_path(path) as partial:
                run_step(f"Exporting {path.name}", *command, json.dumps(common), partial)
        return path

    def _cached(self, name: str, options: list[object], sources: list[Path]) -> Path:
        digest = hashlib.sha256(repr(options).encode())
        for source in sorted(sources):
            digest.update(source.read_bytes())
        return self.work / f"{name}-{digest.hexdigest()[:10]}.onnx"
