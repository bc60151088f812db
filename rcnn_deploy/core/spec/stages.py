"""One group of settings for each stage. A key that several stages read is in a base of each."""

from __future__ import annotations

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


class _Norm(Settings):
    norm_epsilon: float = setting(1e-5, "trained", "Batch norm's ε", gt=0, le=1)


class _Head(_Classes, _Norm):
    head_norm: bool = setting(False, "structural", "Batch norm in the box and mask heads")


class CanvasSpec(Settings):
    short_side: Side = setting(320, "deployment", "The short side is scaled to this; 0 is off")
    long_side: Side = setting(448, "deployment", "The scale is lowered to fit this; 0 is off")
    shrink: bool = setting(True, "deployment", "Whether `short_side` may make an image smaller")
    min_scale: float = setting(
        0.0, "deployment", "The least scale, but for `long_side`", ge=0, le=16
    )
    canvas: Literal["fit", "square"] = setting(
        "fit", "deployment", "The black canvas fits the resized image, or is `long_side` square"
    )
    canvas_multiple: Literal[32, 64] = setting(32, "deployment", "Divides a `fit` canvas's sides")

    @model_validator(mode="after")
    def _check_square(self) -> Self:
        if self.canvas == "square" and (not self.long_side or self.long_side % 32):
            raise ValueError(
                f"a square canvas needs a long_side that is a multiple of 32, not {self.long_side}"
            )
        return self


class PreprocessSpec(CanvasSpec, _Corners):
    resize_border: Literal["edge", "zero"] = setting(
        "edge", "trained", "What bilinear resizing sees beyond the image"
    )
    resize_rounding: Literal["nearest", "down"] = setting(
        "nearest", "trained", "How resized pixels get back to whole numbers"
    )
    placement: Literal["top_left", "centre"] = setting(
        "top_left", "deployment", "Where the image lies on the canvas"
    )
    pixel_mean: tuple[float, float, float] = setting(
        (123.675, 116.28, 103.53), "trained", "Subtracted from red, green and blue, of 0 to 255"
    )
    pixel_std: tuple[Positive, Positive, Positive] = setting(
        (58.395, 57.12, 57.375), "trained", "Divides them after that"
    )


class BackboneSpec(_Norm):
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


class PyramidSpec(Settings):
    pyramid_width: Width = setting(128, "structural", "The channels of every level")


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
    anchor_position: Literal["centre", "corner"] = setting(
        "centre", "trained", "The point of its cell on which an anchor is centred"
    )
    anchor_stride: Literal[1, 2] = setting(1, "trained", "Anchors on every cell, or every second")

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if list(self.rpn_levels) != sorted(set(self.rpn_levels)):
            raise ValueError(f"rpn_levels must rise without repeats, not {self.rpn_levels}")
        return self


class RpnSpec(AnchorSpec):
    rpn_width: Width = setting(128, "structural", "The channels of the hidden layer")


class ProposalSpec(AnchorSpec, _Deltas):
    rpn_delta_scale: Scales = setting(
        (1.0, 1.0, 1.0, 1.0), "trained", "Multiplies the RPN's dx, dy, log dw and log dh"
    )
    pre_nms_proposals: int = setting(1500, "deployment", "Anchors going into NMS", ge=1, le=100_000)
    proposal_nms: Fraction = setting(0.7, "deployment", "The IoU of that NMS")
    proposals: int = setting(300, "deployment", "Proposals coming out of it", ge=1, le=20_000)


class RoiAlignSpec(_Corners):
    roi_grid: Literal["centres", "corners"] = setting(
        "centres", "trained", "Samples lie on the bins' centres, or run from corner to corner"
    )
    roi_level_size: Positive = setting(224, "trained", "A box of this side pools from level 4")
    roi_first_level: Literal[2, 3, 4, 5] = setting(2, "deployment", "The finest level to pool from")


class BoxHeadSpec(_Head):
    box_pool: Pool = setting(7, "structural", "The side of a proposal's pooled features")
    box_width: Width = setting(512, "structural", "The width of the two dense layers")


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
    detection_nms: Fraction = setting(0.5, "deployment", "The IoU of the NMS within a class")


class MaskHeadSpec(_Head):
    mask_pool: Pool = setting(14, "trained", "The side of an object's pooled features")
    mask_width: Width = setting(128, "structural", "The channels of the convolutions")
    mask_convs: int = setting(4, "structural", "How many 3×3 convolutions", ge=1, le=8)
    mask_upsamples: int = setting(
        1, "structural", "How often a mask's side is doubled", later=True, ge=1, le=3
    )

    @property
    def mask_size(self) -> int:
        return self.mask_pool << self.mask_upsamples


class OutputSpec(_Objects):
    score_threshold: Fraction = setting(
        0.5, "deployment", "The least score, unless a call gives one"
    )
    masks: bool = setting(True, "deployment", "`false` drops the mask head")
    mask_paste: Literal["continuous", "rounded"] = setting(
        "continuous", "deployment", "Masks are pasted into the box as it is, or in whole pixels"
    )
