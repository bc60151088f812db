"""What `commands.py` times. A word in braces is an input that `command_inputs.py` makes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from string import Formatter
from typing import NamedTuple


class Case(NamedTuple):
    kind: str  # as `command_timer.py` takes it
    texts: tuple[str, ...]

    @property
    def inputs(self) -> set[str]:
        return {name for text in self.texts for _, name, _, _ in Formatter().parse(text) if name}

    def arguments(self, paths: Mapping[str, Path]) -> list[str]:
        spell = repr if self.kind == "call" else str
        spelt = {name: spell(str(path)) for name, path in paths.items()}
        return [self.kind, *(text.format_map(spelt) for text in self.texts)]


def command(line: str) -> Case:
    """Timed from the start of the process to its end."""
    return Case("command", tuple(line.split()))


def call(statement: str, setup: str = "") -> Case:
    return Case("call", (setup, statement))


_REFERENCE = "{reference} --config {config} --set short_side=800 --set long_side=1024"
_ONE_PHOTO = "pixels = load_image({photo})"
_CROWD = "pixels = load_image({crowd} + '/1.png'); model = Predictor({crowd_onnx})"

CASES = {
    "version": command("--version"),
    "help": command("--help"),
    "help-train": command("train --help"),
    "doctor": command("doctor"),
    "inspect-keras-small": command("inspect {tiny_keras}"),
    "inspect-keras-large": command("inspect {reference_keras}"),
    "inspect-onnx-small": command("inspect {tiny_onnx}"),
    "inspect-onnx-large": command("inspect {reference_onnx}"),
    "inspect-h5": command("inspect {reference}"),
    "inspect-data-small": command("inspect {pedestrians}"),
    "inspect-data-large": command("inspect {many_shapes}"),
    "convert-small": command("convert {pedestrians} out --to yolo"),
    "convert-large": command("convert {many_shapes} out --to yolo"),
    "predict-small": command("predict {tiny_onnx} {photo}"),
    "predict-many": command("predict {tiny_onnx} {many_shapes}"),
    "predict-16mp-png": command("predict {tiny_onnx} {large_png}"),
    "predict-16mp-jpeg": command("predict {tiny_onnx} {large_jpeg}"),
    "predict-crowd": command("predict {crowd_onnx} {crowd}"),
    # With the doubtful objects that `evaluate` needs too.
    "predict-crowd-0.05": command("predict {crowd_onnx} {crowd} --score-threshold 0.05"),
    "predict-resnet50": command("predict {reference_onnx} {photo}"),
    "evaluate-small": command("evaluate {tiny_onnx} {shapes}"),
    "evaluate-many": command("evaluate {tiny_onnx} {many_shapes}"),
    "evaluate-crowd": command("evaluate {crowd_onnx} {crowd}"),
    "evaluate-report": command("evaluate {crowd_onnx} {crowd} --report report.html"),
    "evaluate-keras": command("evaluate {tiny_keras} {shapes}"),
    "bench": command("bench {tiny_onnx} --images {shapes}"),
    "train-small": command("train {shapes} --out run --preset tiny --epochs 1"),
    "export-small": command("export {tiny_keras} -o model.onnx"),
    "export-small-int8": command(
        "export {tiny_keras} -o m.onnx --precision int8 --images {shapes}"
    ),
    "export-resnet50": command(f"export {_REFERENCE} -o model.onnx"),
    "export-resnet50-int8": command(
        f"export {_REFERENCE} -o model.onnx --precision int8 --images {{pedestrians}}"
    ),
    "verify-small": command("verify {tiny_keras} {tiny_onnx} --images {shapes}"),
    "verify-resnet50": command("verify {reference_keras} {reference_onnx}"),
    "python-open-small": call("Predictor({tiny_onnx})"),
    "python-open-large": call("Predictor({reference_onnx})"),
    "python-predict-small": call("model(pixels)", _ONE_PHOTO + "; model = Predictor({tiny_onnx})"),
    "python-predict-crowd": call("model(pixels)", _CROWD),
    "python-json-crowd": call("model(pixels).to_json()", _CROWD),
    "python-draw-crowd": call("draw(pixels, found)", _CROWD + "; found = model(pixels)"),
    "python-load-small": call("load_image({photo})"),
    "python-load-16mp-png": call("load_image({large_png})"),
    "python-save-small": call("save_image('out.png', pixels)", _ONE_PHOTO),
    "python-save-16mp-png": call(
        "save_image('out.png', pixels)", "pixels = load_image({large_png})"
    ),
    "python-dataset-small": call("load_dataset({pedestrians})"),
    "python-dataset-large": call("load_dataset({many_shapes})"),
}
