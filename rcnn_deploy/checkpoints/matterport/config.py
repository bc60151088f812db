"""`--config`: a preset, a TOML file, a log, or a Python file with a Config subclass."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from rcnn_deploy.checkpoints import coco_classes
from rcnn_deploy.checkpoints.matterport.display import read_display
from rcnn_deploy.checkpoints.matterport.keys import ALL_KEYS, hint
from rcnn_deploy.checkpoints.matterport.python_config import read_python_config
from rcnn_deploy.checkpoints.matterport.settings import UserConfig, normalise
from rcnn_deploy.checkpoints.parsing import read_toml
from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.home import expand_home

_PRESETS = ("coco", "default", "pixellib")
_TOML = 'Write lines such as BACKBONE = "resnet50", TRAIN_BN = false and MASK_SHAPE = [28, 28].'


def read_config(argument: str, num_classes: int = 1) -> UserConfig:
    """Read `FILE`, `FILE:CLASS` or a preset, for a checkpoint with `num_classes` classes."""
    if argument.lower() in _PRESETS and not Path(argument).is_file():
        if argument.lower() == "pixellib":
            return _pixellib(num_classes)
        return UserConfig(f"--config {argument}", is_coco=argument.lower() == "coco")
    path, class_name = _split(argument)
    if path.suffix.lower() != ".toml":
        is_python = class_name or path.suffix.lower() in (".py", ".ipynb")
        shown = None if is_python else read_display(path)
        return shown or read_python_config(path, class_name)
    if class_name:
        raise InputError(f"A TOML file has no classes. Give --config {path} alone.")
    return _read_toml(path)


def _pixellib(num_classes: int) -> UserConfig:
    """PixelLib keeps Matterport's settings for the COCO weights, and 512 pixels for any other."""
    if num_classes == len(coco_classes.NAMES):
        note = "These are the settings of PixelLib's instance_segmentation(), without infer_speed."
        return UserConfig("--config pixellib", is_coco=True, notes=[note])
    note = (
        "These are the defaults of PixelLib's inferConfig(). If you gave it image_min_dim or "
        "image_max_dim, add --set short_side=N --set long_side=N."
    )
    sides = {"IMAGE_MIN_DIM": 512, "IMAGE_MAX_DIM": 512}
    return UserConfig("--config pixellib", sides, notes=[note])


def _split(argument: str) -> tuple[Path, str | None]:
    # os.path, unlike pathlib, doesn't raise on a name that is too long.
    whole = expand_home(argument)
    file, _, class_name = whole.rpartition(":")
    has_class = bool(file) and class_name.isidentifier()
    if os.path.isfile(whole):  # noqa: PTH113
        return Path(whole), None
    if has_class and os.path.isfile(file):  # noqa: PTH113
        return Path(file), class_name
    raise InputError(
        f"--config: there is no file at {file if has_class else argument}. Give a Python or TOML "
        f"file, a log, `coco`, `pixellib` or `default`.{close_match_hint(argument[:60], _PRESETS)}"
    )


def _read_toml(path: Path) -> UserConfig:
    if not (table := read_toml(path, _TOML)):
        raise InputError(f"{path} is empty. For Matterport's own settings, give --config default.")
    values: dict[str, Any] = {}
    for name, value in table.items():
        key = name.upper()
        if key not in ALL_KEYS:
            advice = " Put the keys at the top, with no [heading]." * isinstance(value, dict)
            raise InputError(
                f"{path}: there is no Matterport setting {name:.60}.{advice or hint(key)}"
            )
        if key in values:
            raise InputError(f"{path} sets {key} twice. Keep one.")
        values[key] = normalise(key, value)
    return UserConfig(str(path), values)
