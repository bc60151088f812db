"""The stages' settings together: all of them for the network, and a few for the predictor."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticKnownError

from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.spec import dinov2, heads, stages, swin
from rcnn_deploy.core.spec.architecture import BACKBONES, describe_network
from rcnn_deploy.core.spec.dinov2 import Dinov2Spec
from rcnn_deploy.core.spec.fields import Settings, describe_invalid, refuse_if_newer, setting
from rcnn_deploy.core.spec.layers import LayerTable
from rcnn_deploy.core.spec.swin import SwinSpec

# The largest array of pooled features that a spec may ask for, in values: 8 GB of float32.
MAX_POOLED_VALUES = 2**31
MAX_PARAMETERS = 400_000_000
# Where the number of samples varies, ROIAlign sorts proposals by it, most first, and pools them in
# groups that end at these shares. A few long, thin boxes then don't set the cost of all.
GROUP_ENDS = (1 / 64, 1 / 16, 1 / 4, 1 / 2, 3 / 4, 1)
LEAST_GROUPED = 64

Group = TypeVar("Group", bound=Settings)


class PredictorSpec(stages.OutputSpec, stages.CanvasSpec, stages.PictureSpec):
    """What running a file takes. Its other keys are kept as attributes, unchecked."""

    model_config = ConfigDict(extra="allow")

    # These limit a GPU's batch.
    pyramid_width: PositiveInt
    proposals: PositiveInt
    box_pool: PositiveInt
    mask_pool: PositiveInt
    box_bin_samples: NonNegativeInt = 1
    mask_bin_samples: NonNegativeInt = 1
    roi_level_size: PositiveFloat = 224
    deformable_stages: tuple[Literal[2, 3, 4, 5], ...] = ()
    stem_width: PositiveInt = 64
    bottleneck_width: NonNegativeInt = 0
    layer_widths: dict[str, PositiveInt] = Field({})
    backbone_family: str = "resnet"
    vit_width: PositiveInt = 384
    vit_head_width: PositiveInt = 64
    vit_window: PositiveInt = 32
    swin_width: PositiveInt = 96
    swin_heads: tuple[PositiveInt, ...] = Field((3,), min_length=1)
    swin_window: PositiveInt = 7
    swin_expansion: PositiveFloat = 4

    mask_score_power: NonNegativeInt = 0


def score_scale(spec: ModelSpec | PredictorSpec) -> float:
    """About what its masks do to a model's middling scores, and so to any limit on them."""
    return 0.5 if spec.masks and spec.mask_score_power else 1.0


def gathered_values(spec: ModelSpec | PredictorSpec, usually: bool = False) -> int:
    """The most numbers that are gathered at once, or that attention holds, for one image.

    usually: by ROIAlign alone, with boxes of the usual shapes, where its samples depend on them.
    """

    def rows(samples: int, pool: int) -> int:
        """For one box."""
        if samples or usually:
            return 4 * ((samples or 2) * pool) ** 2
        # A box's level limits its area in cells, and the canvas its length. Each bin reads under
        # two cells more than it spans, both ways.
        side = spec.long_side or stages.MAX_SIDE
        square, length = max(spec.roi_level_size * math.sqrt(2) / 16, side / 32), side / 4
        return math.ceil(square**2 + 2 * pool * (length + square) + 4 * pool**2)

    grouped = not spec.box_bin_samples and spec.proposals >= LEAST_GROUPED
    boxes = math.ceil(spec.proposals / 4) if grouped else spec.proposals
    pooled = spec.pyramid_width * max(
        boxes * rows(spec.box_bin_samples, spec.box_pool),
        spec.max_detections * rows(spec.mask_bin_samples, spec.mask_pool),
    )
    return pooled if usually else max(pooled, _deformed_values(spec), _transformer_values(spec))


def _deformed_values(spec: ModelSpec | PredictorSpec) -> int:
    """A deformable convolution gathers four neighbours for each of nine taps."""
    side, most = (spec.long_side or stages.MAX_SIDE) + spec.canvas_multiple, 0
    for stage in spec.deformable_stages:
        prefix, usual = f"backbone/stage{stage}/", spec.bottleneck_width or spec.stem_width
        own = [
            width
            for name, width in spec.layer_widths.items()
            if name.startswith(prefix) and name.endswith("/conv1")
        ]
        most = max(most, 36 * (side >> stage) ** 2 * max([usual << (stage - 2), *own]))
    return most


def _transformer_values(spec: ModelSpec | PredictorSpec) -> int:
    """Attention has a score for each head and each pair of tokens in a window."""
    side = (spec.long_side or stages.MAX_SIDE) + spec.canvas_multiple
    if spec.backbone_family == "swin":  # Each further stage has a quarter of the tokens.
        window, width = spec.swin_window, max(3, spec.swin_expansion) * spec.swin_width
        windows, places = math.ceil(side / swin.PATCH / window) ** 2, window**2
        count = spec.swin_heads[0]
    elif spec.backbone_family == "dinov2":
        cells, width = side // dinov2.PATCH, 4 * spec.vit_width
        windows, places = (
            math.ceil(cells / spec.vit_window) ** 2,
            min(cells, spec.vit_window) ** 2 + 1,
        )
        count = spec.vit_width // spec.vit_head_width
    else:
        return 0
    return math.ceil(windows * places * max(count * places, width))


