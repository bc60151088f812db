"""Import a state dict of torchvision's Mask R-CNN or Faster R-CNN."""

from __future__ import annotations

from dataclasses import replace

from rcnn_deploy.checkpoints import coco_classes, zoo
from rcnn_deploy.checkpoints.class_outputs import keep_classes
from rcnn_deploy.checkpoints.imported import ImportedCheckpoint
from rcnn_deploy.checkpoints.pytorch.settings import known_names, numbered_names, within_limits
from rcnn_deploy.checkpoints.pytorch.weights import RcnnLayers, with_sizes_first
from rcnn_deploy.checkpoints.settings import Setting, settle
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.checkpoints.torchvision.config import ARGUMENTS, read_arguments, spec_fields
from rcnn_deploy.checkpoints.torchvision.keys import places
from rcnn_deploy.checkpoints.torchvision.stored import one_a_level, stored_arguments
from rcnn_deploy.core.errors import InputError


class Torchvision:
    name, score_threshold = "torchvision", "box_score_thresh"
    needs_config = False

    def __init__(self, file: TensorFile, ready: zoo.ReadyModel | None) -> None:
        path, tensors = file.path, file.tensors
        self._file, self._path, self.beside = file, path, file.beside
        self.layers = RcnnLayers(path, tensors, places(tensors), background_first=True)
        self._has_coco_ids = self.layers.num_classes == coco_classes.IDS[-1]
        self._published = ready or (zoo.identify(path) if self._has_coco_ids else None)

    def read(self, config: str | None, classes: str | None) -> ImportedCheckpoint:
        notes: list[str] = []
        settings, layers = self._settings(config, notes), self.layers
        values = {name: setting.value for name, setting in settings.items()}
        sizes, ratios = len(values["sizes"][0]), len(values["aspect_ratios"][0])
        if sizes * ratios != layers.anchors_per_cell:
            raise InputError(
                f"{self._path} has {layers.anchors_per_cell} anchors a cell, not {sizes * ratios}. "
                "Give --config a TOML file with the arguments of your AnchorGenerator, as in\n"
                "  sizes = [[32], [64], [128], [256], [512]]\n  aspect_ratios = [0.5, 1.0, 2.0]"
            )
        ids = range(1, layers.num_classes + 1)
        names = self._names(classes, ids, notes)
        source = config or str(self._path)
        fields = spec_fields(values, source) | layers.fields
        spec = within_limits(fields | {"class_names": [*map(str, ids)]}, source, notes)
        weights = layers.convert(self._file.tensors.__getitem__)
        weights = with_sizes_first(weights, ratios, sizes)
        if len(names) < len(ids):
            spec, weights = keep_classes(spec, weights, [id_ - 1 for id_ in coco_classes.IDS])
        if "group" not in layers.fields.values():
            del settings["num_groups"]
        # Every level has the same ratios, so they are shown once.
        every_level = settings["aspect_ratios"]
        settings["aspect_ratios"] = replace(every_level, value=every_level.value[0])
        spec = spec.replace(class_names=names)
        return ImportedCheckpoint(spec, weights, [*settings.values()], notes)

    def _settings(self, config: str | None, notes: list[str]) -> dict[str, Setting]:
        found = read_arguments(config) if config is not None else []
        found += stored_arguments(self._file, {each.name for each in found}, notes)
        if self._published:
            found.append(Setting("eps", self._published.norm_epsilon, "publisher"))
            found += [Setting(name, key.default, "publisher") for name, key in ARGUMENTS.items()]
        elif not found:
            notes.append(
                "The checkpoint holds no settings, so torchvision's defaults are assumed. If you "
                "built the model with others, state them in a TOML file, and give that as --config."
            )
        settings, layers = settle(ARGUMENTS, found, self._path, notes), self.layers
        has_one_size = len(settings["aspect_ratios"].value[0]) == layers.anchors_per_cell
        if settings["sizes"].origin == "checkpoint" and has_one_size:
            settings["sizes"] = one_a_level(settings["sizes"])
        is_like_coco = layers.depth == 50 and layers.fields["pyramid_norm"] == "none"
        if settings["eps"].origin == "assumed" and is_like_coco:
            notes.append(
                "If you build this model with torchvision's COCO weights before you load yours, "
                "its batch norm runs with an ε of 0. To match that, add --set norm_epsilon=0."
            )
        return settings

    def _names(self, classes: str | None, ids: range, notes: list[str]) -> tuple[str, ...]:
        if names := known_names(classes, self._file.stored, len(ids), notes, self._has_coco_ids):
            return names
        if not self._has_coco_ids:
            return numbered_names(ids, notes)
        if not self._published:
            notes.append(
                "The checkpoint has 91 outputs, so they are assumed to be COCO's ids, of which 80 "
                "are classes. If they are not, give --classes 90 names."
            )
        return coco_classes.NAMES
