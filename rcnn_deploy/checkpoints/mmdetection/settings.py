"""The settings of a config that decide what its model predicts, and the spec that they make."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from rcnn_deploy.checkpoints.mmdetection import parts
from rcnn_deploy.checkpoints.mmdetection.config import ADVICE
from rcnn_deploy.checkpoints.mmdetection.parts import Node
from rcnn_deploy.checkpoints.mmdetection.pipeline import picture_settings
from rcnn_deploy.checkpoints.mmdetection.trees import Tree
from rcnn_deploy.checkpoints.pytorch.settings import BEHAVIOUR, anchor_fields, cascade_fields
from rcnn_deploy.checkpoints.settings import Key, checked, copied_fields
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.stages import Fraction, Positive, Samples, Scales

_Few = Annotated[tuple[Positive, ...], Field(min_length=1, max_length=16)]
_Four = tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
_STRIDES = (4, 8, 16, 32, 64)
_BEHAVIOUR = BEHAVIOUR | {
    "size_rounding": "scaled_half_up",
    "proposal_ranking": "sigmoid",
    "limit_shrinking": True,
    "empty_rois": "zeros",
    "mask_paste": "sampled",
}
# What we read, by the last parts of its name in a config, and with MMDetection's defaults.
RESNET_KEYS = {
    "backbone.depth": Key(int, 50),
    "backbone.groups": Key(int, 1),
    "backbone.style": Key(Literal["pytorch", "caffe"], "pytorch"),
    "backbone.stage_with_dcn": Key(tuple[bool, bool, bool, bool], (False,) * 4),
    "dcn.type": Key(str, "DCN"),
    "dcn.deform_groups": Key(int, 1),
}
SWIN_KEYS = {
    "backbone.embed_dims": Key(PositiveInt, 96),
    "backbone.depths": Key(_Four, (2, 2, 6, 2)),
    "backbone.num_heads": Key(_Four, (3, 6, 12, 24)),
    "backbone.window_size": Key(PositiveInt, 7),
    "backbone.qk_scale": Key(Annotated[float, Field(ge=0, le=100)] | None, None),
    "backbone.norm_cfg.eps": Key(Fraction, 1e-5),
}
KEYS = {
    "scale": Key(tuple[PositiveInt, PositiveInt] | None, (1333, 800)),
    "backend": Key(Literal["cv2", "pillow"], "cv2"),
    "to_float32": Key(bool, False),
    "mean": Key(tuple[float, float, float], (123.675, 116.28, 103.53)),
    "std": Key(tuple[Positive, Positive, Positive], (58.395, 57.12, 57.375)),
    "to_rgb": Key(bool, True),
    "pad_size_divisor": Key(Literal[32, 64], 32, "canvas_multiple"),
    "pad_before_normalize": Key(bool, False),
    "backbone.type": Key(Literal["ResNet", "SwinTransformer"], "ResNet"),
    **RESNET_KEYS,
    **SWIN_KEYS,
    "norm_cfg.eps": Key(float, 1e-5, "norm_epsilon"),
    "norm_cfg.num_groups": Key(int, 32, "norm_groups"),
    "anchor_generator.scales": Key(_Few, (8,)),
    "anchor_generator.ratios": Key(_Few, (0.5, 1, 2)),
    "anchor_generator.base_sizes": Key(
        Annotated[_Few, Field(min_length=5, max_length=5)], _STRIDES
    ),
    "anchor_generator.scale_major": Key(bool, True),
    "anchor_generator.center_offset": Key(float, 0),
    "rpn_head.target_stds": Key(Scales, (1, 1, 1, 1), "rpn_delta_scale"),
    "rpn.nms_pre": Key(PositiveInt, 1000, "pre_nms_proposals"),
    "rpn.max_per_img": Key(PositiveInt, 1000, "proposals"),
    "rpn.iou_threshold": Key(Fraction, 0.7, "proposal_nms"),
    "rpn.min_bbox_size": Key(float, 0),
    "finest_scale": Key(Positive, 56),
    "roi_layer.aligned": Key(bool, True),
    "bbox_roi_extractor.sampling_ratio": Key(Samples, 0, "box_bin_samples"),
    "bbox_head.target_stds": Key(tuple[Scales, ...], ((0.1, 0.1, 0.2, 0.2),)),
    "assigner.pos_iou_thr": Key(tuple[Fraction, ...], (0.5, 0.6, 0.7, 0.8)),
    "rcnn.score_thr": Key(Fraction, 0.05, "score_threshold"),
    "rcnn.iou_threshold": Key(Fraction, 0.5, "detection_nms"),
    "rcnn.max_per_img": Key(int, 100, "max_detections"),
    "mask_head": Key(bool, True),
    "mask_roi_extractor.output_size": Key(int, 14, "mask_pool"),
    "mask_roi_extractor.sampling_ratio": Key(Samples, 0, "mask_bin_samples"),
}
# These are checked against the tensors or are rarely set, so they would only crowd the table.
SHOWN_IF_UNUSUAL = (
    *("backend", "to_float32", "pad_before_normalize", "backbone.groups", "finest_scale"),
    *("backbone.stage_with_dcn", "dcn.type", "dcn.deform_groups", "roi_layer.aligned"),
    *("backbone.type", "backbone.qk_scale", "backbone.norm_cfg.eps"),
    *("norm_cfg.eps", "norm_cfg.num_groups", "assigner.pos_iou_thr", "mask_head"),
    *(f"anchor_generator.{key}" for key in ("base_sizes", "scale_major", "center_offset")),
)


def config_values(tree: Tree, source: str) -> dict[str, Any]:
    """Those of `KEYS` that a config states. Fails if it has anything that we don't compute."""
    config = Node(tree, "", source)
    if not (model := config.child("model")):
        raise InputError(f"{source} has no model. {ADVICE}")
    found = _Found(source)
    _read_trunk(model.checked(parts.DETECTOR), found)
    _read_rpn(model.child("rpn_head").checked(parts.RPN), found)
    _read_heads(model.child("roi_head").checked(parts.ROI_HEAD), found)
    # Until 2.9, these two lay beside the model.
    testing, training = (model.child(k) or config.child(k) for k in ("test_cfg", "train_cfg"))
    _read_limits(testing, found)
    if len(found.values["bbox_head.target_stds"]) > 1:
        ious = [each.child("assigner").get("pos_iou_thr") for each in training.children("rcnn")]
        if len(ious) == len(found.values["bbox_head.target_stds"]) and None not in ious:
            found.add("assigner.pos_iou_thr", ious)
    for name, value in picture_settings(config).items():
        if name in KEYS:
            found.add(name, value)
    return found.values


