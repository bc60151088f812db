"""The arguments that a torchvision model was built with, which its state dict doesn't keep."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt

from rcnn_deploy.checkpoints.parsing import read_toml
from rcnn_deploy.checkpoints.pytorch.settings import BEHAVIOUR, ByLevel, anchor_fields
from rcnn_deploy.checkpoints.settings import Key, Setting, copied_fields, stated
from rcnn_deploy.core.errors import InputError, close_match_hint
from rcnn_deploy.core.spec.stages import Fraction, Positive, Samples, Scales

_BEHAVIOUR = BEHAVIOUR | {
    "size_rounding": "down",
    "resize_rounding": "none",
    "anchor_rounding": True,
    "anchor_spacing": "canvas",
    "min_proposal_side": 1e-3,
    "roi_grid": "unaligned",
    # It takes the floor of the level plus 1e-6, where we round.
    "roi_level_size": 224 * 2 ** (0.5 - 1e-6),
    "min_box_side": 1e-2,
    "mask_paste": "bordered",
}


def _last(sizes: Any) -> Any:
    """Training draws from several sizes, and predicting takes the last."""
    return sizes[-1] if isinstance(sizes, list | tuple) and sizes else sizes


def _one_side(size: Any) -> Any:
    is_square = isinstance(size, list | tuple) and len(size) == 2 and size[0] == size[1]
    return size[0] if is_square else size


def _each_channel(values: Any) -> Any:
    return values * 3 if isinstance(values, list | tuple) and len(values) == 1 else values


def _adaptive_as_zero(samples: Any) -> Any:
    return 0 if samples in (-1, "-1") else samples


_Channels = BeforeValidator(_each_channel)

# Those of MaskRCNN, then of its anchors, poolers and norms, with torchvision's defaults.
ARGUMENTS = {
    "min_size": Key(Annotated[PositiveInt, BeforeValidator(_last)], 800, "short_side"),
    "max_size": Key(PositiveInt, 1333, "long_side"),
    "image_mean": Key(Annotated[tuple[float, float, float], _Channels], (0.485, 0.456, 0.406)),
    "image_std": Key(
        Annotated[tuple[Positive, Positive, Positive], _Channels], (0.229, 0.224, 0.225)
    ),
    "size_divisible": Key(Literal[32, 64], 32, "canvas_multiple"),
    "rpn_pre_nms_top_n_test": Key(int, 1000, "pre_nms_proposals"),
    "rpn_post_nms_top_n_test": Key(int, 1000, "proposals"),
    "rpn_nms_thresh": Key(Fraction, 0.7, "proposal_nms"),
    "rpn_score_thresh": Key(Fraction, 0.0, "min_proposal_score"),
    "box_score_thresh": Key(Fraction, 0.05, "score_threshold"),
    "box_nms_thresh": Key(Fraction, 0.5, "detection_nms"),
    "box_detections_per_img": Key(PositiveInt, 100, "max_detections"),
    "bbox_reg_weights": Key(Scales, (10, 10, 5, 5)),
    "sizes": Key(ByLevel, ((32,), (64,), (128,), (256,), (512,))),
    "aspect_ratios": Key(ByLevel, ((0.5, 1.0, 2.0),) * 5),
    "sampling_ratio": Key(
        Annotated[Samples, BeforeValidator(_adaptive_as_zero)], 2, "box_bin_samples"
    ),
    "mask_output_size": Key(Annotated[int, BeforeValidator(_one_side)], 14, "mask_pool"),
    "eps": Key(float, 1e-5, "norm_epsilon"),
    "num_groups": Key(int, 32, "norm_groups"),
}


def spec_fields(values: Mapping[str, Any], source: object) -> dict[str, Any]:
    # With a mean such as 123.7, the model was given pixels from 0 to 255, and not to 1.
    scale = 1 if max(values["image_mean"]) > 1 else 255
    return {
        **_BEHAVIOUR,
        **anchor_fields(values["sizes"], values["aspect_ratios"], source),
        **copied_fields(ARGUMENTS, values),
        "pixel_mean": [round(scale * value, 9) for value in values["image_mean"]],
        "pixel_std": [round(scale * value, 9) for value in values["image_std"]],
        "box_delta_scale": [1 / weight for weight in values["bbox_reg_weights"]],
        "mask_bin_samples": values["sampling_ratio"],
    }


def read_arguments(config: str) -> list[Setting]:
    advice = (
        "A torchvision checkpoint needs no --config, unless its model was built with arguments of "
        "your own. Then give a TOML file with lines such as min_size = 600."
    )
    if not Path(config).is_file():
        raise InputError(f"--config: there is no file at {config}. {advice}")
    table = read_toml(Path(config), advice)
    for name in table:
        if name not in ARGUMENTS:
            hint = close_match_hint(name[:60], ARGUMENTS)
            raise InputError(f"{config}: there is no setting called {name:.60}.{hint}")
    return stated(ARGUMENTS, table, config, "config")
