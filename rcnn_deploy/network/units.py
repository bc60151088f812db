"""The one weighted layer that every stage is made of."""

from __future__ import annotations

import math
from typing import Any

import keras
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.layers import Layer, LayerTable, Role
from rcnn_deploy.core.spec.stages import NormSpec

_TAGS = {"level": Tag.LEVEL, "logits": Tag.PREDICTOR, "deltas": Tag.PREDICTOR}


def tag(tensor: tf.Tensor, role: Tag) -> tf.Tensor:
    """Tell the graph passes what the operation that made `tensor` is for. It adds no node."""
    if tf.is_symbolic_tensor(tensor):
        tensor.graph.add_to_collection(role.name, tensor)
    return tensor


class Unit(keras.layers.Layer):
    """The weights of one `Layer` of the table, and its computation.

    It computes in its input's dtype, which is all that mixed precision needs. Weights start at
    zero; they are loaded from a checkpoint or drawn by `training.starting_point`.
    """

    def __init__(self, layer: Layer, norms: NormSpec) -> None:
        super().__init__(name=layer.path.replace("/", "_"), autocast=False)
        self.layer, self.norms = layer, norms
        for kind, shape in layer.weights.items():
            trainable = kind not in ("mean", "variance")  # A batch norm's statistics are frozen.
            start = "ones" if kind in ("gamma", "variance") else "zeros"
            weight = self.add_weight(name=kind, shape=shape, initializer=start, trainable=trainable)
            setattr(self, kind, weight)
        self.built = True

    def folded(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel and bias with the batch norm multiplied in, so that it costs no pass."""
        kernel = tf.convert_to_tensor(self.kernel)
        bias = tf.convert_to_tensor(self.bias) if self.layer.bias else tf.zeros(self.layer.width)
        if self.layer.norm != "batch":
            return kernel, bias
        scale = self.gamma / tf.sqrt(self.variance + self.norms.norm_epsilon)
        return kernel * scale, (bias - self.mean) * scale + self.beta

    def call(self, x: tf.Tensor) -> tf.Tensor:
        layer = self.layer
        kernel, bias = (tf.cast(weight, x.dtype) for weight in self.folded())
        x = tf.nn.bias_add(apply_kernel(x, kernel, layer.stride, layer.symmetric), bias)
        if layer.norm == "group":
            x = self._group_norm(tag(x, Tag.LAYER))
        else:
            x = tag(x, _TAGS.get(layer.role, Tag.LAYER))
        return tf.nn.relu(x) if layer.relu else x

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
    if x.shape[-1] != kernel.shape[2]:
        return _convolve_in_groups(pad_sides(x, margin), kernel, stride)
    if not margin and stride > 1:
        return _convolve_strided_pixels(x, kernel, stride)
    if margin and (stride == 1 or not symmetric):
        return tf.nn.conv2d(x, kernel, stride, "SAME")
    return tf.nn.conv2d(pad_sides(x, margin), kernel, stride, "VALID")


def _convolve_strided_pixels(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """A strided 1×1 convolution, with the gradient of taking its pixels first and then convolving.

    With AVX-512, oneDNN's gradient of the strided form corrupts memory if there are few channels.
    The forward pass keeps that form, because it is one node in an exported file.
    """

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradients(upstream: tf.Tensor) -> list[tf.Tensor]:
            with tf.GradientTape() as tape:
                tape.watch([x, kernel])
                same = tf.nn.conv2d(x[:, ::stride, ::stride], kernel, 1, "VALID")
            return tape.gradient(same, [x, kernel], upstream)

        return tf.nn.conv2d(x, kernel, stride, "VALID"), gradients

    return convolve(x, kernel)


def _convolve_in_groups(x: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """TensorFlow has no gradient for this on a CPU, so that is taken one group at a time."""
    groups = x.shape[-1] // kernel.shape[2]
    window = {"strides": [1, stride, stride, 1], "padding": "VALID"}

    @tf.custom_gradient
    def convolve(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            by_input, by_kernel = [], []
            split = (tf.split(whole, groups, -1) for whole in (x, kernel, upstream))
            for part, weights, back in zip(*split, strict=True):
                shared = {"out_backprop": back, **window}
                by_input.append(
                    tf.raw_ops.Conv2DBackpropInput(
                        input_sizes=tf.shape(part), filter=weights, **shared
                    )
                )
                by_kernel.append(
                    tf.raw_ops.Conv2DBackpropFilter(
                        input=part, filter_sizes=weights.shape, **shared
                    )
                )
            return tf.concat(by_input, -1), tf.concat(by_kernel, -1)

        return tf.nn.conv2d(x, kernel, **window), gradients

    return convolve(x, kernel)


class Stage(keras.layers.Layer):
    """The units of one stage of the table, by their path within it.

    Keras files a unit under the first attribute that holds it, so no other attribute may hold one.
    """

    def __init__(self, name: str, spec: ModelSpec, table: LayerTable) -> None:
        super().__init__(name=name, autocast=False)
        self.spec, self.table = spec, table
        self.units = {layer.path: Unit(layer, spec) for layer in table.layers(name)}
        self.built = True

    def units_for(self, role: Role) -> list[Unit]:
        return [unit for unit in self.units.values() if unit.layer.role == role]


def pad_sides(x: tf.Tensor, margin: int) -> tf.Tensor:
    """x: [batch, height, width, channels]."""
    return tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]]) if margin else x
