"""From Matterport's settings and a checkpoint's architecture to a `ModelSpec`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import ValidationError

from rcnn_deploy.checkpoints.matterport.anchors import TrainingAnchors
from rcnn_deploy.checkpoints.matterport.keys import DEFAULTS, KEYS, keys_in_use
from rcnn_deploy.checkpoints.matterport.weights import MatterportLayers
from rcnn_deploy.checkpoints.settings import Setting, copied_fields, settle, stated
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
    "stride_on": "first",
    "pool_padding": "end",
    "norm_epsilon": 1e-3,
    "anchor_position": "corner",
    "corner_offset": 1,
    "max_size_delta": 20,
    "roi_grid": "corners",
    "roi_level_size": 224,
    "roi_first_level": 2,
    "class_choice": "best",
    "mask_paste": "rounded",
}
_MODES = ("square", "pad64", "none")


def settle_config(
    config: UserConfig, net: MatterportLayers, anchors: TrainingAnchors | None
) -> tuple[list[Setting], list[str]]:
    """Every inference setting with its origin, and notes on where the two sources differ."""
    measured = {
        "BACKBONE": net.backbone,
        "NUM_CLASSES": net.num_classes + 1,
        "IMAGE_CHANNEL_COUNT": net.channels,
        "TOP_DOWN_PYRAMID_SIZE": net.fields["pyramid_width"],
        "POOL_SIZE": net.fields["box_pool"],
        "FPN_CLASSIF_FC_LAYERS_SIZE": net.fields["box_width"],
    }
    given = config.values
    notes = [
        f"{config.source} has {key} = {given[key]!r:.60}, but the checkpoint's weights have "
        f"{value!r}, which is used. Check that the two belong together."
        for key, value in measured.items()
        if given.get(key, value) != value
    ]
    keys = keys_in_use(mode := given.get("IMAGE_RESIZE_MODE", "square"))
    found = stated(keys, given, config.source, "config")
    for key, trained in anchors.settings.items() if anchors else ():
        if key not in given or not _is_close(given[key], trained):
            found.append(Setting(key, trained, "checkpoint"))
    settings = [Setting(key, value, "checkpoint") for key, value in measured.items()]
    settings += settle(keys, found, net.source, notes).values()
    values = given | {row.name: row.value for row in settings}
    if anchors and mode == "square" and values["IMAGE_MAX_DIM"] != anchors.canvas:
        notes.append(
            f"The checkpoint was trained on a {anchors.canvas}×{anchors.canvas} canvas, and will "
            f"run at IMAGE_MAX_DIM = {values['IMAGE_MAX_DIM']}."
        )
    _refuse_unsupported(values, config, net)
    return settings, notes


def build_spec(
    settings: list[Setting], net: MatterportLayers, class_names: tuple[str, ...], source: str
) -> ModelSpec:
    values = {row.name: row.value for row in settings}
    # A side that the resize mode doesn't use is off.
    fields: dict[str, Any] = {"short_side": 0, "long_side": 0} | copied_fields(KEYS, values)
    for name in ("rpn_delta_scale", "box_delta_scale"):
        dy, dx, dh, dw = fields[name]
        fields[name] = (dx, dy, dw, dh)
    # Matterport gives the levels past its last scale no anchors; their sizes here go unused.
    levels = len(fields["anchor_sizes"])
    fields["anchor_sizes"] += fields["anchor_sizes"][-1:] * (5 - levels)
    mode = values["IMAGE_RESIZE_MODE"]
    fields |= {
        "rpn_levels": tuple(range(2, 2 + levels)),
        "class_names": class_names,
        "canvas": "square" if mode == "square" else "fit",
        "canvas_multiple": 32 if mode == "none" else 64,
    }
    try:
        return ModelSpec.model_validate(fields | _BEHAVIOUR | net.fields)
    except ValidationError as error:
        problem = error.errors()[0]
        for name, key in KEYS.items():
            if problem["loc"][:1] == (key.field,):
                reason = problem["msg"].replace("Input", "it")
                raise InputError(
                    f"{source}: {name} is {values[name]!r:.80}, but {reason}."
                ) from None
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
        value = (value,) if isinstance(value, int | float) else value
        return value * 3 if isinstance(value, tuple) and len(value) == 1 else value
    is_count = type(DEFAULTS.get(key)) is int and isinstance(value, float)
    return int(value) if is_count and value.is_integer() else value


def _is_close(given: Any, trained: Any) -> bool:
    return np.shape(given) == np.shape(trained) and np.allclose(np.float64(given), trained, 1e-4, 0)


def _refuse_unsupported(values: dict[str, Any], config: UserConfig, net: MatterportLayers) -> None:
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
    side = values["MASK_POOL_SIZE"] * 2 ** len(net.deconvs)
    if net.fields["masks"] and values.get("MASK_SHAPE") not in (None, (side, side)):
        raise refuse(
            "MASK_SHAPE",
            f"With MASK_POOL_SIZE = {values['MASK_POOL_SIZE']}, this mask head gives "
            f"{side}×{side}. Set both as they were in training.",
        )
