"""Where MMDetection keeps each of our layers. 2.x and 3.x use the same names."""

from __future__ import annotations

from collections.abc import Collection

from rcnn_deploy.checkpoints.accounting import MAX_HEAD_LAYERS, Place
from rcnn_deploy.checkpoints.pytorch.weights import resnet_places
from rcnn_deploy.core.spec.heads import MAX_HEADS, numbered


def places(keys: Collection[str]) -> dict[str, Place]:
    def unit(name: str) -> Place:
        """A ConvModule names its norm after the kind."""
        return Place(f"{name}.conv", f"{name}.{'gn' if f'{name}.gn.weight' in keys else 'bn'}")

    found = {"rpn/logits": Place("rpn_head.rpn_cls"), "rpn/deltas": Place("rpn_head.rpn_reg")}
    kind = ".gn" if "backbone.gn1.weight" in keys else ".bn"
    for name, (layer, norm) in resnet_places("backbone.").items():
        found[name] = Place(layer, norm.replace(".bn", kind))
        if name.endswith("conv2"):
            # mmcv still loads the name that the first deformable models were saved with.
            older = f"{layer}_offset"
            offsets = older if f"{older}.weight" in keys else f"{layer}.conv_offset"
            found[name.replace("conv2", "offsets")] = Place(offsets)
    for level in range(2, 6):
        found[f"pyramid/lateral{level}"] = unit(f"neck.lateral_convs.{level - 2}")
        found[f"pyramid/output{level}"] = unit(f"neck.fpn_convs.{level - 2}")
    for n in range(MAX_HEAD_LAYERS):
        found[numbered("rpn/hidden", n + 1)] = unit(f"rpn_head.rpn_conv.{n}")
    if "rpn_head.rpn_conv.weight" in keys:
        found["rpn/hidden"] = Place("rpn_head.rpn_conv")

    is_cascade = "roi_head.bbox_head.0.fc_cls.weight" in keys
    for stage in range(MAX_HEADS if is_cascade else 1):
        box, mask = (numbered(f"{head}_head", stage + 1) for head in ("box", "mask"))
        their_box, their_mask = (
            f"roi_head.{head}_head" + f".{stage}" * is_cascade for head in ("bbox", "mask")
        )
        found[f"{box}/logits"] = Place(f"{their_box}.fc_cls")
        found[f"{box}/deltas"] = Place(f"{their_box}.fc_reg")
        found[f"{mask}/upsample"] = Place(f"{their_mask}.upsample")
        found[f"{mask}/logits"] = Place(f"{their_mask}.conv_logits")
        for n in range(MAX_HEAD_LAYERS):
            found[f"{box}/conv{n + 1}"] = unit(f"{their_box}.shared_convs.{n}")
            found[f"{box}/fc{n + 1}"] = Place(f"{their_box}.shared_fcs.{n}")
            found[f"{mask}/conv{n + 1}"] = unit(f"{their_mask}.convs.{n}")
    return found