class _Found:
    def __init__(self, source: str) -> None:
        self.values: dict[str, Any] = {}
        self._source = source

    def add(self, name: str, value: Any) -> None:
        """Several parts may state a setting of which we have only one."""
        value = checked(name, value, KEYS[name], self._source)
        if self.values.setdefault(name, value) != value:
            raise InputError(
                f"{self._source} has {name} = {self.values[name]} in one part and {value} in "
                "another, which can't be imported. We have one value for the whole network."
            )

    def read(self, name: str, node: Node, *older: str, required: bool = False) -> None:
        """Take `name`'s last part, or one of its `older` names, from `node`, or its default."""
        keys = (name.rpartition(".")[2], *older)
        value = next((node.get(key) for key in keys if node.get(key) is not None), None)
        if value is None and required:
            raise InputError(f"{self._source} has no {node.place}.{keys[0]}. {ADVICE}")
        self.add(name, KEYS[name].default if value is None else value)


def _read_norm(norm: Node, found: _Found) -> None:
    if norm:
        found.read("norm_cfg.eps", norm.checked(parts.NORM))
        if "num_groups" in norm.values:
            found.read("norm_cfg.num_groups", norm)


def _read_trunk(model: Node, found: _Found) -> None:
    if model.get("neck") is None:
        raise model.refusal("neck", "A C4 or DC5 model has no FPN, and we need one.")
    backbone = model.child("backbone").checked(parts.BACKBONE)
    if backbone.type == "SwinTransformer":
        _read_swin(backbone.checked(parts.SWIN), found)
    else:
        _read_resnet(backbone.checked(parts.RESNET), found)
    _read_norm(model.child("neck").checked(parts.NECK).child("norm_cfg"), found)


