"""Training settings: a preset, then a TOML file, then the command line."""

import tomllib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from rcnn_deploy.checkpoints.pretrained import DETR, DINOV2, RESNET18
from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.fields import Settings, describe_invalid
from rcnn_deploy.core.spec.layers import Weighted
from rcnn_deploy.core.spec.stages import MAX_SIDE
from rcnn_deploy.core.text_files import read_text
from rcnn_deploy.training.backbones import BACKBONE_SETTINGS

DEFAULT_PRESET = "resnet18"
# A trained detector has more to lose than a backbone, and a Matterport one has smaller kernels.
FINE_TUNING_RATE = 1e-4
MAX_SETTINGS_BYTES = 1_000_000
# Every backbone has a stem, and a stage for each of its four outputs.
BACKBONE_PARTS = 5

Scale = Annotated[float, Field(ge=0.1, le=4)]


class TrainSettings(Settings):
    """The docstring under each field is its row in docs/settings.md."""

    preset: str = DEFAULT_PRESET
    """The preset that fills in the other keys. Naming one turns the plan off."""
    backbone_weights: str = ""
    """The timm repository or folder of the backbone's first weights. `""` gives random weights."""
    vit_weights: str = DINOV2
    """The same for DINOv2's transformer. A backbone of another family ignores it."""
    frozen_stages: int = Field(2, ge=0, le=BACKBONE_PARTS)
    """How much of the backbone is left unchanged: 1 is the stem, 2 adds the first stage, and 5 is
    all of it. A backbone that starts from random weights is never frozen."""
    epochs: int = Field(16, ge=1, le=100_000)
    """The number of passes over the training photos."""
    repeats: int = Field(1, ge=1, le=16)
    """Each augmented image is used for this many steps, and the frozen stages run on it once."""
    time_limit: float = Field(0.0, ge=0)
    """The schedule is shortened to fit this many minutes. 0 sets no limit."""
    validate_every: int = Field(1, ge=1)
    """The number of epochs between validations. The last epoch is always validated."""
    validation_photos: int = Field(0, ge=0)
    """Each validation uses about this many of the validation photos. 0 uses them all."""
    validation_tiles: int = Field(0, ge=0)
    """Each validation uses this many tiles of a photo that runs in tiles. 0 uses them all."""
    crop: int = Field(0, ge=0, le=MAX_SIDE)
    """Train on square crops of this side, in canvas pixels. 0 trains on whole photos or tiles."""
    batch_size: int = Field(1, ge=1, le=256)
    """The number of images that each device takes in one step."""
    learning_rate: float = Field(6e-4, gt=0)
    """The peak learning rate of the Adam optimiser. With `--from`, the default is 1e-4."""
    backbone_rate: float = Field(1.0, gt=0, le=1)
    """The backbone trains at this multiple of the learning rate."""
    muon: float = Field(0.0, ge=0, le=100)
    """The Muon optimiser trains the hidden layers after the backbone, at this multiple of the
    learning rate. 0 leaves them to Adam."""
    warmup: float = Field(0.05, ge=0, lt=1)
    """The rate rises to its peak over this share of the steps, and then falls along a cosine."""
    mixed_precision: bool = True
    """Whether to compute in float16 on a GPU, and in bfloat16 on a CPU that has AVX-512 BF16."""
    seed: int = Field(0, ge=0, lt=2**31)
    """The seed that fixes the validation split, the first weights and the batches."""
    flips: tuple[Literal["horizontal", "vertical", "both"], ...] = ("horizontal",)
    """Each image gets one of these flips or none, with equal chances. The choices are
    `horizontal`, `vertical` and `both`."""
    scale_jitter: tuple[Scale, Scale] = (0.75, 1.25)
    """Each image is resized to a random multiple of the model's image size, between these two."""
    colour_jitter: float = Field(0.2, ge=0, lt=1)
    """Brightness, contrast and saturation change at random by up to this share. Hue does not."""
    rpn_samples: int = Field(256, ge=2, le=10_000)
    """The number of anchors in each image that the RPN trains on."""
    anchor_iou: float = Field(0.7, gt=0.3, le=1)
    """An anchor counts as showing an object if its IoU with the object's box is at least this."""
    roi_samples: int = Field(128, ge=3, le=4096)
    """The number of proposals in each image that the box head trains on."""
    near_boxes: int = Field(0, ge=0, le=4096)
    """This many shifted copies of the labelled boxes are added to each image's proposals."""
    graded_scores: bool = False
    """Whether a proposal that fits its object loosely is taught a lower score."""
    mask_samples: int = Field(16, ge=1, le=1024)
    """The largest number of masks in each image that the mask head trains on."""
    model: dict[str, Any] = Field({})
    """The `[model]` table. It takes any of the model's keys above, including structural ones."""

    def trains(self, layer: Weighted) -> bool:
        """A layer is left as it is if it is frozen, or on a pyramid level that never runs."""
        return layer.cells > 0 and (layer.part is None or layer.part >= self.frozen_stages)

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
    if (channels := given.pop("channels", None)) and isinstance(model, dict):
        given["model"] = given.get("model", model) | {"channels": list(channels)}
    if (backbone := given.pop("backbone", None)) and isinstance(model, dict):
        if "preset" in requested | given:
            raise InputError(
                "Give --backbone or a preset, not both: a preset has its own backbone."
            )
        shape = dict(BACKBONE_SETTINGS[backbone])
        weights = shape.pop("backbone_weights")
        # A file's other weights stay, since they may be a copy for working offline.
        if requested.get("backbone_weights") in (None, DETR, RESNET18):
            given["backbone_weights"] = weights
        given["model"] = given.get("model", model) | shape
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
    has_random_vit = model.get("backbone_family") == "dinov2" and not settings.vit_weights
    is_trained = fine_tuning or (settings.backbone_weights and not has_random_vit)
    frozen = settings.frozen_stages if is_trained else 0
    return settings.model_copy(update={"model": model, "frozen_stages": frozen})


def spec_for(
    settings: TrainSettings, source: ModelSpec | None, class_names: Sequence[str], masks: bool
) -> ModelSpec:
    """The network to train. `source` is that of a checkpoint to fine-tune."""
    # Predict on the canvas that training uses. Tiles are for the new photos to decide.
    base = source and source.replace(canvas="fit", placement="top_left", hidden_classes=0, tile=0)
    masks = masks and settings.model.get("masks", True)
    fields = dict(base or {}) | {"brightness": "percentiles"} | settings.model
    fields |= {"class_names": class_names, "masks": masks}
    spec = ModelSpec.parse(fields, "Training settings, [model]")
    if base and (fixed := spec.structural_differences(base)):
        raise InputError(f"[model] can't change {fixed[0]} with --from: the weights fix it.")
    return spec


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(file, MAX_SETTINGS_BYTES, "It can't be a settings file."))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{file} is not valid TOML: {error}.") from None
