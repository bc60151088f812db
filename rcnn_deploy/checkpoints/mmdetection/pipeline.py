"""How a config prepares a picture: its test pipeline, and in 3.x its data preprocessor."""

from __future__ import annotations

from typing import Any

from rcnn_deploy.checkpoints.mmdetection.config import ADVICE
from rcnn_deploy.checkpoints.mmdetection.parts import Node, Part
from rcnn_deploy.core.errors import InputError

_PREPROCESSOR = Part(
    "DetDataPreprocessor",
    "mean std bgr_to_rgb rgb_to_bgr pad_size_divisor pad_mask mask_pad_value pad_seg seg_pad_value "
    "boxtype2tensor non_blocking batch_augments",
    {"pad_value": 0},
)
_LOAD = Part(
    "LoadImageFromFile LoadImageFromNDArray LoadImageFromWebcam",
    "to_float32 imdecode_backend file_client_args backend_args ignore_empty",
    {"color_type": "color", "channel_order": "bgr"},
)
_RESIZE = Part(
    "Resize",
    "scale img_scale scale_factor keep_ratio backend multiscale_mode clip_object_border "
    "bbox_clip_border",
    {"interpolation": "bilinear", "ratio_range": None, "override": False},
)
_AUGMENTATION = Part("", "img_scale scale_factor transforms flip_direction", {"flip": False})
_PAD = Part("", "size_divisor pad_val", {"size": None, "pad_to_square": False})
_NORMALIZE = Part("", "mean std to_rgb")
# These leave the pixels as they are.
_PACKING = ("LoadAnnotations", "PackDetInputs", "ImageToTensor", "DefaultFormatBundle", "Collect")


def evaluation_dataset(config: Node) -> Node:
    """The dataset whose pipeline MMDetection's own inference functions use."""
    is_new = _preprocessor(config) or "data" not in config.values
    owner, key = ("test_dataloader", "dataset") if is_new else ("data", "test")
    datasets = config.child(owner).children(key)
    for _ in range(10):  # Wrappers, such as ConcatDataset, hold the dataset itself.
        if datasets and "pipeline" in datasets[0].values:
            return datasets[0]
        datasets = datasets and (
            datasets[0].children("dataset") or datasets[0].children("datasets")
        )
    raise InputError(f"{config.source} has no pipeline under {owner}.{key}. {ADVICE}")


def picture_settings(config: Node) -> dict[str, Any]:
    """Under the names of `settings.KEYS`."""
    steps = evaluation_dataset(config).children("pipeline")
    found: dict[str, Any] = {}
    if preprocessor := _preprocessor(config):
        found |= _normalising(preprocessor.checked(_PREPROCESSOR))
        found["to_rgb"] = bool(preprocessor.get("bgr_to_rgb") or preprocessor.get("rgb_to_bgr"))
        found["pad_size_divisor"] = preprocessor.get("pad_size_divisor", 1)
    wrapper = next((step for step in steps if step.type == "MultiScaleFlipAug"), None)
    if wrapper is not None and not preprocessor:
        at = [step is wrapper for step in steps].index(True)
        inner = wrapper.checked(_AUGMENTATION).children("transforms")
        # The wrapper has told RandomFlip not to flip.
        steps[at : at + 1] = [step for step in inner if step.type != "RandomFlip"]
    for step in steps:
        if step.type in _LOAD.types.split():
            found["to_float32"] = step.checked(_LOAD).get("to_float32", False)
        elif step.type == "Resize" and not {"scale", "Pad", "Normalize"} & found.keys():
            found |= _resizing(step.checked(_RESIZE), wrapper or step, not preprocessor)
        elif step.type == "Normalize" and not preprocessor and "Normalize" not in found:
            found |= _normalising(step.checked(_NORMALIZE))
            found |= {"Normalize": True, "to_rgb": step.get("to_rgb", True)}
        elif step.type == "Pad" and not preprocessor and "Pad" not in found:
            found |= {"Pad": True, "pad_size_divisor": _divisor(step.checked(_PAD))}
            found["pad_before_normalize"] = "Normalize" not in found
        elif step.type not in _PACKING:
            raise step.refusal("type", "We resize once, then normalise and pad, and do no more.")
    absent = {"scale": None, "mean": [0] * 3, "std": [1] * 3, "to_rgb": False}
    return absent | {"pad_size_divisor": 1} | found


def _preprocessor(config: Node) -> Node:
    return config.child("model").child("data_preprocessor") or config.child("data_preprocessor")


def _normalising(node: Node) -> dict[str, Any]:
    values = {key: value for key in ("mean", "std") if (value := node.get(key)) is not None}
    # One value serves all three channels.
    return {k: v * 3 if isinstance(v, list) and len(v) == 1 else v for k, v in values.items()}


def _resizing(step: Node, sizes: Node, keeps_ratio: bool) -> dict[str, Any]:
    """sizes: the step that gives the size. keeps_ratio: the default, which 3.x changed."""
    key = "img_scale" if "img_scale" in sizes.values else "scale"
    scale = sizes.get(key)
    if isinstance(scale, list) and scale and isinstance(scale[0], list):
        if len(scale) > 1:
            raise sizes.refusal(key, "We run at one scale, with no test-time augmentation.")
        [scale] = scale
    if scale is None and sizes.get("scale_factor") not in (1, [1], [1, 1]):
        raise sizes.refusal("scale_factor", "Give a scale, such as (1333, 800), or a factor of 1.")
    if scale is not None and not step.get("keep_ratio", keeps_ratio):
        raise step.refusal("keep_ratio", "We always keep a picture's proportions.")
    scale = [scale, scale] if isinstance(scale, int) else scale
    return {"scale": scale, "backend": step.get("backend", "cv2")}


def _divisor(step: Node) -> Any:
    value = step.get("pad_val", 0)
    if (step.child("pad_val").get("img", 0) if isinstance(value, dict) else value) != 0:
        raise step.refusal("pad_val", "We pad only with zeros.")
    return step.get("size_divisor")
