"""One group of settings for each stage. A key that several stages read is in a base of each."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rcnn_deploy.core.spec.fields import Settings, setting

MAX_CLASSES = 5000
MAX_SIDE = 8192
PYRAMID_LEVELS = (2, 3, 4, 5)

Side = Annotated[int, Field(ge=0, le=MAX_SIDE)]
Width = Annotated[int, Field(ge=1, le=4096)]
Blocks = Annotated[int, Field(ge=1, le=64)]
Pool = Annotated[int, Field(ge=2, le=64)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1e5)]
Scales = tuple[Positive, Positive, Positive, Positive]
Name = Annotated[str, Field(min_length=1, max_length=500)]
Names = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_CLASSES)]
OptionalWidth = Annotated[int, Field(ge=0, le=4096)]
Samples = Annotated[int, Field(ge=0, le=4)]
Distance = Annotated[float, Field(ge=0, le=MAX_SIDE)]
Norm = Literal["none", "batch", "group"]

later = partial(setting, later=True)


class _Classes(Settings):
    class_names: Names = setting(..., "length", "The classes, without the background")

    @property
    def num_classes(self) -> int:
        return len(self.class_names)


class _Objects(_Classes):
    max_detections: int = setting(100, "deployment", "The most objects an image", ge=1, le=5000)


class _Corners(Settings):
    corner_offset: Literal[0, 1] = setting(
        0, "trained", "How many pixels short of its true place the network puts a box's far corner"
    )


class _Deltas(_Corners):
    max_size_delta: float = setting(
        4.1352, "trained", "The most that the logarithm of a box's side may grow", gt=0, le=20
    )


class NormSpec(Settings):
    norm_epsilon: float = setting(1e-5, "trained", "The ε of every norm", ge=0, le=1)
    norm_groups: Width = later(
        32, "structural", "The groups of a group norm, if they divide its channels"
    )


class _Head(_Classes, NormSpec):
    head_norm: bool = setting(False, "structural", "Batch norm in the box and mask heads")


class CanvasSpec(Settings):
    short_side: Side = setting(320, "deployment", "The short side is scaled to this; 0 is off")
    long_side: Side = setting(448, "deployment", "The scale is lowered to fit this; 0 is off")
    shrink: bool = setting(True, "deployment", "Whether `short_side` may make an image smaller")
    min_scale: float = setting(
        0.0, "deployment", "The least scale, but for `long_side`", ge=0, le=16
    )
    size_rounding: Literal["half_even", "half_up", "down"] = later(
        "half_even", "deployment", "How the resized image's sides become whole numbers"
    )
    canvas: Literal["fit", "square"] = setting(
        "fit", "deployment", "The canvas fits the resized image, or is `long_side` square"
    )
    canvas_multiple: Literal[32, 64] = setting(32, "deployment", "Divides a `fit` canvas's sides")
    shared_canvases: bool = later(
        False,
        "deployment",
        "Pad each side of a `fit` canvas further, in steps of a third of `short_side`, so "
        "that photos of many sizes [share a few captures](gpu.md#photos-of-mixed-sizes) on a GPU",
    )

    @model_validator(mode="after")
    def _check_square(self) -> Self:
        if self.canvas == "square" and (not self.long_side or self.long_side % 32):
            raise ValueError(
                f"a square canvas needs a long_side that is a multiple of 32, not {self.long_side}"
            )
        return self


class PreprocessSpec(CanvasSpec, _Corners):
    resize_filter: Literal["bilinear", "antialiased"] = later(
        "bilinear",
        "trained",
        "`antialiased` is Pillow's bilinear filter, which widens as it shrinks. It has its own "
        "border and rounding, and goes across first; Pillow 13 takes some tall images down first.",
    )
    resize_border: Literal["edge", "zero"] = setting(
        "edge", "trained", "What bilinear resizing sees beyond the image"
    )
    resize_rounding: Literal["nearest", "down", "none"] = setting(
        "nearest", "trained", "How resized pixels get back to whole numbers"
    )
    placement: Literal["top_left", "centre"] = setting(
        "top_left", "deployment", "Where the image lies on the canvas"
    )
    padding: Literal["black", "mean"] = later(
        "black", "trained", "The rest of the canvas. `mean` is zero after normalising."
    )
    pixel_mean: tuple[float, float, float] = setting(
        (123.675, 116.28, 103.53), "trained", "Subtracted from red, green and blue, of 0 to 255"
    )
    pixel_std: tuple[Positive, Positive, Positive] = setting(
        (58.395, 57.12, 57.375), "trained", "Divides them after that"
    )


class BackboneSpec(NormSpec):
    block: Literal["basic", "bottleneck"] = setting("basic", "structural", "The residual block")
    stage_blocks: tuple[Blocks, Blocks, Blocks, Blocks] = setting(
        (2, 2, 2, 2), "structural", "The blocks in each stage"
    )
    stem_width: int = setting(
        64, "structural", "The stages are 1, 2, 4 and 8 times this wide", ge=1, le=256
    )
    stride_on: Literal["spatial", "first"] = setting(
        "spatial", "trained", "Which convolution of a bottleneck strides: the 3×3 or the first 1×1"
    )
    pool_padding: Literal["symmetric", "end"] = setting(
        "symmetric", "trained", "The stem's pool pads all sides, or the bottom and right"
    )
    backbone_bias: bool = setting(False, "structural", "Whether convolutions have a bias")
    backbone_norm: Literal["batch", "group"] = later("batch", "structural", "After each of them")
    bottleneck_width: OptionalWidth = later(
        0, "structural", "Inside the first stage's bottlenecks; 0 is `stem_width`"
    )
    bottleneck_groups: Width = later(1, "structural", "The groups of their 3×3, as in ResNeXt")

    @property
    def inner_width(self) -> int:
        """Inside the first stage's blocks. Each later stage doubles it."""
        return (self.block == "bottleneck" and self.bottleneck_width) or self.stem_width

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.block == "bottleneck" and self.inner_width % self.bottleneck_groups:
            raise ValueError(f"bottleneck_groups must divide the width, {self.inner_width}")
        return self


