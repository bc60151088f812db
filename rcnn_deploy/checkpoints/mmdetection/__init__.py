"""Import MMDetection's Mask, Faster or Cascade R-CNN, with the config that its file holds."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rcnn_deploy.checkpoints import coco_classes, zoo
from rcnn_deploy.checkpoints.class_names import checked_names, read_class_names
from rcnn_deploy.checkpoints.imported import ImportedCheckpoint
from rcnn_deploy.checkpoints.mmdetection.config import ADVICE, read_config, read_stored
from rcnn_deploy.checkpoints.mmdetection.keys import places
from rcnn_deploy.checkpoints.mmdetection.parts import Node
from rcnn_deploy.checkpoints.mmdetection.pipeline import evaluation_dataset
from rcnn_deploy.checkpoints.mmdetection.settings import (
    KEYS,
    RESNET_KEYS,
    SHOWN_IF_UNUSUAL,
    SWIN_KEYS,
    config_values,
    spec_fields,
)
from rcnn_deploy.checkpoints.mmdetection.swin import SwinLayers, is_swin
from rcnn_deploy.checkpoints.mmdetection.trees import Tree
from rcnn_deploy.checkpoints.pytorch.settings import check_fit, numbered_names, within_limits
from rcnn_deploy.checkpoints.pytorch.weights import RcnnLayers, with_sizes_first
from rcnn_deploy.checkpoints.settings import Origin, Setting, settle, stated
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.spec import ModelSpec


class MMDetection:
    name, score_threshold = "mmdetection", "rcnn.score_thr"

    def __init__(self, file: TensorFile, ready: zoo.ReadyModel | None) -> None:
        self._file, self._path, self.beside = file, file.path, file.beside
        self._meta = _section(file.stored, "meta")
        self._text = self._meta.get("cfg") or self._meta.get("config")  # 3.x, and 2.x
        self._source = f"The config in {file.path}"
        try:
            self.layers = _layers_of(file)
        except InputError:
            self._refuse_by_config()
            raise
        self._has_80 = self.layers.num_classes == len(coco_classes.NAMES)
        self._published = ready or (zoo.identify(file.path) if self._has_80 else None)
        self.needs_config = not (self._published or isinstance(self._text, str))

    def read(self, config: str | None, classes: str | None) -> ImportedCheckpoint:
        notes: list[str] = []
        spec, settings = self.read_spec(config, classes, notes)
        weights = self.layers.convert(self._file.tensors.__getitem__)
        if not settings["to_rgb"].value:
            weights = self.layers.with_colours_reversed(weights)
        if settings["anchor_generator.scale_major"].value:
            weights = with_sizes_first(weights, len(spec.anchor_ratios), len(spec.anchor_scales))
        if isinstance(self.layers, SwinLayers) and (scale := settings["backbone.qk_scale"].value):
            weights = self.layers.with_score_scale(weights, scale)
        other_backbones = RESNET_KEYS if spec.backbone_family == "swin" else SWIN_KEYS
        shown = [
            each
            for name, each in settings.items()
            if name not in other_backbones
            and (spec.masks or not name.startswith("mask_"))
            and (name not in SHOWN_IF_UNUSUAL or each.value != KEYS[name].default)
        ]
        return ImportedCheckpoint(spec, weights, shown, notes)

    def read_spec(
        self, config: str | None, classes: str | None, notes: list[str]
    ) -> tuple[ModelSpec, dict[str, Setting]]:
        """All of `read` that needs only the tensors' shapes."""
        tree = self._tree(config, notes)
        source = config or self._source
        origin: Origin = "config" if config else "publisher" if self._published else "checkpoint"
        found = stated(KEYS, config_values(tree, source), source, origin)
        settings = settle(KEYS, found, self._path, notes)
        if config and not self.needs_config:
            settings = self._against_own(settings, notes)
        values = {name: setting.value for name, setting in settings.items()}
        self._check_fit(values, source)
        fields = spec_fields(values, source) | self.layers.fields
        if "deformable_stages" in fields:  # The offsets' width may fit either version.
            fields["deformable_modulated"] = values["dcn.type"] == "DCNv2"
            fields["deformable_groups"] = values["dcn.deform_groups"]
        fields["class_names"] = self._names(classes, Node(tree, "", source), notes)
        return within_limits(fields, source, notes), settings

    def _own_tree(self) -> Tree:
        # A published file may hold the config of a release before 2.0, from which it was converted.
        if self._published and self._published.config:
            return read_config(self._published.config, [])
        if not isinstance(self._text, str):
            raise InputError(
                f"{self._path} needs --config: it does not hold the config that says what image "
                f"size, strides and anchors it runs with. {ADVICE}"
            )
        return read_stored(self._text, self._source)

    def _tree(self, config: str | None, notes: list[str]) -> Tree:
        if config is None:
            return self._own_tree()
        own_notes: list[str] = []
        tree = read_config(config, own_notes)
        model = tree.get("model", {})
        if self.needs_config or not isinstance(model, dict) or "type" in model:
            notes += own_notes
            return tree
        return read_config(config, notes, under=self._own_tree())

    def _against_own(self, given: dict[str, Setting], notes: list[str]) -> dict[str, Setting]:
        """Say where --config differs from the checkpoint. What they share is the checkpoint's."""
        try:
            own = config_values(self._own_tree(), self._source)
        except InputError as error:
            reason = str(error).removesuffix(ADVICE).strip()
            notes.append(f"--config is used in place of the checkpoint's own. {reason}")
            return given
        origin: Origin = "publisher" if self._published else "checkpoint"
        stored = stated(KEYS, own, self._source, origin)
        changed = [
            Setting(name, each.value, "config")
            for name, each in given.items()
            if own.get(name, KEYS[name].default) != each.value
        ]
        if not changed:
            notes.append("--config changes none of the settings that the checkpoint holds.")
        return settle(KEYS, changed + stored, self._path, notes)

    def _refuse_by_config(self) -> None:
        """The name of a part that we don't compute says more than a list of its tensors."""
        tree = None
        if isinstance(self._text, str):
            with suppress(InputError):
                tree = read_stored(self._text, self._source)
        if tree:
            config_values(tree, self._source)

    def _check_fit(self, values: Mapping[str, Any], source: str) -> None:
        layers, anchors = self.layers, ("anchor_generator.scales", "anchor_generator.ratios")
        scales, ratios = (len(values[key]) for key in anchors)
        pairs = {
            **_backbone_fit(values, layers),
            "anchors a cell": (scales * ratios, layers.anchors_per_cell),
            "box heads": (len(values["bbox_head.target_stds"]), layers.box_heads),
            "mask heads": (values["mask_head"] * layers.box_heads, layers.mask_heads),
            **layers.deformable_fit(
                values["backbone.stage_with_dcn"],
                values["dcn.type"] == "DCNv2",
                values["dcn.deform_groups"],
            ),
        }
        check_fit(pairs, source.removeprefix("The config in "), self._path, ADVICE)

    def _names(self, classes: str | None, config: Node, notes: list[str]) -> tuple[str, ...]:
        count, dataset = self.layers.num_classes, evaluation_dataset(config)
        if classes is not None:
            return read_class_names(classes, count)
        if self._published:
            return coco_classes.NAMES
        holders = [_section(self._meta, "dataset_meta"), self._meta]
        holders += [_section(dataset.values, "metainfo"), dataset.values]
        lists = [each.get(key) for each in holders for key in ("classes", "CLASSES")]
        # ("cat") is a common slip for ("cat",). Text with a dot is the path of a file of names.
        lists = [[each] if isinstance(each, str) and "." not in each else each for each in lists]
        names = next(filter(_is_names, lists), None)
        if names is None:
            is_coco = self._has_80 and dataset.values.get("type") == "CocoDataset"
            return coco_classes.NAMES if is_coco else numbered_names(range(count), notes)
        if len(names) > count:  # They are COCO's, say, because the config named none.
            return numbered_names(range(count), notes)
        spare = [f"class_{number}" for number in range(len(names), count)]
        if spare:
            notes.append(
                f"The model has {count} outputs for its classes, {listing(names)}, so the rest are "
                f"called {spare[0]} and so on. To drop them, give the real ones to --keep."
            )
        # Each name here has an output, even "background". So the one to be dropped is put first.
        return checked_names(["background", *names, *spare], str(self._path), count, False)


