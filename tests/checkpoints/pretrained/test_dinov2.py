"""A tiny model in the publisher's layout, and what its equations give in NumPy."""

import math

import cv2
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

from rcnn_deploy.checkpoints.pretrained.dinov2 import read_dinov2
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.starting_point import random_arrays
from tests.networks import DINOV2

SPEC = DINOV2.replace(vit_window=8)
WIDTH, GRID, HEADS = SPEC.vit_width, SPEC.vit_grid, SPEC.vit_width // SPEC.vit_head_width


def published(blocks=3):
    shapes = {
        "embeddings.cls_token": (1, 1, WIDTH),
        "embeddings.mask_token": (1, WIDTH),
        "embeddings.position_embeddings": (1, 1 + GRID**2, WIDTH),
    }
    layers = {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    for block in (f"encoder.layer.{n}" for n in range(blocks)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{name}"] = WIDTH, WIDTH
        layers |= {f"{block}.mlp.fc1": (4 * WIDTH, WIDTH), f"{block}.mlp.fc2": (WIDTH, 4 * WIDTH)}
        for n in (1, 2):
            layers[f"{block}.norm{n}"] = shapes[f"{block}.layer_scale{n}.lambda1"] = (WIDTH,)
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.default_rng(0)
    return {
        name: random.normal(0, math.prod(shape[1:]) ** -0.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def their_features(tensors, image, blocks):
    """image: [14 × rows, 14 × columns, 3]. Returns [rows, columns, channels]."""

    def dense(name, x):
        return x @ tensors[f"{name}.weight"].reshape(-1, x.shape[-1]).T + tensors[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
        return x * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    rows, columns = image.shape[0] // 14, image.shape[1] // 14
    patches = image.reshape(rows, 14, columns, 14, 3).transpose(0, 2, 4, 1, 3)
    x = dense("embeddings.patch_embeddings.projection", patches.reshape(rows * columns, -1))
    positions = tensors["embeddings.position_embeddings"][0]
    grid = cv2.resize(
        positions[1:].reshape(GRID, GRID, -1), (columns, rows), None, 0, 0, cv2.INTER_CUBIC
    )
    x = np.vstack([tensors["embeddings.cls_token"][0] + positions[0], x + grid.reshape(x.shape)])
    for block in (f"encoder.layer.{n}" for n in range(blocks)):
        normed = norm(f"{block}.norm1", x)
        query, key, value = (
            dense(f"{block}.attention.attention.{name}", normed).reshape(len(x), HEADS, -1)
            for name in ("query", "key", "value")
        )
        shares = np.exp(np.einsum("qhc,khc->hqk", query, key) / math.sqrt(WIDTH / HEADS))
        mixed = np.einsum("hqk,khc->qhc", shares / shares.sum(-1, keepdims=True), value)
        mixed = dense(f"{block}.attention.output.dense", mixed.reshape(x.shape))
        x = x + mixed * tensors[f"{block}.layer_scale1.lambda1"]
        hidden = dense(f"{block}.mlp.fc1", norm(f"{block}.norm2", x))
        hidden *= (1 + np.vectorize(math.erf)(hidden / math.sqrt(2))) / 2
        x = x + dense(f"{block}.mlp.fc2", hidden) * tensors[f"{block}.layer_scale2.lambda1"]
    return norm("layernorm", x)[1:].reshape(rows, columns, -1)


@pytest.mark.parametrize(("size", "windows"), [((64, 128), 1), ((96, 192), 2)])
def test_each_window_gets_their_features_of_its_shrunk_picture(tmp_path, size, windows):
    tensors = published()
    save_file(tensors, tmp_path / "model.safetensors")
    network = MaskRCNN.from_arrays(SPEC, random_arrays(SPEC, 0) | read_dinov2(str(tmp_path), SPEC))
    canvas = np.random.default_rng(1).standard_normal((*size, 3), np.float32)
    shrunk = np.hsplit(cv2.resize(canvas, None, None, 14 / 16, 14 / 16), windows)
    for blocks in SPEC.vit_outputs:
        step = network.table.steps[f"backbone/vit/block{blocks - 1}/output"]
        (ours,) = network.backbone.results([step], tf.constant(canvas[None]))
        theirs = np.hstack([their_features(tensors, part, blocks) for part in shrunk])
        np.testing.assert_allclose(ours[0], theirs, atol=1e-4 * np.abs(theirs).max())


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ({}, {"vit_outputs": (4,)}, "no encoder.layer.3"),
        ({}, {"vit_width": 32}, r"of the shape \[32, 3, 14, 14\]"),
        ({}, {"layer_widths": {"backbone/vit/block0/fc1": 8}}, "layer_widths changes"),
        ({"embeddings.register_tokens": np.zeros(1, np.float32)}, {}, "register tokens"),
        ({"layernorm.bias": np.full(WIDTH, np.nan, np.float32)}, {}, "NaN"),
        ({"layernorm.bias": np.zeros(WIDTH, np.int8)}, {}, "Give float32"),
    ],
)
def test_another_model_is_refused_with_the_cause(tmp_path, changes, settings, message):
    save_file(published() | changes, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=message):
        read_dinov2(str(tmp_path), SPEC.replace(**settings))