class PyramidSpec(NormSpec):
    pyramid_width: Width = setting(128, "structural", "The channels of every level")
    pyramid_norm: Norm = later("none", "structural", "After each convolution, in place of a bias")
    pyramid_merge: Literal["sum", "mean"] = later(
        "sum", "trained", "How a level is joined with the one above"
    )


class AnchorSpec(_Corners):
    rpn_levels: tuple[Literal[2, 3, 4, 5, 6], ...] = setting(
        (2, 3, 4, 5, 6), "deployment", "The levels that give proposals, rising", min_length=1
    )
    anchor_sizes: tuple[Positive, Positive, Positive, Positive, Positive] = setting(
        (32, 64, 128, 256, 512), "trained", "In canvas pixels, for levels 2 to 6"
    )
    anchor_ratios: tuple[Positive, ...] = setting(
        (0.5, 1.0, 2.0), "length", "Width over height", min_length=1, max_length=16
    )
    anchor_scales: tuple[Positive, ...] = later(
        (1.0,), "length", "Each multiplies the size, at every ratio", min_length=1, max_length=8
    )
    anchor_corrections: tuple[Positive, ...] = later(
        (),
        "length",
        "Further factors, by level and then scale, for sizes that are not in the same proportion "
        "on every level",
        max_length=40,
    )
    anchor_position: Literal["centre", "corner"] = setting(
        "centre", "trained", "The point of its cell on which an anchor is centred"
    )
    anchor_stride: Literal[1, 2] = setting(1, "trained", "Anchors on every cell, or every second")
    anchor_rounding: bool = later(False, "trained", "Whether half an anchor's side is rounded")
    anchor_spacing: Literal["stride", "canvas"] = later(
        "stride", "trained", "A level's stride, or the canvas's side // the level's"
    )

    @property
    def anchors_per_cell(self) -> int:
        return len(self.anchor_scales) * len(self.anchor_ratios)

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if list(self.rpn_levels) != sorted(set(self.rpn_levels)):
            raise ValueError(f"rpn_levels must rise without repeats, not {self.rpn_levels}")
        if len(self.anchor_corrections) not in (0, 5 * len(self.anchor_scales)):
            raise ValueError("anchor_corrections needs five values for each of anchor_scales")
        return self


class RpnSpec(AnchorSpec):
    rpn_width: Width = setting(128, "structural", "The channels of the hidden layers")
    rpn_convs: int = later(1, "structural", "How many hidden layers", ge=1, le=4)


class ProposalSpec(AnchorSpec, _Deltas):
    rpn_delta_scale: Scales = setting(
        (1.0, 1.0, 1.0, 1.0), "trained", "Multiplies the RPN's dx, dy, log dw and log dh"
    )
    pre_nms_proposals: int = setting(1500, "deployment", "Anchors going into NMS", ge=1, le=100_000)
    proposal_nms: Fraction = setting(0.7, "deployment", "The IoU of that NMS")
    proposals: int = setting(300, "deployment", "Proposals coming out of it", ge=1, le=20_000)
    proposals_by_level: bool = later(
        False, "deployment", "Whether each level has its own `pre_nms_proposals` and NMS"
    )
    proposal_clip: Literal["canvas", "image"] = later(
        "canvas", "deployment", "What proposals are clipped to"
    )
    min_proposal_side: Distance = later(0.0, "deployment", "Thinner ones are dropped before NMS")
    min_proposal_score: float = later(
        0.0,
        "deployment",
        "With `proposals_by_level`, those that the RPN scores lower are dropped when predicting",
        ge=0,
        lt=1,
    )


