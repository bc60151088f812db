"""The weighted layers that every stage is made of."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.layers import Layer, LayerTable, Role, Weighted
from rcnn_deploy.core.spec.stages import NormSpec

_TAGS = {"level": Tag.LEVEL, "logits": Tag.PREDICTOR, "deltas": Tag.PREDICTOR}


def tag(tensor: tf.Tensor, role: Tag) -> tf.Tensor:
    """Tell the graph passes what the operation that made `tensor` is for. It adds no node."""
    if tf.is_symbolic_tensor(tensor):
        tensor.graph.add_to_collection(role.name, tensor)
    return tensor


Watcher = Callable[[Layer, tf.Tensor], tf.Tensor]
_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watching_inputs(watcher: Watcher) -> Iterator[None]:
    """Meanwhile, `watcher` sees each layer's input, and returns what the layer is to read."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


class Weights(keras.layers.Layer):
    """The weights of one row of the table. A subclass has its computation.

    It computes in its input's dtype, which is all that mixed precision needs. Weights start at
    zero; they are loaded from a checkpoint or drawn by `training.starting_point`.
    """

    def __init__(self, layer: Weighted, norms: NormSpec) -> None:
        super().__init__(name=layer.path.replace("/", "_"), autocast=False)
        self.layer, self.norms = layer, norms
        for kind, shape in layer.weights.items():
            trainable = kind not in ("mean", "variance")  # A batch norm's statistics are frozen.
            start = "ones" if kind in ("gamma", "variance") else "zeros"
            weight = self.add_weight(name=kind, shape=shape, initializer=start, trainable=trainable)
            setattr(self, kind, weight)
        self.built = True


class Unit(Weights):
    """A convolution or dense layer, with its norm and activation."""

    layer: Layer

    def folded(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel and bias with any batch norm or scale multiplied in, which saves a pass."""
        kernel = tf.convert_to_tensor(self.kernel)
        bias = tf.convert_to_tensor(self.bias) if self.layer.bias else tf.zeros(self.layer.width)
        if self.layer.scaled:
            return kernel * self.gamma, bias * self.gamma
        if self.layer.norm != "batch":
            return kernel, bias
        scale = self.gamma / tf.sqrt(self.variance + self.norms.norm_epsilon)
        return kernel * scale, (bias - self.mean) * scale + self.beta

    def watched(self, x: tf.Tensor) -> tf.Tensor:
        """Whatever applies this unit's kernel passes its input through here first."""
        watcher = _watcher.get()
        return watcher(self.layer, x) if watcher else x

    def call(self, x: tf.Tensor) -> tf.Tensor:
        layer, x = self.layer, self.watched(x)
        kernel, bias = (tf.cast(weight, x.dtype) for weight in self.folded())
        x = tf.nn.bias_add(apply_kernel(x, kernel, layer.stride, layer.symmetric), bias)
        if layer.norm == "group":
            return self._activate(self._group_norm(tag(x, Tag.LAYER)))
        return self._activate(tag(x, _TAGS.get(layer.role, Tag.LAYER)))

    def _activate(self, x: tf.Tensor) -> tf.Tensor:
        if self.layer.gelu:  # In the order of operations that runtimes fuse.
            return x * (tf.math.erf(x / math.sqrt(2)) + 1) * 0.5
        return tf.nn.relu(x) if self.layer.relu else x

    def _group_norm(self, x: tf.Tensor) -> tf.Tensor:
        def mean(values: tf.Tensor) -> tf.Tensor:
            """In two steps, as float32 drifts over a sum of a million."""
            return tf.reduce_mean(tf.reduce_mean(values, 3, keepdims=True), 2, keepdims=True)

        # Channels first, as a file has them: a group is then a run of memory.
        planes = tf.transpose(tf.cast(x, tf.float32), [0, 3, 1, 2])
        batch, _, height, width = tf.unstack(tf.shape(planes))
        count = math.gcd(self.norms.norm_groups, self.layer.width)
        groups = tf.reshape(planes, [batch, count, -1, width])
        centred = groups - mean(groups)
        scaled = centred / tf.sqrt(mean(centred * centred) + self.norms.norm_epsilon)
        planes = tf.reshape(scaled, [batch, self.layer.width, height, width])
        gamma, beta = (tf.reshape(weight, [-1, 1, 1]) for weight in (self.gamma, self.beta))
        return tf.cast(tf.transpose(planes * gamma + beta, [0, 2, 3, 1]), x.dtype)


def apply_kernel(
    x: tf.Tensor, kernel: tf.Tensor, stride: int = 1, symmetric: bool = True
) -> tf.Tensor:
    """x: maps, [batch, height, width, channels]; or rows, each with all that the kernel covers."""
    if x.shape.rank == 2:
        return tf.matmul(x, tf.reshape(kernel, [-1, kernel.shape[-1]]))
    margin = kernel.shape[0] // 2
    if x.shape[-1] != kernel.shape[2] or (not margin and stride > 1):
        return _convolve_with_own_gradient(pad_sides(x, margin), kernel, stride)
    if margin and (stride == 1 or not symmetric):
        return tf.nn.conv2d(x, kernel, stride, "SAME")
    return tf.nn.conv2d(pad_sides(x, margin), kernel, stride, "VALID")


def _convolve_with_own_gradient(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """One convolution, as an exported file needs, with the gradient of an equal, simpler form.

    On a CPU, TensorFlow has no gradient for groups, so they are taken one at a time. With AVX-512,
    oneDNN's gradient of a strided 1×1 can corrupt memory, so its pixels are picked out first.
    """
    groups, skip = x.shape[-1] // kernel.shape[2], stride if kernel.shape[0] == 1 else 1

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch([x, kernel])
                pixels = x[:, ::skip, ::skip] if skip > 1 else x
                pairs = zip(tf.split(pixels, groups, -1), tf.split(kernel, groups, -1), strict=True)
                parts = [tf.nn.conv2d(*pair, stride // skip, "VALID") for pair in pairs]
            return tape.gradient(parts, [x, kernel], tf.split(upstream, groups, -1))

        return tf.nn.conv2d(x, kernel, stride, "VALID"), gradients

    return convolve(x, kernel)


class Stage(keras.layers.Layer):
    """The units of one stage of the table, by their path within it.

    Keras files a unit under the first attribute that holds it, so no other attribute may hold one.
    """

    def __init__(self, name: str, spec: ModelSpec, table: LayerTable) -> None:
        super().__init__(name=name, autocast=False)
        self.spec, self.table = spec, table
        self.units: dict[str, Any] = {row.path: self._unit(row) for row in table.weighted(name)}
        self.built = True

    def _unit(self, layer: Weighted) -> Weights:
        assert isinstance(layer, Layer)
        return Unit(layer, self.spec)

    def units_for(self, role: Role) -> list[Unit]:
        return [unit for unit in self.units.values() if unit.layer.role == role]


def pad_sides(x: tf.Tensor, margin: int) -> tf.Tensor:
    """x: [batch, height, width, channels]."""
    return tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]]) if margin else x