def _layers_of(file: TensorFile) -> RcnnLayers:
    if is_swin(file.tensors):
        return SwinLayers(file.path, file.tensors)
    return RcnnLayers(file.path, file.tensors, places(file.tensors), background_first=False)


def _backbone_fit(values: Mapping[str, Any], layers: RcnnLayers) -> dict[str, tuple[Any, Any]]:
    """What a config says of the backbone, beside what the tensors do."""
    fields = layers.fields
    if not isinstance(layers, SwinLayers):
        return {
            "backbone": (values["backbone.type"], "ResNet"),
            "depth": (values["backbone.depth"], layers.depth),
            "groups": (values["backbone.groups"], fields.get("bottleneck_groups", 1)),
        }
    return {
        "backbone": (values["backbone.type"], "SwinTransformer"),
        "embed_dims": (values["backbone.embed_dims"], fields["swin_width"]),
        "depths": (list(values["backbone.depths"]), fields["swin_blocks"]),
        "num_heads": (list(values["backbone.num_heads"]), fields["swin_heads"]),
        "window_size": (values["backbone.window_size"], fields["swin_window"]),
    }


def _section(tree: Any, key: str) -> Tree:
    value = tree.get(key) if isinstance(tree, dict) else None
    return value if isinstance(value, dict) else {}


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(n, str) for n in value)
