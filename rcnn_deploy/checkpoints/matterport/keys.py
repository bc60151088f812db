"""Every attribute of Matterport's `Config`, sorted by what it does to inference."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher, get_close_matches
from typing import Annotated, Any

from pydantic import Field, StrictBool, StrictFloat, StrictInt, StrictStr

from rcnn_deploy.checkpoints.settings import Key
from rcnn_deploy.core.errors import close_match_hint

_Whole = Annotated[StrictInt, Field(ge=-(10**12), le=10**12)]
_Number = StrictFloat | _Whole


def _numbers(least: int, most: int) -> Any:
    return Annotated[tuple[_Number, ...], Field(min_length=least, max_length=most)]


# These change what `detect()` returns and leave no trace in the weights. Matterport's values.
KEYS = {
    "IMAGE_RESIZE_MODE": Key(StrictStr, "square"),
    "IMAGE_MIN_DIM": Key(_Whole, 800, "short_side"),
    "IMAGE_MAX_DIM": Key(_Whole, 1024, "long_side"),
    "IMAGE_MIN_SCALE": Key(_Number, 0, "min_scale"),
    "MEAN_PIXEL": Key(_numbers(3, 3), (123.7, 116.8, 103.9), "pixel_mean"),
    "BACKBONE_STRIDES": Key(_numbers(1, 5), (4, 8, 16, 32, 64)),
    "RPN_ANCHOR_SCALES": Key(_numbers(1, 5), (32, 64, 128, 256, 512), "anchor_sizes"),
    "RPN_ANCHOR_RATIOS": Key(_numbers(1, 16), (0.5, 1, 2), "anchor_ratios"),
    "RPN_ANCHOR_STRIDE": Key(_Whole, 1, "anchor_stride"),
    "RPN_BBOX_STD_DEV": Key(_numbers(4, 4), (0.1, 0.1, 0.2, 0.2), "rpn_delta_scale"),
    "PRE_NMS_LIMIT": Key(_Whole, 6000, "pre_nms_proposals"),
    "RPN_NMS_THRESHOLD": Key(_Number, 0.7, "proposal_nms"),
    "POST_NMS_ROIS_INFERENCE": Key(_Whole, 1000, "proposals"),
    "BBOX_STD_DEV": Key(_numbers(4, 4), (0.1, 0.1, 0.2, 0.2), "box_delta_scale"),
    "DETECTION_MIN_CONFIDENCE": Key(_Number, 0.7, "score_threshold"),
    "DETECTION_NMS_THRESHOLD": Key(_Number, 0.3, "detection_nms"),
    "DETECTION_MAX_INSTANCES": Key(_Whole, 100, "max_detections"),
    "MASK_POOL_SIZE": Key(_Whole, 14, "mask_pool"),
    "TRAIN_BN": Key(StrictBool, False),
}
DEFAULTS = {name: key.default for name, key in KEYS.items()}
# These matter only as signs of a changed network, which is refused.
# IMAGE_PADDING is release 2.1's resize mode.
GUARDS: dict[str, Any] = {"COMPUTE_BACKBONE_SHAPE": None, "IMAGE_PADDING": True, "MASK_SHAPE": None}
UNSET = DEFAULTS | GUARDS
# The shapes of the weights settle these.
FROM_CHECKPOINT = (
    "BACKBONE",
    "NUM_CLASSES",
    "IMAGE_CHANNEL_COUNT",
    "TOP_DOWN_PYRAMID_SIZE",
    "POOL_SIZE",
    "FPN_CLASSIF_FC_LAYERS_SIZE",
)
# For training or batching only, or computed by Config.__init__.
WITHOUT_EFFECT = (
    "NAME",
    "GPU_COUNT",
    "IMAGES_PER_GPU",
    "STEPS_PER_EPOCH",
    "VALIDATION_STEPS",
    "RPN_TRAIN_ANCHORS_PER_IMAGE",
    "POST_NMS_ROIS_TRAINING",
    "USE_MINI_MASK",
    "MINI_MASK_SHAPE",
    "TRAIN_ROIS_PER_IMAGE",
    "ROI_POSITIVE_RATIO",
    "MAX_GT_INSTANCES",
    "LEARNING_RATE",
    "LEARNING_MOMENTUM",
    "WEIGHT_DECAY",
    "LOSS_WEIGHTS",
    "USE_RPN_ROIS",
    "GRADIENT_CLIP_NORM",
    "BATCH_SIZE",
    "IMAGE_SHAPE",
    "IMAGE_META_SIZE",
    "BACKBONE_SHAPES",
)
INFERENCE_KEYS = (*DEFAULTS, *GUARDS, *FROM_CHECKPOINT)
ALL_KEYS = (*INFERENCE_KEYS, *WITHOUT_EFFECT)

# Keys that a resize mode never looks at.
_UNUSED_BY_MODE = {
    "pad64": ("IMAGE_MAX_DIM",),
    "none": ("IMAGE_MIN_DIM", "IMAGE_MAX_DIM", "IMAGE_MIN_SCALE"),
}
_ABBREVIATIONS = {
    "THRESH": "THRESHOLD",
    "CONF": "CONFIDENCE",
    "DIMENSION": "DIM",
    "IMG": "IMAGE",
    "STDDEV": "STD_DEV",
}


def keys_in_use(mode: object) -> dict[str, Key]:
    """Those of `KEYS` that matter under this IMAGE_RESIZE_MODE."""
    unused = _UNUSED_BY_MODE.get(mode, ()) if isinstance(mode, str) else ()
    return {name: key for name, key in KEYS.items() if name not in unused}


def keys_that_matter(values: Mapping[str, Any]) -> list[str]:
    return [*keys_in_use(values.get("IMAGE_RESIZE_MODE")), *GUARDS]


def is_for_training(values: Mapping[str, Any]) -> bool:
    return values.get("IMAGE_RESIZE_MODE") == "crop" or values.get("TRAIN_BN") is True


def disputed(configs: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys that matter and on which `configs` differ. The weights settle MASK_SHAPE."""
    matter = dict.fromkeys(key for values in configs for key in keys_that_matter(values))
    return [
        key
        for key in matter
        if key != "MASK_SHAPE" and len({values.get(key, UNSET[key]) for values in configs}) > 1
    ]


