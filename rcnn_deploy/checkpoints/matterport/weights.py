"""Matterport's layers: which arrays are which, the network they make, and our form of them."""

from __future__ import annotations

import re
from typing import ClassVar

import numpy as np

from rcnn_deploy.checkpoints.accounting import MAX_BLOCKS, MAX_HEAD_LAYERS, ForeignLayers, Place
from rcnn_deploy.checkpoints.tensor_files.hdf5 import ArrayFile
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.spec.architecture import numbered
from rcnn_deploy.core.spec.layers import Layer, Shape

# TensorFlow appends _1, _2... to a name that it has seen before, and :0 to a variable's.
_LAYER = re.compile(
    r"(conv1|bn_conv1|(?:res|bn)[2-5]._branch(?:1|2[abc])|fpn_(?:c[2-5])?p[2-5]"
    r"|rpn_(?:conv_shared|class_raw|bbox_pred)|mrcnn_class_(?:conv[12]|bn[12]|logits)"
    r"|mrcnn_bbox_fc|mrcnn_mask(?:_conv\d|_bn\d)?)(?:_\d+)?"
)
# Whoever adds a second one for 56×56 masks makes up its name.
_DECONV = re.compile(r"mrcnn_mask\w*deconv\w*")
_PART = re.compile(r"(kernel|bias|gamma|beta|moving_mean|moving_variance)(?:_\d+)?(?::0)?")
_ANCHORS = re.compile(r"(.*/)?(anchors(_\d+)?/.*|(anchors|Variable)(_\d+)?(:0)?)")
_BRANCHES = {"conv1": "2a", "conv2": "2b", "conv3": "2c", "shortcut": "1"}
_ADVICE = "Matterport's own network can be imported, but not that of a fork which changed it."
# The shares of red, green and blue in grey, by ITU-R BT.601, as in JPEG, OpenCV and Pillow.
LUMA = (0.299, 0.587, 0.114)