# The last stage comes first, because pydantic lists the fields of bases in reverse.
class ModelSpec(
    stages.OutputSpec,
    heads.OutlineSpec,
    heads.MaskHeadSpec,
    heads.SelectionSpec,
    heads.BoxHeadSpec,
    stages.RoiAlignSpec,
    stages.ProposalSpec,
    stages.RpnSpec,
    stages.PyramidSpec,
    SwinSpec,
    Dinov2Spec,
    stages.PreprocessSpec,
    stages.PictureSpec,
):
    """Everything but the weights that decides what a model computes. Every saved file has it."""

    backbone_family: str = setting("resnet", "structural")
    """The kind of backbone. `resnet` covers ResNeXts too, `dinov2` is a vision transformer beside a
    ResNet's first stages, and `swin` is a Swin transformer."""
    layer_widths: dict[str, Annotated[int, Field(ge=1, le=8192)]] = setting({}, "structural")
    """The [layers that have a width of their own](#a-width-for-each-layer), by name."""

    def __hash__(self) -> int:
        """Specs are the keys of caches, and a dictionary can't be hashed."""
        return hash(tuple(value for key, value in self if key != "layer_widths"))

    def layer_table(self) -> LayerTable:
        return describe_network(self, self.masks)

    @field_validator("backbone_family")
    @classmethod
    def _check_family(cls, family: str) -> str:
        if family not in BACKBONES:
            raise PydanticKnownError("literal_error", {"expected": " or ".join(BACKBONES)})
        return family

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if gathered_values(self, usually=True) >= MAX_POOLED_VALUES:
            raise ValueError(
                "ROIAlign would need over 8 GB for one image; lower proposals or max_detections"
            )
        if self.mask_upsamples > 1 and self.max_detections * self.mask_values >= MAX_POOLED_VALUES:
            raise ValueError("the masks would need over 8 GB for one image; lower max_detections")
        if self.layer_table().parameters > MAX_PARAMETERS:
            raise ValueError(f"these depths and widths make over {MAX_PARAMETERS:,} weights")
        return self

    @model_validator(mode="after")
    def _check_layer_widths(self) -> Self:
        # A spec whose mask head was dropped keeps that head's widths.
        names = [layer.name for layer in describe_network(self, masks=True).layers()]
        for name in sorted(self.layer_widths.keys() - names):
            hint = close_match_hint(name, names)
            raise ValueError(f"layer_widths names {name!r:.60}, which is not a layer.{hint}")
        return self

    @property
    def mask_values(self) -> int:
        """How many numbers the mask head holds for one object, just before its last layer."""
        return self.mask_size**2 * describe_network(self, masks=True).layers()[-1].shape[0]

    @property
    def mask_cells(self) -> int:
        """How many of a mask's cells lie along a side of its box, without the margin."""
        return round(self.mask_size / (1 + 2 * self.mask_margin))

    @property
    def used_levels(self) -> range:
        """The pyramid levels that the RPN or ROIAlign reads. The others are never computed."""
        return range(min(self.rpn_levels[0], self.roi_first_level), stages.PYRAMID_LEVELS[-1] + 1)

    @property
    def blends_are_whole(self) -> bool:
        """Whether the weights with which a map is read between its pixels always sum to 1."""
        loses_weight = self.roi_grid == "unaligned" or self.empty_rois == "zeros"
        return not (loses_weight or self.deformable_stages)

    def only(self, group: type[Group]) -> Group:
        """One stage's settings, without the others'."""
        return group.model_construct(**dict(self))

    @classmethod
    def parse(cls, fields: Mapping[str, Any], source: str, saved: bool = False) -> Self:
        """Validate typed or `saved` fields. An `InputError` names `source` and the bad one."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            if saved:
                refuse_if_newer(error, source)
            raise InputError(f"{source}: {describe_invalid(error, cls.model_fields)}") from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some fields changed."""
        return self.parse(self.model_dump() | changes, "Invalid setting")

    def with_overrides(self, assignments: Iterable[str]) -> Self:
        """Apply `--set KEY=VALUE` options, refusing those that would not fit the weights."""
        changes = dict(self._read_assignment(text) for text in assignments)
        changed = self.parse(self.model_dump() | changes, "--set")
        fixed = self.structural_differences(changed)
        fixed += [
            f"the length of {key}"
            for key in self.keys_where(kind="length")
            if len(getattr(changed, key)) != len(getattr(self, key))
        ]
        if changed.masks and not self.masks:
            fixed.append("masks")
        if fixed:
            raise InputError(f"--set can't change {min(fixed)}: the checkpoint's weights fix it.")
        return changed

    def structural_differences(self, other: ModelSpec) -> list[str]:
        keys = self.keys_where(kind="structural")
        return sorted(key for key in keys if getattr(self, key) != getattr(other, key))

    def _read_assignment(self, text: str) -> tuple[str, Any]:
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, such as max_detections=50, not {text!r}.")
        if key not in type(self).model_fields or not isinstance(getattr(self, key), tuple):
            return key, _read_scalar(value)
        if key == "cascade_delta_scales":  # Four numbers for each head, with or without brackets.
            numbers = [_read_scalar(item) for item in re.findall(r"[^][(),\s]+", value)]
            return key, [numbers[start : start + 4] for start in range(0, len(numbers), 4)]
        items = [item.strip().strip("\"'") for item in value.strip("[]()").split(",")]
        return key, [item if key == "class_names" else _read_scalar(item) for item in items if item]


def _read_scalar(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
