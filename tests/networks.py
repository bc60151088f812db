"""Small networks with seeded random weights, which find something in any image."""

import numpy as np

from rcnn_deploy.core.spec import ModelSpec

SMALL = ModelSpec(
    class_names=("cat", "dog"),
    short_side=96,
    long_side=128,
    stem_width=8,
    stage_blocks=(1, 1, 1, 1),
    pyramid_width=16,
    rpn_width=16,
    anchor_sizes=(8, 16, 32, 64, 128),
    pre_nms_proposals=200,
    proposals=30,
    roi_level_size=56,
    box_width=32,
    score_threshold=0.3,
    max_detections=10,
    mask_width=16,
    mask_convs=1,
)
# Every choice the other way, as an imported checkpoint has them; wide enough for Winograd.
IMPORTED = SMALL.replace(
    shrink=False,
    resize_border="zero",
    resize_rounding="down",
    canvas="square",
    placement="centre",
    pixel_std=(1, 1, 1),
    block="bottleneck",
    stride_on="first",
    pool_padding="end",
    backbone_bias=True,
    pyramid_width=128,
    rpn_width=128,
    mask_width=128,
    anchor_position="corner",
    corner_offset=1,
    rpn_delta_scale=(0.1, 0.1, 0.2, 0.2),
    roi_grid="corners",
    head_norm=True,
    class_choice="best",
    mask_paste="rounded",
)
# Per-level proposals and several samples a bin, as checkpoints from PyTorch have them.
SAMPLED = SMALL.replace(
    size_rounding="down",
    resize_rounding="none",
    padding="mean",
    block="bottleneck",
    bottleneck_width=12,
    bottleneck_groups=3,
    pyramid_norm="batch",
    rpn_convs=2,
    anchor_rounding=True,
    anchor_spacing="canvas",
    proposals_by_level=True,
    pre_nms_proposals=40,
    proposal_clip="image",
    min_proposal_side=1e-3,
    roi_grid="unaligned",
    box_bin_samples=2,
    mask_bin_samples=2,
    box_convs=1,
    box_conv_width=8,
    box_conv_norm="batch",
    box_dense_layers=1,
    hidden_classes=2,
    all_candidates=True,
    min_box_side=1e-2,
    score_threshold=0.1,
    mask_paste="bordered",
)
# Those whose shapes depend on the image, and group norm.
VARYING = SAMPLED.replace(
    size_rounding="half_up",
    resize_filter="antialiased",
    backbone_norm="group",
    pyramid_norm="group",
    box_conv_norm="group",
    mask_conv_norm="group",
    norm_groups=2,
    proposals=70,
    roi_grid="centres",
    box_bin_samples=0,
    mask_bin_samples=0,
    box_per_class=False,
    mask_per_class=False,
    drop_empty_boxes=True,
    mask_paste="sampled",
)
# Three box heads and mask heads, deformable convolutions, and the numerics that come with them.
CASCADE = SMALL.replace(
    size_rounding="scaled_half_up",
    resize_filter="fixed_point",
    padding="mean",
    block="bottleneck",
    deformable_stages=(3, 5),
    deformable_modulated=True,
    deformable_groups=2,
    proposals_by_level=True,
    proposal_ranking="sigmoid",
    pre_nms_proposals=40,
    limit_shrinking=True,
    box_bin_samples=0,
    empty_rois="zeros",
    box_heads=3,
    cascade_scores="logits",
    hidden_classes=1,
    mask_heads=3,
    score_threshold=0.1,
)
# A transformer beside a ResNet. Its windows are small, so most canvases have several.
DINOV2 = SMALL.replace(
    backbone_family="dinov2",
    vit_width=24,
    vit_head_width=8,
    vit_outputs=(1, 2),
    vit_grid=5,
    vit_window=3,
    adapter_width=16,
)
# Its last map is smaller than a window, and no window divides the others.
SWIN = SMALL.replace(
    backbone_family="swin",
    swin_width=8,
    swin_blocks=(2, 1, 1, 2),
    swin_heads=(1, 2, 2, 4),
    swin_window=5,
    swin_expansion=2,
)
# The mask head that the plan chooses, whose masks then move the boxes and lower the scores.
OUTLINES = SMALL.replace(
    mask_convs=2,
    mask_context_convs=2,
    mask_detail_convs=1,
    mask_upsample_width=8,
    mask_upsamples=2,
    mask_pool=6,
    mask_margin=0.1,
    mask_box_share=0.8,
    mask_score_power=1,
    max_detections=16,
    score_threshold=0.2,
)


def random_network(spec, seed=0, background=-1.0):
    """`background` is that class's bias: a large one makes a network that finds nothing."""
    from rcnn_deploy.network.model import MaskRCNN

    random = np.random.default_rng(seed)
    arrays = MaskRCNN(spec).arrays()
    for name, values in arrays.items():
        if name.endswith("kernel"):
            gain = 0.3 if "deltas" in name else 1.0
            drawn = random.normal(0, gain * values[..., 0].size ** -0.5, values.shape)
        elif name.endswith(("gamma", "variance")):
            drawn = random.uniform(0.8, 1.25, values.shape)
        else:
            drawn = random.normal(0, 0.05, values.shape)
        arrays[name] = drawn.astype(np.float32)
    if "backbone/stem/kernel" in arrays:
        arrays["backbone/stem/kernel"] *= spec.pixel_std[0] / 30
    for stage in spec.box_stages:
        arrays[f"{stage}/logits/bias"][0] = background
    return MaskRCNN.from_arrays(spec, arrays)


def for_cuda(plain, spec, precision="fp32"):
    from rcnn_deploy.core.contract import ModelInfo
    from rcnn_deploy.exporting.graphs import checked_bytes, labelled, rewritten
    from rcnn_deploy.exporting.passes.precision.calibration import calibrate

    info = ModelInfo(spec=spec, target="cuda", precision=precision)
    seen = calibrate(labelled(plain.clone(), info), [scene(90, 120)[None]], 1, 0.05)
    return checked_bytes(rewritten(plain, info, seen))


def scene(height, width, seed=0):
    """Coloured blocks under noise."""
    random = np.random.default_rng(seed)
    blocks = random.integers(0, 230, (height // 16 + 1, width // 16 + 1, 3))
    image = blocks.repeat(16, 0).repeat(16, 1)[:height, :width]
    return (image + random.integers(0, 25, image.shape)).astype(np.uint8)