class RoiAlignSpec(_Corners):
    roi_grid: Literal["centres", "corners", "unaligned"] = setting(
        "centres",
        "trained",
        "Samples lie on the bins' centres, or run from corner to corner. `unaligned` puts the "
        "centres half a cell further on, in a box of at least one cell.",
    )
    box_bin_samples: Samples = later(
        1,
        "trained",
        "Samples along a bin's side for the box head, but 1 with `corners`. 0 is one for each "
        "cell that the bin spans, and 2 in training.",
    )
    mask_bin_samples: Samples = later(1, "trained", "The same for the mask head")
    roi_level_size: Positive = setting(224, "trained", "A box of this side pools from level 4")
    roi_first_level: Literal[2, 3, 4, 5] = setting(2, "deployment", "The finest level to pool from")

    def samples(self, asked: int) -> int:
        """What `box_bin_samples` or `mask_bin_samples` comes to."""
        return 1 if self.roi_grid == "corners" else asked


class BoxHeadSpec(_Head):
    box_pool: Pool = setting(7, "structural", "The side of a proposal's pooled features")
    box_width: Width = setting(512, "structural", "The width of the dense layers")
    box_dense_layers: int = later(2, "structural", "How many of those", ge=0, le=4)
    box_convs: int = later(0, "structural", "How many 3×3 convolutions come first", ge=0, le=8)
    box_conv_width: Width = later(256, "structural", "Their channels")
    box_conv_norm: Norm = later("none", "structural", "After each, in place of a bias")
    box_per_class: bool = later(True, "structural", "`false` has one box for all classes")
    hidden_classes: int = later(
        0, "structural", "Further classes in the softmax, never reported", ge=0, le=MAX_CLASSES
    )


class SelectionSpec(_Objects, _Deltas):
    box_delta_scale: Scales = setting(
        (0.1, 0.1, 0.2, 0.2), "trained", "Multiplies the box head's dx, dy, log dw and log dh"
    )
    class_choice: Literal["every", "best"] = setting(
        "every",
        "deployment",
        "Whether a proposal may give a detection for every class, or only its likeliest. With "
        "`every`, NMS sees the best 10 × `max_detections`.",
    )
    all_candidates: bool = later(
        False, "deployment", "Whether NMS sees instead all that reach the score threshold"
    )
    min_box_side: Distance = later(0.0, "deployment", "Thinner boxes are dropped before NMS")
    drop_empty_boxes: bool = later(
        False, "deployment", "Whether boxes with no area are dropped from the final objects"
    )
    detection_nms: Fraction = setting(0.5, "deployment", "The IoU of the NMS within a class")


class MaskHeadSpec(_Head):
    mask_pool: Pool = setting(14, "trained", "The side of an object's pooled features")
    mask_width: Width = setting(128, "structural", "The channels of the convolutions")
    mask_convs: int = setting(4, "structural", "How many 3×3 convolutions", ge=0, le=8)
    mask_conv_norm: Norm = later("none", "structural", "After each, in place of a bias")
    mask_per_class: bool = later(True, "structural", "`false` has one mask for all classes")
    mask_upsample_width: OptionalWidth = later(
        0, "structural", "Upsampling's channels; 0 is `mask_width`"
    )
    mask_upsamples: int = later(1, "structural", "How often a mask's side is doubled", ge=1, le=3)

    @property
    def mask_size(self) -> int:
        return self.mask_pool << self.mask_upsamples


class OutputSpec(_Objects):
    score_threshold: Fraction = setting(
        0.5, "deployment", "The least score, unless a call gives one"
    )
    masks: bool = setting(True, "deployment", "`false` drops the mask head")
    mask_paste: Literal["continuous", "rounded", "sampled", "bordered"] = setting(
        "continuous",
        "deployment",
        "How a mask is [pasted](onnx-contract.md#pasting-a-mask) into its box",
    )
    tile: int = later(
        0,
        "deployment",
        "A larger picture runs in [tiles](tiles.md) of this side, in its own pixels; 0 is off",
        ge=0,
        le=100_000,
    )
    least_trained_scale: float = later(
        0.0,
        "deployment",
        "The scale of the most shrunken training photo; 0 is unknown",
        ge=0,
        le=1e5,
    )
    longest_trained_object: int = later(
        0,
        "deployment",
        "The longest side of a training object, in its photo's pixels; 0 is unknown",
        ge=0,
    )
