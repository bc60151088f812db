"""One group of settings for each stage. A key that several stages read is in a base of each."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from rcnn_deploy.core.spec.fields import Settings, setting
from rcnn_deploy.core.spec.layers import LayerTable, Norm, Step

MAX_CLASSES = 5000
MAX_SIDE = 8192
PYRAMID_LEVELS = (2, 3, 4, 5)

Side = Annotated[int, Field(ge=0, le=MAX_SIDE)]
Width = Annotated[int, Field(ge=1, le=4096)]
Pool = Annotated[int, Field(ge=2, le=64)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1e5)]
Scales = tuple[Positive, Positive, Positive, Positive]
Name = Annotated[str, Field(min_length=1, max_length=500)]
Names = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_CLASSES)]
OptionalWidth = Annotated[int, Field(ge=0, le=4096)]
Samples = Annotated[int, Field(ge=0, le=4)]
Distance = Annotated[float, Field(ge=0, le=MAX_SIDE)]


class _Classes(Settings):
    class_names: Names = setting(..., "length")
    """The names of the classes, in order. The background is not among them."""

    @property
    def num_classes(self) -> int:
        return len(self.class_names)


class _Objects(_Classes):
    max_detections: int = setting(100, "deployment", ge=1, le=5000)
    """The largest number of objects that the model reports for one image."""


class _Corners(Settings):
    corner_offset: Literal[0, 1] = setting(0, "trained")
    """The network puts a box's bottom right corner this many pixels short of its true place."""


class _Deltas(_Corners):
    max_size_delta: float = setting(4.1352, "trained", gt=0, le=20)
    """When a box is refined, the logarithm of each side may grow by at most this much."""


class NormSpec(Settings):
    norm_epsilon: float = setting(1e-5, "trained", ge=0, le=1)
    """The small number that every batch norm and group norm adds to the variance."""
    norm_groups: Width = setting(32, "structural")
    """A group norm has this many groups, or else the greatest divisor that its width shares."""


class _Head(_Classes):
    head_norm: bool = setting(False, "structural")
    """Whether batch norm follows the box head's dense layers and the mask head's convolutions."""


class CanvasSpec(Settings):
    short_side: Side = setting(320, "deployment")
    """Resize each image so that its short side has this many pixels. 0 keeps its own size."""
    long_side: Side = setting(448, "deployment")
    """Shrink the image further if its long side would pass this many pixels. 0 sets no limit."""
    shrink: bool = setting(True, "deployment")
    """Whether `short_side` may make an image smaller. If not, it only ever enlarges."""
    min_scale: float = setting(0.0, "deployment", ge=0, le=16)
    """Scale every image by at least this factor, unless it would then pass `long_side`."""
    size_rounding: Literal["half_even", "half_up", "down"] = setting("half_even", "deployment")
    """How the sides of the resized image are rounded to whole numbers."""
    canvas: Literal["fit", "square"] = setting("fit", "deployment")
    """Whether the canvas just fits the resized image, or is always a square of `long_side`."""
    canvas_multiple: Literal[32, 64] = setting(32, "deployment")
    """The sides of a `fit` canvas are rounded up to a multiple of this."""
    shared_canvases: bool = setting(False, "deployment")
    """Pad each side of a `fit` canvas further, in steps of a third of `short_side`. Photos of many
    sizes then share a few canvases, which is [faster on a GPU](gpu.md#photos-of-mixed-sizes)."""

    @model_validator(mode="after")
    def _check_square(self) -> Self:
        if self.canvas == "square" and (not self.long_side or self.long_side % 32):
            raise ValueError(
                f"a square canvas needs a long_side that is a multiple of 32, not {self.long_side}"
            )
        return self


