"""`--config`: a preset, or the one Config class in a Python file."""

from __future__ import annotations

import ast
from pathlib import Path

from rcnn_deploy.checkpoints.matterport.keys import INFERENCE_KEYS
from rcnn_deploy.checkpoints.matterport.settings import UserConfig, normalise
from rcnn_deploy.checkpoints.matterport.source import parse_python
from rcnn_deploy.core.errors import InputError


def read_config(argument: str) -> UserConfig:
    if argument in ("coco", "default"):
        return UserConfig(f"--config {argument}", is_coco=argument == "coco")
    classes = [n for n in ast.walk(parse_python(Path(argument))) if isinstance(n, ast.ClassDef)]
    if len(classes) != 1:
        raise InputError(f"{argument} must hold one class.")
    values = {}
    for node in classes[0].body:
        match node:
            case ast.Assign([ast.Name(key)], expression) if key in INFERENCE_KEYS:
                if key != "NUM_CLASSES":
                    value = ast.literal_eval(expression)
                    values[key] = normalise(key, tuple(value) if isinstance(value, list) else value)
    return UserConfig(argument, values)
