"""`--config`: a preset, a TOML file, or a Python file with a Config subclass."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any

from rcnn_deploy.checkpoints.matterport.keys import ALL_KEYS, hint
from rcnn_deploy.checkpoints.matterport.python_config import read_python_config
from rcnn_deploy.checkpoints.matterport.settings import UserConfig, normalise
from rcnn_deploy.checkpoints.source import read_text
from rcnn_deploy.core.errors import InputError, close_match_hint

_PRESETS = ("coco", "default")


def read_config(argument: str) -> UserConfig:
    """Read `FILE`, `FILE:CLASS`, `coco` or `default`."""
    if argument.lower() in _PRESETS:
        return UserConfig(f"--config {argument}", is_coco=argument.lower() == "coco")
    path, class_name = _split(argument)
    if path.suffix.lower() != ".toml":
        return read_python_config(path, class_name)
    if class_name:
        raise InputError(f"A TOML file has no classes. Give --config {path} alone.")
    return _read_toml(path)


def _split(argument: str) -> tuple[Path, str | None]:
    # os.path, unlike pathlib, doesn't raise on "~nobody" or on a name that is too long.
    whole = os.path.expanduser(argument)  # noqa: PTH111
    file, _, class_name = whole.rpartition(":")
    has_class = bool(file) and class_name.isidentifier()
    if os.path.isfile(whole):  # noqa: PTH113
        return Path(whole), None
    if has_class and os.path.isfile(file):  # noqa: PTH113
        return Path(file), class_name
    raise InputError(
        f"--config: there is no file at {file if has_class else argument}. Give a Python or TOML "
        f"file, `coco` or `default`.{close_match_hint(argument[:60], _PRESETS)}"
    )


def _read_toml(path: Path) -> UserConfig:
    text = read_text(path)
    # tomllib takes quadratic time over a dotted key, and no setting needs a long line.
    if any(line.count(".") > 200 for line in text.split("\n")):
        raise InputError(f"{path} has a line far longer than any setting. Write KEY = value lines.")
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f'{path} is not valid TOML: {error}. Write lines such as BACKBONE = "resnet50", '
            "TRAIN_BN = false and RPN_ANCHOR_RATIOS = [0.5, 1, 2]."
        ) from None
    if not table:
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
