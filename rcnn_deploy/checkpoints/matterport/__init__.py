"""Import a checkpoint of Matterport's Mask R-CNN, with the config that it was trained under."""

from __future__ import annotations

from pathlib import Path

from rcnn_deploy.checkpoints import coco_classes
from rcnn_deploy.checkpoints.class_names import read_class_names
from rcnn_deploy.checkpoints.imported import ImportedCheckpoint
from rcnn_deploy.checkpoints.matterport.anchors import read_training_anchors
from rcnn_deploy.checkpoints.matterport.config import read_config
from rcnn_deploy.checkpoints.matterport.settings import build_spec, settle_config
from rcnn_deploy.checkpoints.matterport.weights import MatterportLayers
from rcnn_deploy.checkpoints.tensor_files.hdf5 import open_arrays
from rcnn_deploy.core.errors import InputError


def read_matterport(path: Path, config: str | None, classes: str | None) -> ImportedCheckpoint:
    """Read an .h5 file; `config` and `classes` are the `--config` and `--classes` options."""
    with open_arrays(path) as file:
        net = MatterportLayers(file)
        if config is None:
            raise InputError(
                f"{path} needs --config: an .h5 does not say what image size, anchors and "
                "thresholds it runs with, and wrong ones give wrong detections without an error. "
                "Give the Python file with your Config subclass (it is read, never run), a log "
                "with the output of config.display(), a TOML file with the same keys, `coco` for "
                "the published COCO weights, `pixellib` for PixelLib's, or `default` if you "
                "changed none of Matterport's settings."
            )
        user = read_config(config, net.num_classes)
        anchors = read_training_anchors(file, net.anchor_paths, net.anchors_per_cell)
        settings, notes = settle_config(user, net, anchors)
        if classes is not None:
            names = read_class_names(classes, net.num_classes)
        elif user.is_coco and net.num_classes == len(coco_classes.NAMES):
            names = coco_classes.NAMES
        else:
            names = tuple(f"class_{number}" for number in range(1, net.num_classes + 1))
            notes.append(
                "An .h5 holds no class names, so they are class_1 and so on, numbered by "
                "Matterport's class ids. Name them with --classes, in the order of your "
                "add_class() calls."
            )
        if not net.fields["masks"]:
            notes.append("The checkpoint has no mask head, so the model gives boxes only.")
        if net.channels == 1:
            notes.append(
                "The checkpoint takes one channel, so it will see each photo's grey, from 0 to "
                "255. If you trained on 0 to 1, as skimage's rgb2gray gives, add --set "
                "pixel_std=255,255,255 and multiply MEAN_PIXEL by 255."
            )
        spec = build_spec(settings, net, names, user.source)
        return ImportedCheckpoint(spec, net.convert(net.read), settings, user.notes + notes)


def describe_h5(path: Path) -> dict[str, object]:
    """What the file alone tells, as JSON values. No weight is loaded."""
    with open_arrays(path) as file:
        net = MatterportLayers(file)
        anchors = read_training_anchors(file, net.anchor_paths, net.anchors_per_cell)
    description: dict[str, object] = {
        "format": "Matterport Mask R-CNN",
        "backbone": net.backbone,
        "channels": net.channels,
        "mask_width": 0,  # unless it has a mask head
        "mask_upsamples": 0,
        **net.describe(),
        "training_only_tensors": len(net.anchor_paths) + len(net.optimizer_paths),
    }
    if anchors:
        description["training_canvas"] = anchors.canvas
        for key, value in anchors.settings.items():
            name = key.removeprefix("RPN_").lower()
            description[name] = list(value) if isinstance(value, tuple) else value
    return description
