"""One group of settings for each stage. A key that several stages read is in a base of each.

The groups of the stages after ROIAlign are in `heads.py`.
"""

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


class ClassSpec(Settings):
    class_names: Names = setting(..., "length")
    """The names of the classes, in order. The background is not among them."""

    @property
    def num_classes(self) -> int:
        return len(self.class_names)


class ObjectSpec(ClassSpec):
    max_detections: int = setting(100, "deployment", ge=1, le=5000)
    """The largest number of objects that the model reports for one image."""


class _Corners(Settings):
    corner_offset: Literal[0, 1] = setting(0, "trained")
    """The network puts a box's bottom right corner this many pixels short of its true place."""


class DeltaSpec(_Corners):
    max_size_delta: float = setting(4.1352, "trained", gt=0, le=20)
    """When a box is refined, the logarithm of each side may grow by at most this much."""
    limit_shrinking: bool = setting(False, "trained")
    """Whether `max_size_delta` also limits how far it may fall."""


class NormSpec(Settings):
    norm_epsilon: float = setting(1e-5, "trained", ge=0, le=1)
    """The small number that every batch norm and group norm adds to the variance."""
    layer_norm_epsilon: float = setting(1e-6, "trained", ge=0, le=1)
    """The same for a transformer's layer norms."""
    norm_groups: Width = setting(32, "structural")
    """A group norm has this many groups, or else the greatest divisor that its width shares."""


class PictureSpec(Settings):
    channels: tuple[Annotated[int, Field(ge=1)] | Name, ...] = setting((), "deployment")
    """The one or three [channels](micrographs.md#channels) of a picture that the model sees, by
    number from 1 or by stored name. With none, a picture must be grey or have three colours."""
    brightness: Literal["top_bits", "percentiles"] = setting("top_bits", "trained")
    """How samples of over 8 bits are [brought to 8](micrographs.md#brightness). `train` and the
    importers set `percentiles`. `top_bits` keeps the top 8 of the bits that a picture uses."""

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        if len(self.channels) not in (0, 1, 3):
            raise ValueError(f"channels names one channel or three, not {len(self.channels)}")
        return self


class CanvasSpec(Settings):
    short_side: Side = setting(320, "deployment")
    """Resize each image so that its short side has this many pixels. 0 keeps its own size."""
    long_side: Side = setting(448, "deployment")
    """Shrink the image further if its long side would pass this many pixels. 0 sets no limit."""
    shrink: bool = setting(True, "deployment")
    """Whether `short_side` may make an image smaller. If not, it only ever enlarges."""
    min_scale: float = setting(0.0, "deployment", ge=0, le=16)
    """Scale every image by at least this factor, unless it would then pass `long_side`."""
    size_rounding: Literal["half_even", "half_up", "scaled_half_up", "down"] = setting(
        "half_even", "deployment"
    )
    """How the sides of the resized image are rounded to whole numbers. Where `long_side` limits
    the size, `half_up` multiplies a side by it and then divides, while `scaled_half_up` works out
    the scale first. That can tip a half the other way."""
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
    resize_filter: Literal["bilinear", "antialiased", "fixed_point"] = setting(
        "bilinear", "trained"
    )
    """How pixels are resampled. `antialiased` is Pillow's bilinear filter, which averages more
    pixels the more it shrinks. It resizes across and then down, while Pillow 13 takes some tall
    images down first. `fixed_point` is OpenCV's bilinear filter for 8-bit images. Both ignore the
    next two settings."""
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
        """Add the steps of the stage "backbone", and return those at strides 4, 8, 16 and 32."""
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


class ProposalSpec(AnchorSpec, DeltaSpec):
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
    proposal_ranking: Literal["logits", "sigmoid"] = setting("logits", "deployment")
    """With `proposals_by_level`, whether anchors are ranked by their logits or by the sigmoids of
    those. Sigmoids near 1 tie, and then the earlier anchor wins."""
    proposal_clip: Literal["canvas", "image"] = setting("canvas", "deployment")
    """Whether proposals are clipped to the whole canvas, or to the image on it."""
    min_proposal_side: Distance = setting(0.0, "deployment")
    """A proposal with a side shorter than this many canvas pixels is dropped before NMS."""
    min_proposal_score: float = setting(0.0, "deployment", ge=0, lt=1)
    """With `proposals_by_level`, a proposal that scores under this is dropped when predicting."""

    @property
    def ranks_logits(self) -> bool:
        return self.proposals_by_level and self.proposal_ranking == "logits"


class RoiAlignSpec(_Corners):
    roi_grid: Literal["centres", "corners", "unaligned"] = setting("centres", "trained")
    """Whether samples lie on the `centres` of the bins, or run between the `corners` of the box.
    `unaligned` moves the centres on by half a cell, and makes each box at least one cell wide."""
    box_bin_samples: Samples = setting(1, "trained")
    """The number of samples along each side of a bin, for the box head. 0 takes one for each cell
    that the bin spans, or 2 in training. The `corners` grid always takes 1."""
    mask_bin_samples: Samples = setting(1, "trained")
    """The number of samples along each side of a bin for the mask head, by the same rules."""
    empty_rois: Literal["sampled", "zeros"] = setting("sampled", "trained")
    """Where a bin takes one sample for each cell, a box with no area is either `sampled` once a
    bin, or pooled to `zeros`."""
    roi_level_size: Positive = setting(224, "trained")
    """A square box of this side is pooled from level 4, one of half the side from level 3, etc."""
    roi_first_level: Literal[2, 3, 4, 5] = setting(2, "deployment")
    """The finest level that any box is pooled from."""

    def samples(self, asked: int) -> int:
        """What `box_bin_samples` or `mask_bin_samples` comes to."""
        return 1 if self.roi_grid == "corners" else asked


class OutputSpec(ObjectSpec):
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
