"""The arguments that a torchvision model was built with, which its state dict doesn't keep."""

from __future__ import annotations

import tomllib
from pathlib import Path
from typing import Any

from pydantic import PositiveInt, ValidationError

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


class Arguments(Settings):
    """Those of MaskRCNN, then of its anchors, poolers and norms, with torchvision's defaults."""

    min_size: PositiveInt = 800
    max_size: PositiveInt = 1333
    image_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    image_std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)
    rpn_pre_nms_top_n_test: int = 1000
    rpn_post_nms_top_n_test: int = 1000
    rpn_nms_thresh: Fraction = 0.7
    box_score_thresh: Fraction = 0.05
    box_nms_thresh: Fraction = 0.5
    box_detections_per_img: int = 100
    bbox_reg_weights: Scales = (10, 10, 5, 5)
    sizes: ByLevel = ((32,), (64,), (128,), (256,), (512,))
    aspect_ratios: ByLevel = ((0.5, 1.0, 2.0),) * 5
    sampling_ratio: Samples = 2
    mask_output_size: int = 14
    eps: float = 1e-5
    num_groups: int = 32

    def spec_fields(self, source: object) -> dict[str, Any]:
        return {
            **_BEHAVIOUR,
            **anchor_fields(self.sizes, self.aspect_ratios, source),
            "short_side": self.min_size,
            "long_side": self.max_size,
            "pixel_mean": [round(255 * value, 9) for value in self.image_mean],
            "pixel_std": [round(255 * value, 9) for value in self.image_std],
            "pre_nms_proposals": self.rpn_pre_nms_top_n_test,
            "proposals": self.rpn_post_nms_top_n_test,
            "proposal_nms": self.rpn_nms_thresh,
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
