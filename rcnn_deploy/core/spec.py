"""`ModelSpec`: everything but the weights that decides what a model computes."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
    model_validator,
)

from rcnn_deploy.core.errors import InputError, close_match_hint

MAX_CLASSES = 5000
MAX_SIDE = 8192
PYRAMID_LEVELS = (2, 3, 4, 5)
# The largest array of pooled features that a spec may ask for, in values: 8 GB of float32.
MAX_POOLED_VALUES = 2**31
MAX_PARAMETERS = 400_000_000

Side = Annotated[int, Field(ge=0, le=MAX_SIDE)]
Width = Annotated[int, Field(ge=1, le=4096)]
Blocks = Annotated[int, Field(ge=1, le=64)]
Pool = Annotated[int, Field(ge=2, le=64)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1e5)]
Name = Annotated[str, Field(min_length=1, max_length=500)]

# These describe the weights, so changing one makes a different model.
STRUCTURAL_FIELDS = frozenset(
    {
        "block",
        "stage_blocks",
        "stem_width",
        "backbone_bias",
        "pyramid_width",
        "rpn_width",
        "box_pool",
        "box_width",
        "head_norm",
        "mask_width",
        "mask_convs",
        "mask_upsamples",
    }
)
# Earlier releases refuse a field that they don't know, so these are saved only when changed.
_LATER_FIELDS = ("mask_upsamples",)


class ModelSpec(BaseModel):
    """Travels inside every checkpoint and ONNX file. Defaults suit a model trained here."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    # Without the background.
    class_names: tuple[Name, ...] = Field(min_length=1, max_length=MAX_CLASSES)

    # The scale takes the short side to `short_side` (downwards only if `shrink`), is at least
    # `min_scale`, and is then lowered until the long side fits `long_side`. 0 turns a rule off.
    short_side: Side = 320
    long_side: Side = 448
    shrink: bool = True
    min_scale: float = Field(0.0, ge=0, le=16)
    # What bilinear resizing sees beyond the image, and how it gets back to whole numbers.
    resize_border: Literal["edge", "zero"] = "edge"
    resize_rounding: Literal["nearest", "down"] = "nearest"
    # The black canvas: `long_side` square, or the least multiple that holds the resized image.
    canvas: Literal["fit", "square"] = "fit"
    canvas_multiple: Literal[32, 64] = 32
    placement: Literal["top_left", "centre"] = "top_left"
    pixel_mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    pixel_std: tuple[Positive, Positive, Positive] = (58.395, 57.12, 57.375)

    block: Literal["basic", "bottleneck"] = "basic"
    stage_blocks: tuple[Blocks, Blocks, Blocks, Blocks] = (2, 2, 2, 2)
    # The four stages are 1, 2, 4 and 8 times this wide; a bottleneck's output 4 times more.
    stem_width: int = Field(64, ge=1, le=256)
    # Which convolution of a bottleneck strides: the first 1×1, or the 3×3.
    stride_on: Literal["spatial", "first"] = "spatial"
    pool_padding: Literal["symmetric", "end"] = "symmetric"
    backbone_bias: bool = False
    norm_epsilon: float = Field(1e-5, gt=0, le=1)

    pyramid_width: Width = 128
    # Levels on which proposals are sought; level n has stride 2**n.
    rpn_levels: tuple[Literal[2, 3, 4, 5, 6], ...] = Field((2, 3, 4, 5, 6), min_length=1)
    rpn_width: Width = 128
    # One size for each of levels 2 to 6, and width-to-height ratios shared by all.
    anchor_sizes: tuple[Positive, Positive, Positive, Positive, Positive] = (32, 64, 128, 256, 512)
    anchor_ratios: tuple[Positive, ...] = Field((0.5, 1.0, 2.0), min_length=1, max_length=16)
    anchor_position: Literal["centre", "corner"] = "centre"
    anchor_stride: Literal[1, 2] = 1

    # Inside the network, a box's far corner is this many pixels short of the continuous one.
    corner_offset: Literal[0, 1] = 0
    # Predicted (dx, dy, log dw, log dh) are multiplied by these.
    rpn_delta_scale: tuple[Positive, Positive, Positive, Positive] = (1.0, 1.0, 1.0, 1.0)
    box_delta_scale: tuple[Positive, Positive, Positive, Positive] = (0.1, 0.1, 0.2, 0.2)
    max_size_delta: float = Field(round(math.log(1000 / 16), 4), gt=0, le=20)
    pre_nms_proposals: int = Field(1500, ge=1, le=100_000)
    proposal_nms: Fraction = 0.7
    proposals: int = Field(300, ge=1, le=20_000)

    roi_grid: Literal["centres", "corners"] = "centres"
    # A box of this side pools from level 4; nothing pools from below `roi_first_level`.
    roi_level_size: Positive = 224
    roi_first_level: Literal[2, 3, 4, 5] = 2
    box_pool: Pool = 7
    box_width: Width = 512
    head_norm: bool = False

    # Whether a proposal may yield a detection for every class, or only for its likeliest.
    class_choice: Literal["every", "best"] = "every"
    score_threshold: Fraction = 0.5
    detection_nms: Fraction = 0.5
    max_detections: int = Field(100, ge=1, le=5000)

    masks: bool = True
    mask_pool: Pool = 14
    mask_width: Width = 128
    mask_convs: int = Field(4, ge=1, le=8)
    # Each doubles the side of a mask.
    mask_upsamples: int = Field(1, ge=1, le=3)
    # Whether a mask is pasted into the box as it is, or into the box rounded to whole pixels.
    mask_paste: Literal["continuous", "rounded"] = "continuous"

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.canvas == "square" and (not self.long_side or self.long_side % 32):
            raise ValueError(
                f"a square canvas needs a long_side that is a multiple of 32, not {self.long_side}"
            )
        if list(self.rpn_levels) != sorted(set(self.rpn_levels)):
            raise ValueError(f"rpn_levels must rise without repeats, not {self.rpn_levels}")
        if self.gathered_values >= MAX_POOLED_VALUES:
            raise ValueError(
                "ROIAlign would need over 8 GB for one image; lower proposals or max_detections"
            )
        upsampled = self.max_detections * self.mask_size**2 * self.mask_width
        if self.mask_upsamples > 1 and upsampled >= MAX_POOLED_VALUES:
            raise ValueError("the masks would need over 8 GB for one image; lower max_detections")
        if self._rough_parameter_count() > MAX_PARAMETERS:
            raise ValueError(f"these depths and widths make over {MAX_PARAMETERS:,} weights")
        return self

    @model_serializer(mode="wrap")
    def _without_later_defaults(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        fields: dict[str, Any] = dump(self)
        for name in _LATER_FIELDS:
            if fields.get(name) == type(self).model_fields[name].default:
                del fields[name]
        return fields

    def _rough_parameter_count(self) -> int:
        backbone = sum(
            18 * blocks * (self.stem_width << stage) ** 2
            for stage, blocks in enumerate(self.stage_blocks)
        )
        pyramid = 9 * self.pyramid_width * (4 * self.pyramid_width + self.rpn_width)
        box_inputs = self.box_pool**2 * self.pyramid_width + self.box_width + 5 * self.num_classes
        mask = 9 * self.mask_convs * self.mask_width * max(self.mask_width, self.pyramid_width)
        return backbone + pyramid + box_inputs * self.box_width + mask

    @property
    def num_classes(self) -> int:
        """Not counting the background."""
        return len(self.class_names)

    @property
    def gathered_values(self) -> int:
        """The most numbers that ROIAlign gathers at once for one image."""
        samples = max(self.proposals * self.box_pool**2, self.max_detections * self.mask_pool**2)
        return 4 * samples * self.pyramid_width

    @property
    def mask_size(self) -> int:
        return self.mask_pool << self.mask_upsamples

    @classmethod
    def parse(cls, fields: Mapping[str, Any], source: str) -> Self:
        """Validate `fields`, raising an `InputError` that names `source` and the bad field."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InputError(f"{source}: {describe_invalid(error, cls.model_fields)}") from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.parse(self.model_dump() | changes, "Invalid setting")

    def with_overrides(self, assignments: Iterable[str]) -> Self:
        """Apply `--set KEY=VALUE` options, refusing those that would not fit the weights."""
        changes = dict(self._read_assignment(text) for text in assignments)
        changed = self.parse(self.model_dump() | changes, "--set")
        fixed = [key for key in STRUCTURAL_FIELDS if getattr(changed, key) != getattr(self, key)]
        fixed += [
            f"the length of {key}"
            for key in ("class_names", "anchor_ratios")
            if len(getattr(changed, key)) != len(getattr(self, key))
        ]
        if changed.masks and not self.masks:
            fixed.append("masks")
        if fixed:
            raise InputError(f"--set can't change {min(fixed)}: the checkpoint's weights fix it.")
        return changed

    def _read_assignment(self, text: str) -> tuple[str, Any]:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as max_detections=50, not {text!r}.")
        if key not in type(self).model_fields or not isinstance(getattr(self, key), tuple):
            return key, _read_scalar(value)
        items = [item.strip().strip("\"'") for item in value.strip("[]()").split(",")]
        return key, [item if key == "class_names" else _read_scalar(item) for item in items if item]


def _read_scalar(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def describe_invalid(error: ValidationError, known_keys: Iterable[str]) -> str:
    """One sentence on the first thing wrong, with a hint if it is a mistyped key."""
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        hint = close_match_hint(str(problem["loc"][-1]), known_keys)
        return f"there is no setting called {key}.{hint}"
    message = problem["msg"].removeprefix("Value error, ")
    if not key:
        return f"{message}."
    if problem["type"] == "missing":
        return f"{key} is missing."
    return f"{key} is {problem['input']!r:.60}: {message[0].lower()}{message[1:]}."
