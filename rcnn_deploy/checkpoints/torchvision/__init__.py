"""Import a state dict of torchvision's Mask R-CNN or Faster R-CNN."""

from __future__ import annotations

from rcnn_deploy.checkpoints import coco_classes, zoo
from rcnn_deploy.checkpoints.class_outputs import keep_classes
from rcnn_deploy.checkpoints.imported import ImportedCheckpoint, Origin, Setting
from rcnn_deploy.checkpoints.pytorch.settings import known_names, numbered_names, within_limits
from rcnn_deploy.checkpoints.pytorch.weights import Layers
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.checkpoints.torchvision.config import Arguments, read_arguments
from rcnn_deploy.checkpoints.torchvision.keys import places
from rcnn_deploy.checkpoints.torchvision.stored import stored_arguments
from rcnn_deploy.core.errors import InputError


class Torchvision:
    needs_config = False

    def __init__(self, file: TensorFile, ready: zoo.ReadyModel | None) -> None:
        path, tensors = file.path, file.tensors
        self._file, self._path, self.beside = file, path, file.beside
        self.layers = Layers(path, tensors, places(tensors), background_first=True)
        self._has_coco_ids = self.layers.num_classes == coco_classes.IDS[-1]
        self._published = ready or (zoo.identify(path) if self._has_coco_ids else None)

    def read(self, config: str | None, classes: str | None) -> ImportedCheckpoint:
        arguments, layers = read_arguments(config), self.layers
        given = {name: getattr(arguments, name) for name in arguments.model_fields_set}
        notes: list[str] = []
        stored = stored_arguments(self._file, layers.anchors_per_cell, given, notes)
        arguments = arguments.model_copy(update={name: s.value for name, s in stored.items()})
        stated = {*given, *stored}
        if self._published and "eps" not in stated:
            arguments = arguments.model_copy(update={"eps": self._published.norm_epsilon})
        sizes, ratios = len(arguments.sizes[0]), len(arguments.aspect_ratios[0])
        if sizes * ratios != layers.anchors_per_cell:
            raise InputError(
                f"{self._path} has {layers.anchors_per_cell} anchors a cell, not {sizes * ratios}. "
                "Give --config a TOML file with the arguments of your AnchorGenerator, as in\n"
                "  sizes = [[32], [64], [128], [256], [512]]\n  aspect_ratios = [0.5, 1.0, 2.0]"
            )
        notes += [] if self._published else self._assumptions(stated)
        ids = range(1, layers.num_classes + 1)
        names = self._names(classes, ids, notes)
        source = config or str(self._path)
        fields = arguments.spec_fields(source) | layers.fields
        spec = within_limits(fields | {"class_names": [*map(str, ids)]}, source, notes)
        weights = layers.convert()
        for name, values in weights.items():
            if name.startswith(("rpn/logits/", "rpn/deltas/")):
                # Its anchors go by ratio and then size, and ours the other way.
                by_ratio = values.reshape(*values.shape[:-1], ratios, sizes, -1)
                weights[name] = by_ratio.swapaxes(-2, -3).reshape(values.shape)
        if len(names) < len(ids):
            spec, weights = keep_classes(spec, weights, [id_ - 1 for id_ in coco_classes.IDS])
        settings = [stored.get(each.name, each) for each in self._settings(arguments, stated)]
        return ImportedCheckpoint(spec.replace(class_names=names), weights, settings, notes)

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

    def _assumptions(self, stated: set[str]) -> list[str]:
        notes = []
        if not stated:
            notes.append(
                "The checkpoint holds no settings, so torchvision's defaults are assumed. If you "
                "built the model with others, state them in a TOML file, and give that as --config."
            )
        fields = self.layers.fields
        if "eps" not in stated and self.layers.depth == 50 and fields["pyramid_norm"] == "none":
            notes.append(
                "If you build this model with torchvision's COCO weights before you load yours, "
                "its batch norm runs with an ε of 0. To match that, add --set norm_epsilon=0."
            )
        return notes

    def _settings(self, arguments: Arguments, stated: set[str]) -> list[Setting]:
        values = dict(arguments)
        if "group" not in self.layers.fields.values():
            del values["num_groups"]
        values["aspect_ratios"] = values["aspect_ratios"][0]
        otherwise: Origin = "publisher" if self._published else "assumed"
        return [Setting(k, v, "config" if k in stated else otherwise) for k, v in values.items()]
