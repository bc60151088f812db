"""The arguments of a model that was pickled whole, from its modules' attributes."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator
from typing import Any

from rcnn_deploy.checkpoints.pytorch.stored import entries
from rcnn_deploy.checkpoints.tensor_files.objects import Module
from rcnn_deploy.core.errors import InputError, listing

_ARGUMENTS = {
    "transform/min_size": "min_size",
    "transform/max_size": "max_size",
    "transform/image_mean": "image_mean",
    "transform/image_std": "image_std",
    "transform/size_divisible": "size_divisible",
    "rpn/_pre_nms_top_n/testing": "rpn_pre_nms_top_n_test",
    "rpn/_post_nms_top_n/testing": "rpn_post_nms_top_n_test",
    "rpn/nms_thresh": "rpn_nms_thresh",
    "rpn/score_thresh": "rpn_score_thresh",
    "rpn/anchor_generator/sizes": "sizes",
    "rpn/anchor_generator/aspect_ratios": "aspect_ratios",
    "roi_heads/score_thresh": "box_score_thresh",
    "roi_heads/nms_thresh": "box_nms_thresh",
    "roi_heads/detections_per_img": "box_detections_per_img",
    "roi_heads/box_coder/weights": "bbox_reg_weights",
    "roi_heads/box_roi_pool/sampling_ratio": "sampling_ratio",
    "roi_heads/mask_roi_pool/sampling_ratio": "sampling_ratio",
    "roi_heads/mask_roi_pool/output_size": "mask_output_size",
}
# The values that we compute, of the attributes that --config can't state.
_POOLER = {
    "featmap_names": (["0", "1", "2", "3"], [0, 1, 2, 3]),
    "canonical_scale": (224,),
    "canonical_level": (4,),
}
_FIXED: dict[str, dict[str, tuple[Any, ...]]] = {
    "GeneralizedRCNNTransform": {"fixed_size": (None,)},
    "MultiScaleRoIAlign": _POOLER,
    "Conv2d": {"dilation": ([1, 1],), "padding_mode": ("zeros",)},
}


def is_rcnn(value: Any) -> bool:
    return isinstance(value, Module) and {"transform", "rpn", "roi_heads"} <= value.keys()


def model_arguments(model: Module) -> Iterator[tuple[str, str, Any]]:
    """Each argument's name, the attribute that holds it, and its value."""
    for place, name in _ARGUMENTS.items():
        value: Any = model
        for attribute in place.split("/"):
            value = value.get(attribute) if isinstance(value, dict) else None
        if value is not None:
            yield name, place, value
    for place, module in _modules(model):
        # A new head's norms keep 1e-5 where the backbone's are 0, and our network has one ε.
        if place == "backbone/body/bn1" and "eps" in module:
            yield "eps", f"{place}/eps", module["eps"]
        if module.kind.endswith("GroupNorm") and "num_groups" in module:
            yield "num_groups", f"{place}/num_groups", module["num_groups"]


def check_modules(model: Module, source: object, notes: list[str]) -> None:
    """Refuse what the attributes show that we would compute differently."""
    for place, module in _modules(model):
        name = module.kind.rpartition(".")[2]
        if module.kind.startswith("torch.nn.modules.activation.") and name != "ReLU":
            raise InputError(f"{source} has a {name} as {place}. Only ReLU can be imported.")
        for attribute, usual in _FIXED.get(name, {}).items():
            if (value := module.get(attribute, usual[0])) not in usual:
                raise InputError(
                    f"{source} has {place}/{attribute} = {reprlib.repr(value)}. "
                    f"Only a model with {usual[0]!r} there can be imported."
                )
    kinds = {module.kind for _, module in _modules(model)}
    if own := sorted(kind for kind in kinds if not kind.startswith(("torch.", "torchvision."))):
        notes.append(
            f"The model has classes of your own, whose code is not in the file: {listing(own)}. "
            "They are taken to compute what torchvision's do."
        )


def _modules(model: Module) -> Iterator[tuple[str, Module]]:
    """Without a loss or a metric that a subclass may hold."""
    yield "", model
    parts = {name: model.get(name) for name in ("transform", "backbone", "rpn", "roi_heads")}
    yield from ((place, value) for place, value in entries(parts) if isinstance(value, Module))