def _read_swin(backbone: Node, found: _Found) -> None:
    found.add("backbone.type", backbone.type)
    found.read("backbone.embed_dims", backbone, "embed_dim")
    for key in ("depths", "num_heads", "window_size", "qk_scale"):
        found.read(f"backbone.{key}", backbone)
    norm = backbone.child("norm_cfg")
    found.read("backbone.norm_cfg.eps", norm and norm.checked(parts.LAYER_NORM))


def _read_resnet(backbone: Node, found: _Found) -> None:
    for key in ("depth", "groups", "style"):
        found.read(f"backbone.{key}", backbone)
    if deformable := backbone.child("dcn"):
        found.add("dcn.type", deformable.checked(parts.DEFORMABLE).type)
        found.read("dcn.deform_groups", deformable, "deformable_groups")
        found.read("backbone.stage_with_dcn", backbone)
    if not backbone.child("norm_cfg"):
        found.read("norm_cfg.eps", backbone.child("norm_cfg"))
    _read_norm(backbone.child("norm_cfg"), found)


def _deviations(head: Node, usual: tuple[float, ...]) -> Any:
    coder = head.child("bbox_coder")
    return coder.checked(parts.CODER).get("target_stds", (1, 1, 1, 1)) if coder else usual


def _read_rpn(rpn: Node, found: _Found) -> None:
    rpn.child("loss_cls").checked(parts.RPN_LOSS)
    found.add("rpn_head.target_stds", _deviations(rpn, (1, 1, 1, 1)))
    anchors = rpn.child("anchor_generator").checked(parts.ANCHORS)
    first, count = anchors.get("octave_base_scale"), anchors.get("scales_per_octave")
    if isinstance(first, int | float) and 0 < first < 1e6 and count in range(1, 17):
        found.add("anchor_generator.scales", [first * 2 ** (n / count) for n in range(int(count))])
    else:
        found.read("anchor_generator.scales", anchors, required=True)
    for key in ("ratios", "base_sizes", "scale_major", "center_offset"):
        found.read(f"anchor_generator.{key}", anchors, required=key == "ratios")
    # The offset is a share of the base size, and our centres are those of the cells.
    is_stride = found.values["anchor_generator.base_sizes"] == _STRIDES
    if found.values["anchor_generator.center_offset"] not in ((0, 0.5) if is_stride else (0,)):
        raise anchors.refusal("center_offset", "It must be 0, or 0.5 with no base_sizes.")


