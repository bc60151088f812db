"""Checking where a model will be written, before minutes of work go into it."""

from __future__ import annotations

import os
from pathlib import Path

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files import refuse_to_overwrite


def check_model_output(output: Path, json_file: Path | None, *inputs: Path | str | None) -> None:
    sources = [Path(source) for source in inputs if source]
    for path in (output, json_file):
        refuse_to_overwrite(path, sources)
    if output.suffix.lower() != ".onnx":
        raise InputError(f"The output's name must end in .onnx, as in -o {output.stem}.onnx.")
    if json_file and json_file.resolve() == output.resolve():
        raise InputError(f"--json would overwrite {output}. Choose another name for it.")
    folder = next(parent for parent in output.resolve().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Can't write {output}: {folder} is not a folder that you may write to.")