class PreprocessSpec(CanvasSpec, _Corners):
    resize_filter: Literal["bilinear", "antialiased"] = setting("bilinear", "trained")
    """How pixels are resampled. `antialiased` is Pillow's bilinear filter, which averages more
    pixels the more it shrinks, and ignores the next two settings. It resizes across and then down,
    while Pillow 13 takes some tall images down first."""
    resize_border: Literal["edge", "zero"] = setting("edge", "trained")
    """Whether bilinear resizing sees the edge pixel or zeros beyond the image's border."""
    resize_rounding: Literal["nearest", "down", "none"] = setting("nearest", "trained")
    """How the values of resized pixels are rounded to whole numbers."""
    placement: Literal["top_left", "centre"] = setting("top_left", "deployment")
    """Where the resized image lies on the canvas."""
    padding: Literal["black", "mean"] = setting("black", "trained")
    """The colour of the rest of the canvas. `mean` is `pixel_mean`, which normalises to zero."""
    pixel_mean: tuple[float, float, float] = setting((123.675, 116.28, 103.53), "trained")
    """These are subtracted from a pixel's red, green and blue, which run from 0 to 255."""
    pixel_std: tuple[Positive, Positive, Positive] = setting((58.395, 57.12, 57.375), "trained")
    """After that, red, green and blue are divided by these."""


class BackboneSpec(NormSpec):
    """A family of backbones is a subclass of this, with its own settings, in its own file."""

    def add_layers(self, table: LayerTable, canvas: Step) -> list[Step]:
        """Add the steps of the stage "backbone", and return those at strides 4, 8, 16 and 32.

        Frozen stages' results are reused in training, so a step that comes after one of these
        outputs may read the outputs, but no other step from before it.
        """
        raise NotImplementedError


class PyramidSpec(Settings):
    pyramid_width: Width = setting(128, "structural")
    """The width of every level of the pyramid."""
    pyramid_norm: Norm = setting("none", "structural")
    """The norm that follows each of the pyramid's convolutions, in place of a bias."""
    pyramid_merge: Literal["sum", "mean"] = setting("sum", "trained")
    """Whether each level is added to the coarser level above it, or averaged with it."""


class AnchorSpec(_Corners):
    rpn_levels: tuple[Literal[2, 3, 4, 5, 6], ...] = setting(
        (2, 3, 4, 5, 6), "deployment", min_length=1
    )
    """The levels on which the RPN looks for objects, in rising order."""
    anchor_sizes: tuple[Positive, Positive, Positive, Positive, Positive] = setting(
        (32, 64, 128, 256, 512), "trained"
    )
    """The side of a square anchor on each of levels 2 to 6, in canvas pixels."""
    anchor_ratios: tuple[Positive, ...] = setting(
        (0.5, 1.0, 2.0), "length", min_length=1, max_length=16
    )
    """The shapes of the anchors in each cell, as width divided by height."""
    anchor_scales: tuple[Positive, ...] = setting((1.0,), "length", min_length=1, max_length=8)
    """Each cell has anchors of every shape at each of these multiples of its level's size."""
    anchor_corrections: tuple[Positive, ...] = setting((), "length", max_length=40)
    """Further factors for the anchors' sizes, listed by level and then by scale. They are needed
    only where the scales differ from one level to the next."""
    anchor_position: Literal["centre", "corner"] = setting("centre", "trained")
    """Whether an anchor is centred on the centre of its cell, or on the top left corner."""
    anchor_stride: Literal[1, 2] = setting(1, "trained")
    """1 puts anchors on every cell, and 2 on every second cell in each direction."""
    anchor_rounding: bool = setting(False, "trained")
    """Whether half of an anchor's width and height are rounded to whole pixels."""
    anchor_spacing: Literal["stride", "canvas"] = setting("stride", "trained")
    """Anchors lie a level's `stride` apart. With `canvas`, that distance is instead the canvas's
    side divided by the number of cells along it, rounded down."""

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
    rpn_width: Width = setting(128, "structural")
    """The width of the RPN's 3×3 convolutions."""
    rpn_convs: int = setting(1, "structural", ge=1, le=4)
    """The number of those convolutions."""

    @property
    def rpn_reads_patches(self) -> bool:
        """Whether an anchor's predictions depend only on the 3×3 cells around its own."""
        return self.rpn_convs == self.anchor_stride == 1