def _read_heads(head: Node, found: _Found) -> None:
    boxes, masks = head.children("bbox_head"), head.children("mask_head")
    for each in boxes or [head.child("bbox_head")]:
        if loss := each.checked(parts.BOX_HEAD).child("loss_cls"):
            loss.checked(parts.BOX_LOSS)
    for each in (*boxes, *(mask.checked(parts.MASK_HEAD) for mask in masks)):
        _read_norm(each.child("norm_cfg"), found)
    stages = head.get("num_stages") if head.type == "CascadeRoIHead" else 1
    if stages not in range(1, 5) or len(boxes) not in (1, stages):
        raise head.refusal("num_stages", "It must be from 1 to 4, with a box head for each.")
    deviations = [_deviations(each, (0.1, 0.1, 0.2, 0.2)) for each in boxes]
    found.add("bbox_head.target_stds", deviations * (int(stages) // len(boxes)))
    found.add("mask_head", bool(masks))
    for kind in ("bbox", "mask") if masks else ("bbox",):
        name = f"{kind}_roi_extractor"
        # Without an extractor of its own, the mask head shares the box head's.
        extractors = head.children(name) or head.children("bbox_roi_extractor")
        for extractor in extractors or [head.child(name)]:
            found.read("finest_scale", extractor.checked(parts.EXTRACTOR))
            pooler = extractor.child("roi_layer").checked(parts.POOLER)
            found.read("roi_layer.aligned", pooler)
            found.read(f"{name}.sampling_ratio", pooler, "sample_num")
            if kind == "mask":
                size = pooler.get("output_size", pooler.get("out_size"))
                for side in size[:2] if isinstance(size, list) else [size]:
                    found.add(f"{name}.output_size", side)


def _read_limits(testing: Node, found: _Found) -> None:
    rpn, rcnn = testing.child("rpn"), testing.child("rcnn")
    rpn.checked(parts.RPN_TEST)
    found.read("rpn.nms_pre", rpn, required=True)
    found.read("rpn.max_per_img", rpn, "max_num", required=True)
    found.add("rpn.min_bbox_size", rpn.get("min_bbox_size", -1))
    for name, stage in (("rpn", rpn), ("rcnn", rcnn)):
        if nms := stage.child("nms"):
            typed = Node({"type": "nms"} | nms.values, nms.place, nms.source).checked(parts.NMS)
            found.read(f"{name}.iou_threshold", typed, "iou_thr", required=True)
        else:
            found.read(f"{name}.iou_threshold", stage, "nms_thr", required=True)
    # The first releases of 2.x had a second limit, which later ones pass over.
    most = found.values["rpn.max_per_img"]
    if "max_per_img" not in rpn.values and rpn.get("nms_post", most) != most:
        raise rpn.refusal("nms_post", "Its meaning changed within 2.x. State max_per_img instead.")
    if found.values["mask_head"]:
        rcnn.checked(parts.RCNN_TEST)
    for key in ("score_thr", "max_per_img"):
        found.read(f"rcnn.{key}", rcnn, required=True)


def spec_fields(values: Mapping[str, Any], source: str) -> dict[str, Any]:
    """values: one for each of `KEYS`."""
    anchors = {key.removeprefix("anchor_generator."): value for key, value in values.items()}
    sizes = [[base * scale for scale in anchors["scales"]] for base in anchors["base_sizes"]]
    short, long = sorted(values["scale"] or (0, 0))
    to_rgb = slice(None, None, 1 if values["to_rgb"] else -1)
    least = values["rpn.min_bbox_size"]
    fields = {
        **_BEHAVIOUR,
        **anchor_fields(sizes, [anchors["ratios"]] * len(sizes), source),
        **copied_fields(KEYS, values),
        **cascade_fields(values["bbox_head.target_stds"], values["assigner.pos_iou_thr"], "logits"),
        "short_side": short,
        "long_side": long,
        "resize_filter": "antialiased" if values["backend"] == "pillow" else "fixed_point",
        "pixel_mean": values["mean"][to_rgb],
        "pixel_std": values["std"][to_rgb],
        "padding": "black" if values["pad_before_normalize"] else "mean",
        "stride_on": "first" if values["backbone.style"] == "caffe" else "spatial",
        "anchor_position": "centre" if anchors["center_offset"] else "corner",
        # It drops a side that equals its least, which is 0 by default.
        "min_proposal_side": max(least, 1e-6) if least >= 0 else 0,
        "roi_level_size": 4 * values["finest_scale"] * 2**0.5,  # It floors the level, and we round.
        "roi_grid": "centres" if values["roi_layer.aligned"] else "unaligned",
    }
    if values["backbone.type"] == "SwinTransformer":
        fields["layer_norm_epsilon"] = values["backbone.norm_cfg.eps"]
    if values["to_float32"]:  # OpenCV then resizes in floating point.
        fields |= {"resize_filter": "bilinear", "resize_rounding": "none"}
    return fields