def mistyped_key(name: str) -> str | None:
    """The key that `name` is a slip for, judged strictly: classes hold users' own names too.

    A slip is another case or order, an abbreviation, or one or two wrong letters.
    """
    if name in ALL_KEYS or name.startswith("_") or len(name) > 40:
        return None
    words = "_".join(_ABBREVIATIONS.get(word, word) for word in name.upper().split("_")).split("_")
    typed = "_".join(words)
    if reordered := [key for key in ALL_KEYS if len(key) > 4 and sorted(key) == sorted(typed)]:
        return reordered[0]
    # MIN against MAX is two letters, but another meaning: IMAGE_MAX_SCALE is not a slip.
    mirrored = "_".join({"MIN": "MAX", "MAX": "MIN"}.get(word, word) for word in words)
    for key in get_close_matches(typed, ALL_KEYS, n=1, cutoff=0.8):
        edits = SequenceMatcher(None, "".join(words), key.replace("_", "")).get_opcodes()
        wrong = sum(max(b - a, d - c) for tag, a, b, c, d in edits if tag != "equal")
        is_variant = key == mirrored or re.fullmatch(rf"{key}(_.*|\d+)", name)
        if wrong <= (2 if len(key) > 12 else 1 if len(key) > 4 else 0) and not is_variant:
            return key
    return None


def hint(name: str) -> str:
    key = mistyped_key(name)
    return f" Did you mean {key}?" if key else close_match_hint(name[:60], ALL_KEYS)