class ProposalSpec(AnchorSpec, _Deltas):
    rpn_delta_scale: Scales = setting((1.0, 1.0, 1.0, 1.0), "trained")
    """These multiply the RPN's four deltas before they are applied to an anchor."""
    pre_nms_proposals: int = setting(1500, "deployment", ge=1, le=100_000)
    """This many of the best-scoring anchors go into NMS."""
    proposal_nms: Fraction = setting(0.7, "deployment")
    """NMS drops a proposal whose IoU with a better one is above this."""
    proposals: int = setting(300, "deployment", ge=1, le=20_000)
    """This many proposals are kept after NMS, and go to the box head."""
    proposals_by_level: bool = setting(False, "deployment")
    """Whether each level chooses its own `pre_nms_proposals` anchors, and has its own NMS."""
    proposal_clip: Literal["canvas", "image"] = setting("canvas", "deployment")
    """Whether proposals are clipped to the whole canvas, or to the image on it."""
    min_proposal_side: Distance = setting(0.0, "deployment")
    """A proposal with a side shorter than this many canvas pixels is dropped before NMS."""
    min_proposal_score: float = setting(0.0, "deployment", ge=0, lt=1)
    """With `proposals_by_level`, a proposal that scores under this is dropped when predicting."""


class RoiAlignSpec(_Corners):
    roi_grid: Literal["centres", "corners", "unaligned"] = setting("centres", "trained")
    """Whether samples lie on the `centres` of the bins, or run between the `corners` of the box.
    `unaligned` moves the centres on by half a cell, and makes each box at least one cell wide."""
    box_bin_samples: Samples = setting(1, "trained")
    """The number of samples along each side of a bin, for the box head. 0 takes one for each cell
    that the bin spans, or 2 in training. The `corners` grid always takes 1."""
    mask_bin_samples: Samples = setting(1, "trained")
    """The number of samples along each side of a bin for the mask head, by the same rules."""
    roi_level_size: Positive = setting(224, "trained")
    """A square box of this side is pooled from level 4, one of half the side from level 3, etc."""
    roi_first_level: Literal[2, 3, 4, 5] = setting(2, "deployment")
    """The finest level that any box is pooled from."""

    def samples(self, asked: int) -> int:
        """What `box_bin_samples` or `mask_bin_samples` comes to."""
        return 1 if self.roi_grid == "corners" else asked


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

    @property
    def box_stages(self) -> tuple[str, ...]:
        """The names of the box heads, in the order in which they run."""
        return ("box_head",)


class SelectionSpec(_Objects, _Deltas):
    box_delta_scale: Scales = setting((0.1, 0.1, 0.2, 0.2), "trained")
    """These multiply the box head's four deltas before they are applied to a proposal."""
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

    @property
    def mask_size(self) -> int:
        return self.mask_pool << self.mask_upsamples


class OutputSpec(_Objects):
    score_threshold: Fraction = setting(0.5, "deployment")
    """Objects that score under this are not reported, unless a call gives its own threshold."""
    masks: bool = setting(True, "deployment")
    """Whether the model predicts masks. `false` drops the mask head, and leaves only boxes."""
    mask_paste: Literal["continuous", "rounded", "sampled", "bordered"] = setting(
        "continuous", "deployment"
    )
    """How the network's small mask is [pasted](onnx-contract.md#pasting-a-mask) into its box."""
    tile: int = setting(0, "deployment", ge=0, le=100_000)
    """A picture larger than this many pixels runs in [tiles](tiles.md) of this side. 0 is never."""
    least_trained_scale: float = setting(0.0, "deployment", ge=0, le=1e5)
    """Training records here the smallest scale at which it saw a photo. 0 means unknown."""
    longest_trained_object: int = setting(0, "deployment", ge=0)
    """Training records here the longest side of any object, in photo pixels. 0 means unknown."""
