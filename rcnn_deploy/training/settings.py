"""Training settings: a preset, then a TOML file, then the command line."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.fields import Settings, describe_invalid, setting
from rcnn_deploy.core.spec.stages import MAX_SIDE

DEFAULT_PRESET = "resnet18"
# A trained detector has more to lose than a backbone, and a Matterport one has smaller kernels.
FINE_TUNING_RATE = 1e-4
MAX_SETTINGS_BYTES = 1_000_000
STAGES = ("stem", "stage2", "stage3", "stage4", "stage5")

Scale = Annotated[float, Field(ge=0.1, le=4)]


class TrainSettings(Settings):
    preset: str = setting(DEFAULT_PRESET, None, "The preset that fills in the other keys")
    backbone_weights: str = setting("", None, 'A timm repository or folder; `""` is random weights')
    frozen_stages: int = setting(
        2, None, "1 freezes the stem, 2 the first stage too. Random weights never are.", ge=0, le=5
    )
    epochs: int = setting(16, None, "Passes over the training photos", ge=1, le=100_000)
    repeats: int = setting(
        1,
        None,
        "Steps that share an augmented image. Frozen stages run once for them.",
        ge=1,
        le=16,
        later=True,
    )
    time_limit: float = setting(
        0.0, None, "Minutes that the schedule is shortened to fit; 0 is off", ge=0, later=True
    )
    validate_every: int = setting(
        1, None, "Epochs between validations. The last always has one.", ge=1, later=True
    )
    validation_photos: int = setting(
        0, None, "About how many of them a validation takes; 0 is all", ge=0, later=True
    )
    validation_tiles: int = setting(
        0,
        None,
        "The tiles that it takes of each photo that runs in tiles; 0 is all",
        ge=0,
        later=True,
    )
    crop: int = setting(
        0,
        None,
        "Train on parts of this side, in canvas pixels; 0 is whole photos, or tiles",
        ge=0,
        le=MAX_SIDE,
        later=True,
    )
    batch_size: int = setting(1, None, "Images on each device. Raise it on a GPU.", ge=1, le=256)
    learning_rate: float = setting(6e-4, None, "Adam's peak rate; 1e-4 with `--from`", gt=0)
    backbone_rate: float = setting(
        1.0, None, "The backbone trains at this times the rate", gt=0, le=1, later=True
    )
    muon: float = setting(
        0.0,
        None,
        "Muon trains the hidden layers after the backbone, at this times the rate; 0 is Adam",
        ge=0,
        le=100,
        later=True,
    )
    warmup: float = setting(
        0.05, None, "The share of steps up to the peak. A cosine then takes it to 0.", ge=0, lt=1
    )
    mixed_precision: bool = setting(
        True, None, "Features in float16 on a GPU, or bfloat16 on a CPU with AVX-512 BF16"
    )
    seed: int = setting(0, None, "Fixes the split, first weights and batches", ge=0, lt=2**31)
    flips: tuple[Literal["horizontal", "vertical", "both"], ...] = setting(
        ("horizontal",), None, "Each image gets one of these, or none, with equal chances"
    )
    scale_jitter: tuple[Scale, Scale] = setting((0.75, 1.25), None, "Times the model's image size")
    colour_jitter: float = setting(
        0.2, None, "How far brightness, contrast and saturation move. Hue is left.", ge=0, lt=1
    )
    rpn_samples: int = setting(256, None, "Anchors that an image trains on", ge=2, le=10_000)
    anchor_iou: float = setting(
        0.7, None, "An anchor is positive from this IoU with an object", gt=0.3, le=1, later=True
    )
    roi_samples: int = setting(128, None, "ROIs that an image trains on", ge=3, le=4096)
    near_boxes: int = setting(
        0,
        None,
        "Shifted copies of the objects' boxes that join an image's proposals",
        ge=0,
        le=4096,
        later=True,
    )
    graded_scores: bool = setting(
        False, None, "Whether a ROI that fits its object loosely learns a lower score", later=True
    )
    mask_samples: int = setting(16, None, "Masks that an image trains on", ge=1, le=1024)
    model: dict[str, Any] = setting({}, None, "A table of the model's keys, structural ones too")

    @property
    def keeps_features(self) -> bool:
        """Whether repeats of an image share one pass through the frozen stages."""
        return self.repeats > 1 and self.frozen_stages > 1


def preset_names() -> list[str]:
    folder = files(__package__) / "presets"
    return sorted(entry.name.removesuffix(".toml") for entry in folder.iterdir())


def requested_settings(file: Path | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """What the user asked for: the TOML file's values under the options that were given."""
    given = {key: value for key, value in options.items() if value is not None}
    requested = _read_toml(file) if file else {}
    size, model = given.pop("image_size", None), requested.get("model", {})
    if size and isinstance(model, dict):  # Anything else is refused later.
        given["model"] = {"tile": 0} | model | {"short_side": size, "long_side": size}
    return requested | given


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


def spec_for(
    settings: TrainSettings, source: ModelSpec | None, class_names: Sequence[str], masks: bool
) -> ModelSpec:
    """The network to train. `source` is that of a checkpoint to fine-tune."""
    # Predict on the canvas that training uses. Tiles are for the new photos to decide.
    base = source and source.replace(canvas="fit", placement="top_left", hidden_classes=0, tile=0)
    masks = masks and settings.model.get("masks", True)
    fields = dict(base or {}) | settings.model | {"class_names": class_names, "masks": masks}
    spec = ModelSpec.parse(fields, "Training settings, [model]")
    if base and (fixed := spec.structural_differences(base)):
        raise InputError(f"[model] can't change {fixed[0]} with --from: the weights fix it.")
    return spec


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
