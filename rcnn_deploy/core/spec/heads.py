"""The settings of the stages after ROIAlign: the box heads, the selection and the mask heads."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rcnn_deploy.core.spec.fields import setting
from rcnn_deploy.core.spec.layers import Norm
from rcnn_deploy.core.spec.stages import (
    MAX_CLASSES,
    ClassSpec,
    DeltaSpec,
    Distance,
    Fraction,
    ObjectSpec,
    OptionalWidth,
    Pool,
    Scales,
    Width,
)

MAX_HEADS = 4


def numbered(name: str, number: int) -> str:
    """The first of some series has no number: `hidden`, `hidden2`, `hidden3`."""
    return f"{name}{number}" if number > 1 else name


class _Head(ClassSpec):
    head_norm: bool = setting(False, "structural")
    """Whether batch norm follows the box head's dense layers and the mask head's convolutions."""


class BoxHeadSpec(_Head):
    box_pool: Pool = setting(7, "structural")
    """Each proposal is pooled to a square with this many bins along each side."""
    box_width: Width = setting(512, "structural")
    """The width of the box head's dense layers."""
    box_dense_layers: int = setting(2, "structural", ge=0, le=4)
    """The number of those dense layers."""
    box_convs: int = setting(0, "structural", ge=0, le=8)
    """The number of 3×3 convolutions that come before the dense layers."""
    box_conv_width: Width = setting(256, "structural")
    """The width of those convolutions."""
    box_conv_norm: Norm = setting("none", "structural")
    """The norm that follows each of those convolutions, in place of a bias."""
    box_per_class: bool = setting(True, "structural")
    """Whether the head predicts a box for each class, or one box that all classes share."""
    hidden_classes: int = setting(0, "structural", ge=0, le=MAX_CLASSES)
    """The number of further classes that are scored but never reported, as `--keep` leaves them."""


class CascadeSpec(DeltaSpec):
    box_heads: int = setting(1, "structural", ge=1, le=MAX_HEADS)
    """The number of box heads. More than one make a cascade."""
    box_delta_scale: Scales = setting((0.1, 0.1, 0.2, 0.2), "trained")
    """These multiply the first box head's four deltas before they are applied to a proposal."""
    cascade_delta_scales: tuple[Scales, ...] = setting(
        ((0.05, 0.05, 0.1, 0.1), (1 / 30, 1 / 30, 1 / 15, 1 / 15)),
        "trained",
        max_length=MAX_HEADS - 1,
    )
    """The same four numbers for each later box head. Those to spare are ignored."""
    positive_ious: tuple[Annotated[float, Field(gt=0, le=1)], ...] = setting(
        (0.5, 0.6, 0.7), "trained", max_length=MAX_HEADS
    )
    """For each box head, the IoU with an object from which training counts a box as showing it.
    Those to spare are ignored."""
    cascade_scores: Literal["probabilities", "logits"] = setting("probabilities", "deployment")
    """A cascade's scores are the mean of its heads' `probabilities`, or the softmax of the mean
    of their `logits`."""

    @property
    def box_stages(self) -> tuple[str, ...]:
        """The names of the box heads, in the order in which they run."""
        return tuple(numbered("box_head", n) for n in range(1, self.box_heads + 1))

    @property
    def delta_scales(self) -> tuple[Scales, ...]:
        """For each box head."""
        return (self.box_delta_scale, *self.cascade_delta_scales)[: self.box_heads]

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        for key, least in (
            ("cascade_delta_scales", self.box_heads - 1),
            ("positive_ious", self.box_heads),
        ):
            if len(getattr(self, key)) < least:
                raise ValueError(f"with box_heads = {self.box_heads}, {key} must list {least}")
        return self


class SelectionSpec(ObjectSpec, CascadeSpec):
    class_choice: Literal["every", "best"] = setting("every", "deployment")
    """Whether a proposal may give an object of `every` class, or only one of its `best` class.
    With `every`, NMS sees the 10 × `max_detections` candidates that score highest."""
    all_candidates: bool = setting(False, "deployment")
    """Whether NMS instead sees every candidate that reaches the score threshold."""
    min_box_side: Distance = setting(0.0, "deployment")
    """A box with a side shorter than this many canvas pixels is dropped before NMS."""
    drop_empty_boxes: bool = setting(False, "deployment")
    """Whether boxes that have no area are dropped from the final objects."""
    detection_nms: Fraction = setting(0.5, "deployment")
    """NMS drops an object whose IoU with a better one of the same class is above this."""


class MaskHeadSpec(_Head):
    mask_heads: int = setting(1, "structural", ge=1, le=MAX_HEADS)
    """The number of mask heads, whose probabilities are averaged. Each trains on the boxes of the
    box head with its number, or else on those of the last."""
    mask_pool: Pool = setting(14, "trained")
    """Each object is pooled to a square with this many bins along each side."""
    mask_width: Width = setting(128, "structural")
    """The width of the mask head's 3×3 convolutions."""
    mask_convs: int = setting(4, "structural", ge=0, le=8)
    """The number of those convolutions."""
    mask_conv_norm: Norm = setting("none", "structural")
    """The norm that follows each of those convolutions, in place of a bias."""
    mask_per_class: bool = setting(True, "structural")
    """Whether the head predicts a mask for each class, or one mask that all classes share."""
    mask_upsample_width: OptionalWidth = setting(0, "structural")
    """The width of the layers that enlarge the mask. 0 means `mask_width`."""
    mask_upsamples: int = setting(1, "structural", ge=1, le=3)
    """The number of those layers. Each one doubles the side of the mask."""

    mask_context_convs: int = setting(0, "structural", ge=0, le=8)
    """The number of 3×3 convolutions in a branch that sees the whole object at half the size and
    twice the width. It leaves after the first of `mask_convs`, and is added back there."""
    mask_detail_convs: int = setting(0, "structural", ge=0, le=8)
    """If above 0, the pyramid's finest level is pooled with twice as many bins a side, and added
    to the mask once that has been enlarged once. This many 3×3 convolutions then follow."""

    @property
    def mask_stages(self) -> tuple[str, ...]:
        """The names of the mask heads."""
        return tuple(numbered("mask_head", n) for n in range(1, self.mask_heads + 1))

    @property
    def mask_size(self) -> int:
        return self.mask_pool << self.mask_upsamples


class OutlineSpec(ObjectSpec, DeltaSpec):
    mask_margin: float = setting(0.0, "trained", ge=0, le=0.5)
    """The mask head sees each box enlarged on every side by this share of its width or height, so
    that it can find an edge which the box head missed."""
    mask_box_share: Fraction = setting(0.0, "deployment")
    """Each box then moves this share of the way to the box around its mask."""
    mask_score_power: int = setting(0, "deployment", ge=0, le=8)
    """A mask's quality is the overlap that it can be expected to have with its object, to this
    power. It lowers the object's score, most of all a high one. 0 leaves the scores alone."""

    @property
    def follows_masks(self) -> bool:
        """Whether boxes, scores or masks change after the mask head."""
        return bool(self.mask_margin or self.mask_box_share or self.mask_score_power)
