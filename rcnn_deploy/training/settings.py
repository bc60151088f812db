"""Training settings: a preset, then a TOML file, then the command line."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.spec import ModelSpec, describe_invalid

DEFAULT_PRESET = "resnet18"
# A trained detector has more to lose than a backbone, and a Matterport one has smaller kernels.
FINE_TUNING_RATE = 1e-4
MAX_SETTINGS_BYTES = 1_000_000

Scale = Annotated[float, Field(ge=0.1, le=4)]


class TrainSettings(BaseModel):
    """docs/training.md explains each one."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    preset: str = DEFAULT_PRESET
    backbone_weights: str = ""
    # 1 freezes the stem, 2 the first stage as well, and so on.
    frozen_stages: int = Field(2, ge=0, le=5)

    epochs: int = Field(16, ge=1, le=100_000)
    batch_size: int = Field(1, ge=1, le=256)  # On each device.
    learning_rate: float = Field(6e-4, gt=0)
    warmup: float = Field(0.05, ge=0, lt=1)  # A share of all steps.
    mixed_precision: bool = True
    seed: int = Field(0, ge=0, lt=2**31)

    # Each image gets one of these, or none, with equal chances.
    flips: tuple[Literal["horizontal", "vertical", "both"], ...] = ("horizontal",)
    scale_jitter: tuple[Scale, Scale] = (0.75, 1.25)
    colour_jitter: float = Field(0.2, ge=0, lt=1)

    # For each image.
    rpn_samples: int = Field(256, ge=2, le=10_000)
    roi_samples: int = Field(128, ge=3, le=4096)
    mask_samples: int = Field(16, ge=1, le=1024)

    # Fields of `ModelSpec`.
    model: dict[str, Any] = {}


def preset_names() -> list[str]:
    folder = files(__package__) / "presets"
    return sorted(entry.name.removesuffix(".toml") for entry in folder.iterdir())


def requested_settings(file: Path | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """What the user asked for: the TOML file's values under the options that were given."""
    given = {key: value for key, value in options.items() if value is not None}
    return (_read_toml(file) if file else {}) | given


def resolve_settings(requested: Mapping[str, Any], fine_tuning: bool = False) -> TrainSettings:
    """Fill `requested` in from its preset. A checkpoint to fine-tune brings its own network."""
    name = str(requested.get("preset", DEFAULT_PRESET))
    if name not in preset_names():
        raise InputError(
            f"There is no preset called {name}; choose from {', '.join(preset_names())}."
            + close_match_hint(name, preset_names())
        )
    preset = tomllib.loads((files(__package__) / "presets" / f"{name}.toml").read_text("utf-8"))
    if fine_tuning:
        preset |= {"learning_rate": FINE_TUNING_RATE, "model": {}}
    for key in requested.keys() & ModelSpec.model_fields.keys():
        raise InputError(f"Training settings: {key} belongs under a [model] heading.")
    try:
        settings = TrainSettings.model_validate(preset | dict(requested))
    except ValidationError as error:
        reason = describe_invalid(error, TrainSettings.model_fields)
        raise InputError(f"Training settings: {reason}") from None
    if "class_names" in settings.model:
        raise InputError("Training settings: remove class_names; they come from the data.")
    model = preset.get("model", {}) | requested.get("model", {})
    # Random weights are never worth freezing.
    frozen = settings.frozen_stages if fine_tuning or settings.backbone_weights else 0
    return settings.model_copy(update={"model": model, "frozen_stages": frozen})


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        if file.stat().st_size > MAX_SETTINGS_BYTES:
            raise InputError(f"{file} is over {MAX_SETTINGS_BYTES:,} bytes; it is not settings.")
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None