class MatterportLayers(ForeignLayers):
    """Sorts a file's arrays by layer, and fails unless they make one whole network."""

    SUFFIXES: ClassVar = {
        "kernel": "/kernel",
        "bias": "/bias",
        "gamma": "/gamma",
        "beta": "/beta",
        "mean": "/moving_mean",
        "variance": "/moving_variance",
    }

    def __init__(self, file: ArrayFile) -> None:
        self._file = file
        self._paths: dict[str, str] = {}  # "conv1/kernel" to its path in the file
        self.anchor_paths: list[str] = []
        self.optimizer_paths: list[str] = []
        for path, shape in sorted(file.shapes.items()):
            if path.startswith("optimizer_weights/"):
                self.optimizer_paths.append(path)
            elif _ANCHORS.fullmatch(path) and len(shape) in (2, 3) and shape[-1] == 4:
                self.anchor_paths.append(path)
            else:
                name = _plain_name(path)
                self._paths[f"/{path}" if name is None or name in self._paths else name] = path
        shapes = {name: file.shapes[path] for name, path in self._paths.items()}
        self._check_is_mask_rcnn()
        self.deconvs = self._find_deconvs()
        super().__init__(file.path, shapes, _places(self.deconvs), _ADVICE)
        self._measure()
        self.account()

    @property
    def backbone(self) -> str:
        return f"resnet{3 * sum(self.fields['stage_blocks']) + 2}"

    def read(self, key: str) -> np.ndarray:
        return self._file.read(self._paths[key])

    def their_outputs(self, layer: Layer) -> int:
        return super().their_outputs(layer) * (2 if layer.name == "rpn/logits" else 1)

    def their_kernel(self, layer: Layer) -> Shape:
        *sides, inputs, _ = layer.shape
        if layer.role == "upsample":
            return 2, 2, layer.width, inputs
        if layer.name == "backbone/stem":
            inputs = self.channels
        elif layer.name == "box_head/fc1":
            sides, inputs = [self.fields["box_pool"]] * 2, self.fields["pyramid_width"]
        elif layer.name in ("box_head/fc2", "mask_head/logits"):
            sides = [1, 1]
        return *sides, inputs, self.their_outputs(layer)

    def our_kernel(self, layer: Layer, kernel: np.ndarray) -> np.ndarray:
        if layer.role == "upsample":  # [row, column, out, in] becomes [in, (row, column, out)].
            return kernel.reshape(-1, kernel.shape[-1]).T
        if layer.name == "backbone/stem" and self.channels == 1:
            # A convolution of a photo's grey is one of its colours, each weighted by its share.
            return kernel * np.array(LUMA, np.float32)[:, None]
        # A convolution as large as its input is a dense layer over (row, column, channel).
        return kernel.reshape(*layer.shape[:-1], -1)

    def our_outputs(self, layer: Layer, values: np.ndarray) -> np.ndarray:
        values = super().our_outputs(layer, values)
        if layer.name == "rpn/logits":
            # A softmax over (background, object) is the sigmoid of their difference.
            values = values[..., 1::2] - values[..., 0::2]
        elif layer.role == "deltas":  # Each (dy, dx, dh, dw) becomes (dx, dy, dw, dh).
            values = values.reshape(*values.shape[:-1], -1, 2)[..., ::-1].reshape(values.shape)
        return np.ascontiguousarray(values)

    def _check_is_mask_rcnn(self) -> None:
        if any(name.startswith(("fpn_", "rpn_", "mrcnn_")) for name in self._paths):
            return
        paths = list(self._file.shapes)
        if any("res2a_branch2a" in path for path in paths):
            cause = "holds only a ResNet backbone, such as the ImageNet weights to start from"
        elif any("/vars/" in path for path in paths):
            cause = "is a Keras 3 .weights.h5 file, which keeps no layer names"
        else:
            cause = f"is not a Matterport checkpoint: it holds {listing(paths, 3) or 'no arrays'}"
        raise InputError(
            f"{self._file.path} {cause}. Give a mask_rcnn_*.h5 file that training saved."
        )

    def _measure(self) -> None:
        _, _, self.channels, stem_width = self.kernel("backbone/stem")
        if self.channels not in (1, 3):
            raise InputError(
                f"{self.source} was trained with IMAGE_CHANNEL_COUNT = {self.channels}. Only "
                "models that take RGB or grey images can be imported."
            )
        box_width, scores = self.kernel("box_head/logits", rank=2)
        self.num_classes = scores - 1
        self.anchors_per_cell = max(self.kernel("rpn/logits")[3] // 2, 1)
        self.fields = {
            "block": "bottleneck",
            "backbone_bias": True,
            "head_norm": True,
            "stage_blocks": self.stage_blocks(),
            "stem_width": stem_width,
            "pyramid_width": self.kernel("pyramid/lateral5")[3],
            "rpn_width": self.kernel("rpn/hidden")[3],
            "box_pool": self.kernel("box_head/fc1")[0],
            "box_width": box_width,
            # Some forks took the mask head out.
            "masks": any(name.startswith("mrcnn_mask") for name in self.shapes),
        }
        if self.fields["masks"]:
            self.fields["mask_convs"] = self.count("mask_head/conv{}")
            self.fields["mask_width"] = self.kernel("mask_head/conv1")[3]
            self.fields["mask_upsamples"] = len(self.deconvs)

    def _find_deconvs(self) -> tuple[str, ...]:
        """The mask head's transposed convolutions, in the order in which they run."""
        found = {name.partition("/")[0] for name in self._paths if _DECONV.match(name)}
        if len(found) < 2:
            return tuple(found) or ("mrcnn_mask_deconv",)
        # Neither names nor shapes tell which comes first, or whether a convolution lies between.
        names = (_plain_name(path) or "" for path in self._file.saved_order())
        kernels = [name.removesuffix("/kernel") for name in names if name.endswith("/kernel")]
        head = [layer for layer in kernels if layer.startswith("mrcnn_mask_")]
        if set(head[-len(found) :]) != found:
            raise InputError(
                f"{self._file.path} does not list {listing(sorted(found))} one after the other, "
                "at the end of the mask head. Only such a head can be imported."
            )
        return tuple(head[-len(found) :])


def _plain_name(path: str) -> str | None:
    """`mask_rcnn/conv1_1/kernel:0` is `conv1/kernel`, whatever models and wrappers enclose it."""
    *groups, leaf = path.split("/")
    known = next((match[1] for match in map(_LAYER.fullmatch, groups) if match), None)
    layer = known or next(filter(_DECONV.fullmatch, groups), None)
    part = _PART.fullmatch(leaf)
    return f"{layer}/{part[1]}" if layer and part else None


def _places(deconvs: tuple[str, ...]) -> dict[str, Place]:
    found = {
        "backbone/stem": Place("conv1", "bn_conv1"),
        "rpn/hidden": Place("rpn_conv_shared"),
        "rpn/logits": Place("rpn_class_raw"),
        "rpn/deltas": Place("rpn_bbox_pred"),
        "box_head/fc1": Place("mrcnn_class_conv1", "mrcnn_class_bn1"),
        "box_head/fc2": Place("mrcnn_class_conv2", "mrcnn_class_bn2"),
        "box_head/logits": Place("mrcnn_class_logits"),
        "box_head/deltas": Place("mrcnn_bbox_fc"),
        "mask_head/logits": Place("mrcnn_mask"),
    }
    for level in range(2, 6):
        found[f"pyramid/lateral{level}"] = Place(f"fpn_c{level}p{level}")
        found[f"pyramid/output{level}"] = Place(f"fpn_p{level}")
        for block in range(MAX_BLOCKS):
            for ours, branch in _BRANCHES.items():
                name = f"{level}{chr(ord('a') + block)}_branch{branch}"
                found[f"backbone/stage{level}/block{block}/{ours}"] = Place(
                    f"res{name}", f"bn{name}"
                )
    for n in range(1, MAX_HEAD_LAYERS + 1):
        found[f"mask_head/conv{n}"] = Place(f"mrcnn_mask_conv{n}", f"mrcnn_mask_bn{n}")
    return found | {numbered("mask_head/upsample", n): Place(d) for n, d in enumerate(deconvs, 1)}
