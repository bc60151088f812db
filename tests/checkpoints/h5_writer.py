"""Small Matterport checkpoints with random weights, in each layout that Keras has saved."""

import math
from string import ascii_lowercase

import h5py
import numpy as np

LAYOUTS = ("weights", "whole_model", "keras_2_0", "multi_gpu", "tf2", "tf2_multi_gpu")
RESNET50, RESNET101 = (3, 4, 6, 3), (3, 4, 23, 3)
RPN_LAYERS = ("rpn_conv_shared", "rpn_class_raw", "rpn_bbox_pred")


def random_layers(
    *, blocks=(1, 2, 1, 1), classes=2, ratios=3, pool=7, channels=3, deconvs=("",), seed=0
):
    """{layer: {part: array}}, with every width different so that a swapped axis shows."""
    rng, layers = np.random.default_rng(seed), {}
    stem, pyramid, hidden, fc, mask = 2, 6, 10, 9, 5

    def layer(name, *shape, norm=None):
        kernel = rng.normal(0, math.prod(shape[:-1]) ** -0.5, shape)
        layers[name] = {"kernel": kernel, "bias": rng.normal(0, 0.1, shape[-1])}
        if norm:
            parts = ("gamma", "beta", "moving_mean", "moving_variance")
            layers[norm] = {part: rng.uniform(0.5, 1.5, shape[-1]) for part in parts}

    layer("conv1", 7, 7, channels, stem, norm="bn_conv1")
    incoming = stem
    for stage, count in zip((2, 3, 4, 5), blocks, strict=True):
        inner = stem * 2 ** (stage - 2)
        for letter in ascii_lowercase[:count]:
            shapes = {
                "2a": (1, 1, incoming, inner),
                "2b": (3, 3, inner, inner),
                "2c": (1, 1, inner, 4 * inner),
            }
            if letter == "a":
                shapes["1"] = (1, 1, incoming, 4 * inner)
            for branch, shape in shapes.items():
                name = f"{stage}{letter}_branch{branch}"
                layer(f"res{name}", *shape, norm=f"bn{name}")
            incoming = 4 * inner
        layer(f"fpn_c{stage}p{stage}", 1, 1, incoming, pyramid)
        layer(f"fpn_p{stage}", 3, 3, pyramid, pyramid)
    layer("rpn_conv_shared", 3, 3, pyramid, hidden)
    layer("rpn_class_raw", 1, 1, hidden, 2 * ratios)
    layer("rpn_bbox_pred", 1, 1, hidden, 4 * ratios)
    layer("mrcnn_class_conv1", pool, pool, pyramid, fc, norm="mrcnn_class_bn1")
    layer("mrcnn_class_conv2", 1, 1, fc, fc, norm="mrcnn_class_bn2")
    layer("mrcnn_class_logits", fc, classes + 1)
    layer("mrcnn_bbox_fc", fc, 4 * (classes + 1))
    for n in (1, 2, 3, 4):
        layer(
            f"mrcnn_mask_conv{n}", 3, 3, mask if n > 1 else pyramid, mask, norm=f"mrcnn_mask_bn{n}"
        )
    for suffix in deconvs:
        layer(f"mrcnn_mask_deconv{suffix}", 2, 2, mask, mask)
    layer("mrcnn_mask", 1, 1, mask, classes + 1)
    return {
        name: {part: values.astype(np.float32) for part, values in parts.items()}
        for name, parts in layers.items()
    }


def training_anchors(side=128, scales=(32, 64, 128, 256, 512), ratios=(0.5, 1, 2), stride=1):
    """[2, N, (y1, x1, y2, x2)] in Matterport's normalised frame, for a batch of two."""
    boxes = [
        (y - h / 2, x - w / 2, y + h / 2 - 1, x + w / 2 - 1)
        for scale, step in zip(scales, (4, 8, 16, 32, 64), strict=True)
        for y in range(0, side, step * stride)
        for x in range(0, side, step * stride)
        for h, w in [(scale / math.sqrt(r), scale * math.sqrt(r)) for r in ratios]
    ]
    return np.stack([np.float32(np.array(boxes) / (side - 1))] * 2)


def write_h5(path, layers=None, layout="weights", anchors=None, **storage):
    """`storage` goes to h5py's create_dataset. The TF2 layouts get an anchors variable."""
    layers = random_layers() if layers is None else layers
    is_tf2, is_nested = layout.startswith("tf2"), layout.endswith("multi_gpu")
    groups = {"input_image": {}, "activation_1": {}}
    for layer, parts in layers.items():
        scope = f"{layer}_1" if layout == "keras_2_0" else layer
        if layout == "tf2" and layer.startswith("mrcnn_"):  # wrapped in TimeDistributed
            scope += "/batch_norm" if "_bn" in layer else "/conv2d_3"
        group = "mask_rcnn" if is_nested else "rpn_model" if layer in RPN_LAYERS else layer
        groups.setdefault(group, {}).update({f"{scope}/{k}:0": v for k, v in parts.items()})
    if is_tf2:
        variable = {"Variable:0": training_anchors() if anchors is None else anchors}
        groups.setdefault("mask_rcnn" if is_nested else "anchors", {}).update(variable)
    if is_nested:  # the towers' outputs are joined by layers of the same names
        groups |= {"mrcnn_mask": {}, "mrcnn_class_logits": {}}

    def text(names):
        return list(names) if is_tf2 else np.array([name.encode() for name in names], "S")

    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights") if layout == "whole_model" else file
        root.attrs["layer_names"] = text(groups)
        root.attrs["keras_version"] = "2.14.0" if is_tf2 else np.bytes_(b"2.0.8")
        for name, arrays in groups.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = text(arrays)
            for weight, values in arrays.items():
                group.create_dataset(weight, data=values, **storage)
        if is_tf2:
            file.create_group("top_level_model_weights")
        if layout == "whole_model":
            file.attrs["model_config"] = b'{"class_name": "Model"}'
            file["optimizer_weights/SGD/iterations:0"] = np.int64(7)
            file["optimizer_weights/SGD/conv1/kernel/momentum:0"] = layers["conv1"]["kernel"] * 0
    return path
