"""Import Detectron2's Mask, Faster or Cascade R-CNN, with the config that it was trained under."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from rcnn_deploy.checkpoints import coco_classes, zoo
from rcnn_deploy.checkpoints.detectron2.config import (
    ADVICE,
    KEYS,
    NORMS,
    read_config,
    stored_configs,
)
from rcnn_deploy.checkpoints.detectron2.keys import FROM_CONFIG, places
from rcnn_deploy.checkpoints.imported import ImportedCheckpoint
from rcnn_deploy.checkpoints.pytorch.settings import (
    BEHAVIOUR,
    anchor_fields,
    cascade_fields,
    check_fit,
    known_names,
    numbered_names,
    within_limits,
)
from rcnn_deploy.checkpoints.pytorch.weights import RcnnLayers
from rcnn_deploy.checkpoints.settings import copied_fields
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec

_BEHAVIOUR = BEHAVIOUR | {
    "size_rounding": "half_up",
    "resize_filter": "antialiased",
    "roi_level_size": 224 * 2**0.5,  # It takes the floor of the level, where we round.
    "drop_empty_boxes": True,
    "mask_paste": "sampled",
}
_DEFORMABLE = ("ON_PER_STAGE", "MODULATED", "NUM_GROUPS")


class Detectron2:
    name, score_threshold = "detectron2", "ROI_HEADS.SCORE_THRESH_TEST"

    def __init__(self, file: TensorFile, ready: zoo.ReadyModel | None) -> None:
        path = file.path
        self._file, self._path = file, path
        tensors = {k: values for k, values in file.tensors.items() if not FROM_CONFIG.fullmatch(k)}
        self.beside = [key for key in file.beside if not FROM_CONFIG.fullmatch(key.split(".")[-1])]
        self._stored = stored_configs(file.stored)
        self.layers = RcnnLayers(path, tensors, places(tensors), background_first=False)
        self._has_80 = self.layers.num_classes == len(coco_classes.NAMES)
        published = ready or (zoo.identify(path) if self._has_80 else None)
        self._published_config = published.config if published else None
        self.needs_config = not (self._published_config or self._stored)

    def read(self, config: str | None, classes: str | None) -> ImportedCheckpoint:
        named, layers = config or self._published_config, self.layers
        if named is None and not self._stored:
            beside = self._path.with_name("config.yaml")
            raise InputError(
                f"{self._path} needs --config: a Detectron2 checkpoint does not say what image "
                "size, strides and anchors it runs with, and wrong ones give wrong detections "
                f"without an error. {f'Try --config {beside}' if beside.is_file() else ADVICE}"
            )
        source = named or str(self._path)
        notes: list[str] = []
        settings = read_config(named, layers.fields["masks"], notes, self._stored, self._path)
        values = {key: setting.value for key, setting in settings.items()}
        self._check_fit(values, source)
        if values["TEST.AUG.ENABLED"]:
            notes.append("TEST.AUG is left out, as it is by Detectron2's DefaultPredictor.")
        trained_on = str(values["DATASETS.TRAIN"])
        is_coco = self._has_80 and (self._published_config or "'coco_20" in trained_on)
        names = known_names(classes, self._file.stored, layers.num_classes, notes) or (
            coco_classes.NAMES if is_coco else numbered_names(range(layers.num_classes), notes)
        )
        fields = _spec_fields(values, source) | layers.fields | {"class_names": names}
        if "deformable_stages" in fields:  # The offsets' width may fit either version.
            fields["deformable_modulated"] = values["MODEL.RESNETS.DEFORM_MODULATED"]
            fields["deformable_groups"] = values["MODEL.RESNETS.DEFORM_NUM_GROUPS"]
        spec = within_limits(fields, source, notes)
        weights = layers.convert(self._file.tensors.__getitem__)
        if values["INPUT.FORMAT"] == "BGR":
            weights = self.layers.with_colours_reversed(weights)
        shown = [
            replace(each, name=key.removeprefix("MODEL."))
            for key, each in settings.items()
            if _applies(key, spec)
        ]
        if named and not config:
            shown = [replace(setting, origin="publisher") for setting in shown]
        return ImportedCheckpoint(spec, weights, shown, notes)

    def _check_fit(self, values: Mapping[str, Any], source: str) -> None:
        fields = self.layers.fields
        sizes, ratios = (values[f"MODEL.ANCHOR_GENERATOR.{k}"] for k in ("SIZES", "ASPECT_RATIOS"))
        pairs = {
            "depth": (values["MODEL.RESNETS.DEPTH"], self.layers.depth),
            "groups": (values["MODEL.RESNETS.NUM_GROUPS"], fields.get("bottleneck_groups", 1)),
            "backbone's norm": (NORMS[values["MODEL.RESNETS.NORM"]], fields["backbone_norm"]),
            "FPN's norm": (NORMS[values["MODEL.FPN.NORM"]], fields["pyramid_norm"]),
            "anchors a cell": (len(sizes[0]) * len(ratios[0]), self.layers.anchors_per_cell),
        }
        deformable = (values[f"MODEL.RESNETS.DEFORM_{key}"] for key in _DEFORMABLE)
        pairs["box heads"] = len(_box_weights(values)), self.layers.box_heads
        check_fit(pairs | self.layers.deformable_fit(*deformable), source, self._path, ADVICE)


def _box_weights(values: Mapping[str, Any]) -> Sequence[Sequence[float]]:
    """For each box head."""
    if values["MODEL.ROI_HEADS.NAME"] == "CascadeROIHeads":
        return values["MODEL.ROI_BOX_CASCADE_HEAD.BBOX_REG_WEIGHTS"]
    return [values["MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS"]]


def _applies(key: str, spec: ModelSpec) -> bool:
    """Whether a setting is worth showing for this network."""
    if "CASCADE" in key or key == "MODEL.ROI_HEADS.NAME":
        return spec.box_heads > 1
    if key == "MODEL.ROI_BOX_HEAD.BBOX_REG_WEIGHTS":
        return spec.box_heads == 1
    return "DEFORM" not in key or bool(spec.deformable_stages)


def _spec_fields(values: Mapping[str, Any], source: str) -> dict[str, Any]:
    model = {key.removeprefix("MODEL."): value for key, value in values.items()}
    pooler, offset = model["ROI_BOX_HEAD.POOLER_TYPE"], model["ANCHOR_GENERATOR.OFFSET"]
    if model.get("ROI_MASK_HEAD.POOLER_TYPE", pooler) != pooler:
        raise InputError(f"{source}: heads with different POOLER_TYPEs can't be imported.")
    if offset not in (0, 0.5):
        raise InputError(f"{source}: ANCHOR_GENERATOR.OFFSET must be 0 or 0.5, not {offset}.")
    to_rgb = slice(None, None, -1 if values["INPUT.FORMAT"] == "BGR" else 1)
    sizes, ratios = model["ANCHOR_GENERATOR.SIZES"], model["ANCHOR_GENERATOR.ASPECT_RATIOS"]
    scales = [[1 / weight for weight in weights] for weights in _box_weights(values)]
    return {
        **_BEHAVIOUR,
        **anchor_fields(sizes, ratios, source),
        **copied_fields(KEYS, values),
        **cascade_fields(scales, model["ROI_BOX_CASCADE_HEAD.IOUS"], "probabilities"),
        "long_side": values["INPUT.MAX_SIZE_TEST"] if values["INPUT.MIN_SIZE_TEST"] else 0,
        "pixel_mean": model["PIXEL_MEAN"][to_rgb],
        "pixel_std": model["PIXEL_STD"][to_rgb],
        "stride_on": "first" if model["RESNETS.STRIDE_IN_1X1"] else "spatial",
        "pyramid_merge": "sum" if model["FPN.FUSE_TYPE"] == "sum" else "mean",
        "anchor_position": "centre" if offset else "corner",
        # It drops a side that equals its least, which is 0 by default.
        "min_proposal_side": max(model["PROPOSAL_GENERATOR.MIN_SIZE"], 1e-6),
        "rpn_delta_scale": [1 / weight for weight in model["RPN.BBOX_REG_WEIGHTS"]],
        "roi_grid": "centres" if pooler == "ROIAlignV2" else "unaligned",
    }
