"""Matterport's layers: which arrays are which, the network they make, and our form of them."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from rcnn_deploy.checkpoints.accounting import Shape, check_tensors, check_values
from rcnn_deploy.checkpoints.hdf5 import ArrayFile
from rcnn_deploy.core.errors import InputError, listing
from rcnn_deploy.core.spec import MAX_CLASSES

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
_NORM = {"gamma": "gamma", "beta": "beta", "moving_mean": "mean", "moving_variance": "variance"}
_BACKBONES: dict[Shape, str] = {(3, 4, 6, 3): "resnet50", (3, 4, 23, 3): "resnet101"}
# The shares of red, green and blue in grey, by ITU-R BT.601, as in JPEG, OpenCV and Pillow.
LUMA = (0.299, 0.587, 0.114)

Convert = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Architecture:
    """What the shapes tell. The class count leaves out the background."""

    stage_blocks: tuple[int, ...]
    stem_width: int
    pyramid_width: int
    rpn_width: int
    anchors_per_cell: int
    box_pool: int
    box_width: int
    num_classes: int
    mask_convs: int  # 0 in forks that took the mask head out
    mask_width: int
    mask_deconvs: tuple[str, ...] = ("mrcnn_mask_deconv",)  # in the order in which they run
    channels: int = 3

    @property
    def backbone(self) -> str:
        return _BACKBONES.get(self.stage_blocks, f"resnet{3 * sum(self.stage_blocks) + 2}")


def _unchanged(values: np.ndarray) -> np.ndarray:
    return values


@dataclass(frozen=True)
class _Unit:
    """One of our units, and the layer and batch norm of theirs that fill it."""

    name: str
    layer: str
    kernel: Shape
    norm: str | None = None
    # Applied to the kernel alone, then to the last axis of both kernel and bias.
    reshape: Convert = _unchanged
    outputs: Convert = _unchanged


class MatterportWeights:
    """Sorts a file's arrays by layer, and fails unless they make one whole network."""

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
        self.shapes = {name: file.shapes[path] for name, path in self._paths.items()}
        self._check_is_mask_rcnn()
        self.architecture = self._measure()
        check_tensors(
            self.shapes,
            dict(_expected_shapes(self.architecture)),
            f"{file.path} does not hold exactly the layers of Matterport's Mask R-CNN. A "
            "checkpoint from a fork that changed the network can't be imported.",
        )

    def convert(self) -> dict[str, np.ndarray]:
        """Every weight, as float32 under our names."""
        weights = {}
        for unit in _units(self.architecture):
            kernel = unit.reshape(self._read(f"{unit.layer}/kernel"))
            weights[f"{unit.name}/kernel"] = np.ascontiguousarray(unit.outputs(kernel))
            bias = self._read(f"{unit.layer}/bias")
            weights[f"{unit.name}/bias"] = np.ascontiguousarray(unit.outputs(bias))
            for theirs, ours in _NORM.items() if unit.norm else ():
                weights[f"{unit.name}/{ours}"] = self._read(f"{unit.norm}/{theirs}")
        return weights

    def _read(self, name: str) -> np.ndarray:
        values = self._file.read(self._paths[name])
        check_values(values, name, self._file.path, is_variance=name.endswith("variance"))
        return values

    def _check_is_mask_rcnn(self) -> None:
        if any(name.startswith(("fpn_", "rpn_", "mrcnn_")) for name in self.shapes):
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

    def _kernel(self, layer: str, rank: int = 4) -> Shape:
        shape = self.shapes.get(f"{layer}/kernel")
        if shape is None or len(shape) != rank or 0 in shape:
            state = "is missing" if shape is None else f"has the shape {list(shape)}"
            strays = [name for name in self.shapes if name.startswith("/")]
            raise InputError(
                f"{self._file.path}: {layer}/kernel {state}, so the file is incomplete or comes "
                "from a fork with another network. Matterport's ResNet models can be imported."
                + (f"\n  Left over: {listing(strays)}" if strays else "")
            )
        return shape

    def _last_number(self, pattern: str, first: str) -> int:
        """How far a run of layers goes, whose names count up from the character `first`."""
        found = (re.match(pattern, name) for name in self.shapes)
        return max((min(ord(match[1]) - ord(first) + 1, 64) for match in found if match), default=0)

    def _measure(self) -> Architecture:
        _, _, channels, stem_width = self._kernel("conv1")
        if channels not in (1, 3):
            raise InputError(
                f"{self._file.path} was trained with IMAGE_CHANNEL_COUNT = {channels}. Only "
                "models that take RGB or grey images can be imported."
            )
        box_width, scores = self._kernel("mrcnn_class_logits", rank=2)
        if not 1 <= scores - 1 <= MAX_CLASSES:
            raise InputError(
                f"{self._file.path} has NUM_CLASSES = {scores}. It must count the background and "
                f"from 1 to {MAX_CLASSES:,} classes."
            )
        has_masks = any(name.startswith("mrcnn_mask") for name in self.shapes)
        return Architecture(
            stage_blocks=tuple(
                max(self._last_number(rf"(?:res|bn){stage}(.)_", "a"), 1) for stage in range(2, 6)
            ),
            stem_width=stem_width,
            pyramid_width=self._kernel("fpn_c5p5")[3],
            rpn_width=self._kernel("rpn_conv_shared")[3],
            anchors_per_cell=max(self._kernel("rpn_class_raw")[3] // 2, 1),
            box_pool=self._kernel("mrcnn_class_conv1")[0],
            box_width=box_width,
            num_classes=scores - 1,
            mask_convs=self._last_number(r"mrcnn_mask_(?:conv|bn)(\d)", "1"),
            mask_width=self._kernel("mrcnn_mask_conv1")[3] if has_masks else 0,
            mask_deconvs=self._deconvs(),
            channels=channels,
        )

    def _deconvs(self) -> tuple[str, ...]:
        found = {name.partition("/")[0] for name in self.shapes if _DECONV.match(name)}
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


def _expected_shapes(net: Architecture) -> Iterator[tuple[str, Shape]]:
    for unit in _units(net):
        yield f"{unit.layer}/kernel", unit.kernel
        yield f"{unit.layer}/bias", unit.kernel[-1:]
        for part in _NORM if unit.norm else ():
            yield f"{unit.norm}/{part}", unit.kernel[-1:]


def _units(net: Architecture) -> Iterator[_Unit]:
    yield from _backbone_units(net)
    width, hidden, anchors = net.pyramid_width, net.rpn_width, net.anchors_per_cell
    for level in range(2, 6):
        channels = net.stem_width << level
        yield _Unit(f"pyramid/lateral{level}", f"fpn_c{level}p{level}", (1, 1, channels, width))
        yield _Unit(f"pyramid/output{level}", f"fpn_p{level}", (3, 3, width, width))
    yield _Unit("rpn/hidden", "rpn_conv_shared", (3, 3, width, hidden))
    yield _Unit("rpn/logits", "rpn_class_raw", (1, 1, hidden, 2 * anchors), outputs=_one_logit)
    yield _Unit("rpn/deltas", "rpn_bbox_pred", (1, 1, hidden, 4 * anchors), outputs=_x_first)

    fc, scores = net.box_width, net.num_classes + 1
    for n, kernel in enumerate([(net.box_pool, net.box_pool, width, fc), (1, 1, fc, fc)], 1):
        yield _Unit(
            f"box_head/fc{n}", f"mrcnn_class_conv{n}", kernel, f"mrcnn_class_bn{n}", _as_dense
        )
    yield _Unit("box_head/logits", "mrcnn_class_logits", (fc, scores))
    yield _Unit(
        "box_head/deltas", "mrcnn_bbox_fc", (fc, 4 * scores), outputs=lambda v: _x_first(v[..., 4:])
    )

    for n in range(1, net.mask_convs + 1):
        kernel = (3, 3, width, net.mask_width)
        yield _Unit(f"mask_head/conv{n}", f"mrcnn_mask_conv{n}", kernel, f"mrcnn_mask_bn{n}")
        width = net.mask_width
    if net.mask_convs:
        for n, layer in enumerate(net.mask_deconvs, 1):
            name = f"mask_head/upsample{n if n > 1 else ''}"
            yield _Unit(name, layer, (2, 2, width, width), None, _spread)
        kernel = (1, 1, width, scores)
        yield _Unit("mask_head/logits", "mrcnn_mask", kernel, None, _as_dense, lambda v: v[..., 1:])


def _backbone_units(net: Architecture) -> Iterator[_Unit]:
    channels = net.stem_width
    yield _Unit("backbone/stem", "conv1", (7, 7, net.channels, channels), "bn_conv1", _for_rgb)
    for stage, blocks in enumerate(net.stage_blocks, 2):
        width = net.stem_width << (stage - 2)
        for block in range(blocks):
            convs = [
                ("conv1", "2a", (1, 1, channels, width)),
                ("conv2", "2b", (3, 3, width, width)),
                ("conv3", "2c", (1, 1, width, 4 * width)),
            ]
            if block == 0:
                convs.append(("shortcut", "1", (1, 1, channels, 4 * width)))
            for ours, branch, kernel in convs:
                layer = f"{stage}{chr(ord('a') + block)}_branch{branch}"
                name = f"backbone/stage{stage}/block{block}/{ours}"
                yield _Unit(name, f"res{layer}", kernel, f"bn{layer}")
            channels = 4 * width


def _for_rgb(kernel: np.ndarray) -> np.ndarray:
    """A convolution of a photo's grey is one of its colours, each weighted by its share."""
    return kernel if kernel.shape[2] == 3 else kernel * np.array(LUMA, np.float32)[:, None]


def _one_logit(values: np.ndarray) -> np.ndarray:
    """A softmax over (background, object) is the sigmoid of their difference."""
    return values[..., 1::2] - values[..., 0::2]


def _x_first(values: np.ndarray) -> np.ndarray:
    """Each (dy, dx, dh, dw) becomes (dx, dy, dw, dh)."""
    return values.reshape(*values.shape[:-1], -1, 2)[..., ::-1].reshape(values.shape)


def _as_dense(kernel: np.ndarray) -> np.ndarray:
    """A convolution as large as its input is a dense layer over (row, column, channel)."""
    return kernel.reshape(-1, kernel.shape[-1])


def _spread(kernel: np.ndarray) -> np.ndarray:
    """Keras's transposed kernel [row, column, out, in] as [in, (row, column, out)]."""
    return kernel.reshape(-1, kernel.shape[-1]).T
