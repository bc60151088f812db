"""The arguments that a torchvision model was built with, which its state dict doesn't keep."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, PositiveInt, ValidationError

from rcnn_deploy.checkpoints.pytorch.settings import BEHAVIOUR, ByLevel, anchor_fields
from rcnn_deploy.checkpoints.source import read_text
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec.fields import Settings, describe_invalid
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


class Arguments(Settings):
    """Those of MaskRCNN, then of its anchors, poolers and norms, with torchvision's defaults."""

    min_size: Annotated[PositiveInt, BeforeValidator(_last)] = 800
    max_size: PositiveInt = 1333
    image_mean: Annotated[tuple[float, float, float], _Channels] = (0.485, 0.456, 0.406)
    image_std: Annotated[tuple[Positive, Positive, Positive], _Channels] = (0.229, 0.224, 0.225)
    size_divisible: Literal[32, 64] = 32
    rpn_pre_nms_top_n_test: int = 1000
    rpn_post_nms_top_n_test: int = 1000
    rpn_nms_thresh: Fraction = 0.7
    rpn_score_thresh: Fraction = 0.0
    box_score_thresh: Fraction = 0.05
    box_nms_thresh: Fraction = 0.5
    box_detections_per_img: PositiveInt = 100
    bbox_reg_weights: Scales = (10, 10, 5, 5)
    sizes: ByLevel = ((32,), (64,), (128,), (256,), (512,))
    aspect_ratios: ByLevel = ((0.5, 1.0, 2.0),) * 5
    sampling_ratio: Annotated[Samples, BeforeValidator(_adaptive_as_zero)] = 2
    mask_output_size: Annotated[int, BeforeValidator(_one_side)] = 14
    eps: float = 1e-5
    num_groups: int = 32

    def spec_fields(self, source: object) -> dict[str, Any]:
        # With a mean such as 123.7, the model was given pixels from 0 to 255, and not to 1.
        scale = 1 if max(self.image_mean) > 1 else 255
        return {
            **_BEHAVIOUR,
            **anchor_fields(self.sizes, self.aspect_ratios, source),
            "short_side": self.min_size,
            "long_side": self.max_size,
            "pixel_mean": [round(scale * value, 9) for value in self.image_mean],
            "pixel_std": [round(scale * value, 9) for value in self.image_std],
            "canvas_multiple": self.size_divisible,
            "pre_nms_proposals": self.rpn_pre_nms_top_n_test,
            "proposals": self.rpn_post_nms_top_n_test,
            "proposal_nms": self.rpn_nms_thresh,
            "min_proposal_score": self.rpn_score_thresh,
            "score_threshold": self.box_score_thresh,
            "detection_nms": self.box_nms_thresh,
            "max_detections": self.box_detections_per_img,
            "box_delta_scale": [1 / weight for weight in self.bbox_reg_weights],
            "box_bin_samples": self.sampling_ratio,
            "mask_bin_samples": self.sampling_ratio,
            "mask_pool": self.mask_output_size,
            "norm_epsilon": self.eps,
            "norm_groups": self.num_groups,
        }


def read_arguments(config: str | None) -> Arguments:
    if config is None:
        return Arguments()
    advice = (
        "A torchvision checkpoint needs no --config, unless its model was built with arguments of "
        "your own. Then give a TOML file with lines such as min_size = 600."
    )
    if not Path(config).is_file():
        raise InputError(f"--config: there is no file at {config}. {advice}")
    try:
        return Arguments.model_validate(tomllib.loads(read_text(Path(config))))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{config} is not TOML: {error}. {advice}") from None
    except ValidationError as error:
        raise InputError(f"{config}: {describe_invalid(error, Arguments.model_fields)}") from None
