"""From Matterport's settings and a checkpoint's architecture to a `ModelSpec`."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError

from rcnn_deploy.checkpoints.imported import Setting
from rcnn_deploy.checkpoints.matterport.anchors import TrainingAnchors
from rcnn_deploy.checkpoints.matterport.keys import DEFAULTS, keys_in_use
from rcnn_deploy.checkpoints.matterport.weights import Architecture
from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.fields import describe_invalid


@dataclass
class UserConfig:
    """The Matterport keys that `--config` states, with every sequence as a tuple."""

    source: str
    values: dict[str, Any] = field(default_factory=dict)
    is_coco: bool = False
    notes: list[str] = field(default_factory=list)


# What Matterport's code does whatever its config says.
_BEHAVIOUR = {
    "shrink": False,
    "resize_border": "zero",
    "resize_rounding": "down",
    "placement": "centre",
    "pixel_std": (1, 1, 1),
    "block": "bottleneck",
    "stride_on": "first",
    "pool_padding": "end",
    "backbone_bias": True,
    "norm_epsilon": 1e-3,
    "anchor_position": "corner",
    "corner_offset": 1,
    "max_size_delta": 20,
    "roi_grid": "corners",
    "roi_level_size": 224,
    "roi_first_level": 2,
    "head_norm": True,
    "class_choice": "best",
    "mask_paste": "rounded",
}
_KEY_OF_FIELD = {
    "short_side": "IMAGE_MIN_DIM",
    "long_side": "IMAGE_MAX_DIM",
    "min_scale": "IMAGE_MIN_SCALE",
    "pixel_mean": "MEAN_PIXEL",
    "anchor_sizes": "RPN_ANCHOR_SCALES",
    "anchor_ratios": "RPN_ANCHOR_RATIOS",
    "anchor_stride": "RPN_ANCHOR_STRIDE",
    "rpn_delta_scale": "RPN_BBOX_STD_DEV",
    "pre_nms_proposals": "PRE_NMS_LIMIT",
    "proposal_nms": "RPN_NMS_THRESHOLD",
    "proposals": "POST_NMS_ROIS_INFERENCE",
    "box_delta_scale": "BBOX_STD_DEV",
    "score_threshold": "DETECTION_MIN_CONFIDENCE",
    "detection_nms": "DETECTION_NMS_THRESHOLD",
    "max_detections": "DETECTION_MAX_INSTANCES",
    "mask_pool": "MASK_POOL_SIZE",
}
_LONGEST = {"RPN_ANCHOR_SCALES": 5, "BACKBONE_STRIDES": 5, "RPN_ANCHOR_RATIOS": 16}
_MODES = ("square", "pad64", "none")


def checkpoint_values(net: Architecture) -> dict[str, Any]:
    return {
        "BACKBONE": net.backbone,
        "NUM_CLASSES": net.num_classes + 1,
        "IMAGE_CHANNEL_COUNT": net.channels,
        "TOP_DOWN_PYRAMID_SIZE": net.pyramid_width,
        "POOL_SIZE": net.box_pool,
        "FPN_CLASSIF_FC_LAYERS_SIZE": net.box_width,
    }


def anchor_values(anchors: TrainingAnchors) -> dict[str, Any]:
    return {
        "RPN_ANCHOR_SCALES": anchors.scales,
        "RPN_ANCHOR_RATIOS": anchors.ratios,
        "RPN_ANCHOR_STRIDE": anchors.stride,
    }


def settle(
    config: UserConfig, net: Architecture, anchors: TrainingAnchors | None
) -> tuple[list[Setting], list[str]]:
    """Every inference setting with its origin, and notes on where the two sources differ."""
    stated, notes = config.values, []
    settings = [Setting(key, value, "checkpoint") for key, value in checkpoint_values(net).items()]
    for row in settings:
        if stated.get(row.name, row.value) != row.value:
            notes.append(
                f"{config.source} has {row.name} = {stated[row.name]!r:.60}, but the checkpoint's "
                f"weights have {row.value!r}, which is used. Check that the two belong together."
            )
    mode = stated.get("IMAGE_RESIZE_MODE", "square")
    trained = anchor_values(anchors) if anchors else {}
    for key in keys_in_use(mode):
        if key in stated:
            _check_type(key, stated[key], config.source)
            settings.append(Setting(key, stated[key], "config"))
            if key in trained and not _is_close(stated[key], trained[key]):
                notes.append(
                    f"The checkpoint was trained with {key} = {trained[key]}, but {config.source} "
                    f"has {stated[key]}, which is used. Check that the two belong together."
                )
        elif key in trained:
            settings.append(Setting(key, trained[key], "checkpoint"))
        else:
            settings.append(Setting(key, DEFAULTS[key], "assumed"))
    side = stated.get("IMAGE_MAX_DIM", DEFAULTS["IMAGE_MAX_DIM"])
    if anchors and mode == "square" and side != anchors.canvas:
        notes.append(
            f"The checkpoint was trained on a {anchors.canvas}×{anchors.canvas} canvas, and will "
            f"run at IMAGE_MAX_DIM = {side}."
        )
    _refuse_unsupported(stated | {row.name: row.value for row in settings}, config, net)
    return settings, notes


def build_spec(
    settings: list[Setting], net: Architecture, class_names: tuple[str, ...], source: str
) -> ModelSpec:
    values = {row.name: row.value for row in settings}
    fields: dict[str, Any] = {name: values.get(key, 0) for name, key in _KEY_OF_FIELD.items()}
    for name in ("rpn_delta_scale", "box_delta_scale"):
        dy, dx, dh, dw = fields[name]
        fields[name] = (dx, dy, dw, dh)
    # Matterport gives the levels past its last scale no anchors; their sizes here go unused.
    levels = len(fields["anchor_sizes"])
    fields["anchor_sizes"] += fields["anchor_sizes"][-1:] * (5 - levels)
    mode = values["IMAGE_RESIZE_MODE"]
    fields |= _BEHAVIOUR | {
        "rpn_levels": tuple(range(2, 2 + levels)),
        "class_names": class_names,
        "canvas": "square" if mode == "square" else "fit",
        "canvas_multiple": 32 if mode == "none" else 64,
        "stage_blocks": net.stage_blocks,
        "stem_width": net.stem_width,
        "pyramid_width": net.pyramid_width,
        "rpn_width": net.rpn_width,
        "box_pool": net.box_pool,
        "box_width": net.box_width,
        "masks": net.mask_convs > 0,
    }
    if net.mask_convs:
        fields |= {"mask_convs": net.mask_convs, "mask_width": net.mask_width}
        fields["mask_upsamples"] = len(net.mask_deconvs)
    try:
        return ModelSpec.model_validate(fields)
    except ValidationError as error:
        problem = error.errors()[0]
        if key := _KEY_OF_FIELD.get(str(problem["loc"][0]) if problem["loc"] else ""):
            reason = problem["msg"].replace("Input", "it")
            raise InputError(f"{source}: {key} is {values[key]!r:.80}, but {reason}.") from None
        reason = describe_invalid(error, ())
        raise InputError(f"This checkpoint with {source} is past a limit: {reason}") from None


def normalise(key: str, value: Any) -> Any:
    """One spelling for the values that Matterport's code treats alike."""
    if isinstance(value, np.ndarray | list | tuple):
        items = value.tolist() if isinstance(value, np.ndarray) else value
        value = tuple(normalise("", item) for item in items)
    if key in ("IMAGE_MIN_DIM", "IMAGE_MIN_SCALE", "DETECTION_MIN_CONFIDENCE"):
        value = 0 if value is None or value is False else value
    if key == "TRAIN_BN" and value in (None, 0, 1):
        return bool(value)
    if key == "MEAN_PIXEL":  # NumPy spreads one number over the channels
        value = (value,) if _is_number(value) else value
        return value * 3 if isinstance(value, tuple) and len(value) == 1 else value
    is_count = type(DEFAULTS.get(key)) is int and isinstance(value, float)
    return int(value) if is_count and value.is_integer() else value


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e12


def _is_close(stated: Any, trained: Any) -> bool:
    if not isinstance(stated, tuple):
        return bool(stated == trained)
    pairs = zip(stated, trained, strict=False)
    return len(stated) == len(trained) and all(math.isclose(*pair, rel_tol=1e-4) for pair in pairs)


def _check_type(key: str, value: Any, source: str) -> None:
    default = DEFAULTS[key]
    if isinstance(default, tuple):
        least, most = (1, _LONGEST[key]) if key in _LONGEST else (len(default), len(default))
        fits = isinstance(value, tuple) and least <= len(value) <= most
        fits = fits and all(map(_is_number, value))
        wanted = f"a list of {'1 to ' * (least < most)}{most} numbers"
    elif isinstance(default, str | bool):
        fits, wanted = type(value) is type(default), f"a {type(default).__name__}"
    else:
        fits, wanted = _is_number(value), "a number"
    if not fits:
        raise InputError(
            f"{source}: {key} is {value!r:.80}, but it must be {wanted}, such as {default!r}."
        )


def _refuse_unsupported(values: dict[str, Any], config: UserConfig, net: Architecture) -> None:
    def refuse(key: str, reason: str) -> InputError:
        value = config.values.get(key, values.get(key))
        assumed = "" if key in config.values else " (assumed)"
        return InputError(f"{config.source}: {key} is {value!r:.80}{assumed}. {reason}")

    mode = values["IMAGE_RESIZE_MODE"]
    if mode == "crop":
        raise refuse("IMAGE_RESIZE_MODE", 'That is for training only. Predict with "pad64".')
    if mode not in _MODES:
        hint = close_match_hint(mode[:60], _MODES)
        raise refuse("IMAGE_RESIZE_MODE", f'It must be "square", "pad64" or "none".{hint}')
    if mode == "square" and (values["IMAGE_MAX_DIM"] <= 0 or values["IMAGE_MAX_DIM"] % 64):
        raise refuse("IMAGE_MAX_DIM", "Matterport's network needs a multiple of 64.")
    if values["TRAIN_BN"]:
        raise refuse(
            "TRAIN_BN",
            "That normalises each batch by its own statistics even when predicting, which is not "
            "supported. Set it to False to use the stored statistics.",
        )
    if not values.get("IMAGE_PADDING", True):
        raise refuse("IMAGE_PADDING", 'Remove it, and set IMAGE_RESIZE_MODE, such as "pad64".')
    only_resnets = "Only Matterport's own ResNet backbones can be imported."
    levels = len(values["RPN_ANCHOR_SCALES"])
    if values["BACKBONE_STRIDES"][:levels] != DEFAULTS["BACKBONE_STRIDES"][:levels]:
        raise refuse("BACKBONE_STRIDES", f"{only_resnets} Theirs are 4, 8, 16, 32 and 64.")
    if values.get("COMPUTE_BACKBONE_SHAPE") is not None:
        raise refuse("COMPUTE_BACKBONE_SHAPE", only_resnets)
    if config.values.get("BACKBONE", "resnet50") not in ("resnet50", "resnet101", net.backbone):
        raise refuse(
            "BACKBONE", f'{only_resnets} These weights have the shapes of "{net.backbone}".'
        )
    if len(values["RPN_ANCHOR_RATIOS"]) != net.anchors_per_cell:
        raise refuse(
            "RPN_ANCHOR_RATIOS",
            f"The checkpoint was trained with {net.anchors_per_cell} ratios. Give the config that "
            "it was trained with.",
        )
    if net.channels == 1 and len(set(values["MEAN_PIXEL"])) > 1:
        raise refuse(
            "MEAN_PIXEL",
            "The checkpoint takes one channel, so it was trained with one mean. Give a config "
            "that has it, such as MEAN_PIXEL = 123.7.",
        )
    side = values["MASK_POOL_SIZE"] * 2 ** len(net.mask_deconvs)
    if net.mask_convs and values.get("MASK_SHAPE") not in (None, (side, side)):
        raise refuse(
            "MASK_SHAPE",
            f"With MASK_POOL_SIZE = {values['MASK_POOL_SIZE']}, this mask head gives "
            f"{side}×{side}. Set both as they were in training.",
        )
