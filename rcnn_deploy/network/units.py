"""The one weighted layer that every stage is made of."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import Norm, NormSpec


def tag(tensor: tf.Tensor, role: Tag) -> tf.Tensor:
    """Tell the graph passes what the operation that made `tensor` is for. It adds no node."""
    if tf.is_symbolic_tensor(tensor):
        tensor.graph.add_to_collection(role.name, tensor)
    return tensor


class Unit(keras.layers.Layer):
    """A convolution or dense layer, with an optional bias, norm and ReLU.

    It computes in its input's dtype, which is all that mixed precision needs. Weights start at
    zero; they are loaded from a checkpoint or drawn by `training.starting_point`.

    shape: [height, width, inputs of a group, outputs] for a convolution, or [inputs, outputs].
    outputs: the length of the bias, where several outputs share each one.
    norm_epsilon: gives it a frozen batch norm or, with `norm_groups`, a group norm.
    symmetric: pad a strided convolution equally on both sides, not as TensorFlow's "same" does.
    """

    def __init__(
        self,
        name: str,
        shape: tuple[int, ...],
        *,
        outputs: int | None = None,
        stride: int = 1,
        bias: bool = True,
        norm_epsilon: float | None = None,
        norm_groups: int = 0,
        relu: bool = False,
        symmetric: bool = True,
        role: Tag = Tag.LAYER,
    ) -> None:
        super().__init__(name=name, autocast=False)
        self.stride, self.relu, self.symmetric, self.role = stride, relu, symmetric, role
        self.norm_epsilon, self.outputs = norm_epsilon, outputs or shape[-1]
        # Training may put an equal but faster function here.
        self.convolve: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None
        self.norm_groups = norm_groups and math.gcd(norm_groups, self.outputs)
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="zeros")
        self.bias = self._vector("bias", "zeros") if bias else None
        if norm_epsilon is not None:
            self.gamma, self.beta = self._vector("gamma", "ones"), self._vector("beta", "zeros")
        if norm_epsilon is not None and not norm_groups:
            self.mean = self._vector("mean", "zeros", trainable=False)
            self.variance = self._vector("variance", "ones", trainable=False)
        self.built = True

    def _vector(self, name: str, initializer: str, trainable: bool = True) -> keras.Variable:
        shape = (self.outputs,)
        return self.add_weight(name=name, shape=shape, initializer=initializer, trainable=trainable)

    def folded(self) -> tuple[tf.Tensor, tf.Tensor]:
        """The kernel and bias with the batch norm multiplied in, so that it costs no pass."""
        kernel = tf.convert_to_tensor(self.kernel)
        bias = tf.zeros(self.outputs) if self.bias is None else tf.convert_to_tensor(self.bias)
        if self.norm_epsilon is None or self.norm_groups:
            return kernel, bias
        scale = self.gamma / tf.sqrt(self.variance + self.norm_epsilon)
        return kernel * scale, (bias - self.mean) * scale + self.beta

    def call(self, x: tf.Tensor) -> tf.Tensor:
        kernel, bias = (tf.cast(weight, x.dtype) for weight in self.folded())
        x = tf.matmul(x, kernel) if kernel.shape.rank == 2 else self._convolve(x, kernel)
        x = tf.nn.bias_add(x, bias)
        x = self._group_norm(tag(x, Tag.LAYER)) if self.norm_groups else tag(x, self.role)
        return tf.nn.relu(x) if self.relu else x

    def _group_norm(self, x: tf.Tensor) -> tf.Tensor:
        def mean(values: tf.Tensor) -> tf.Tensor:
            """In two steps, as float32 drifts over a sum of a million."""
            return tf.reduce_mean(tf.reduce_mean(values, 3, keepdims=True), 2, keepdims=True)

        # Channels first, as a file has them: a group is then a run of memory.
        planes = tf.transpose(tf.cast(x, tf.float32), [0, 3, 1, 2])
        batch, _, height, width = tf.unstack(tf.shape(planes))
        groups = tf.reshape(planes, [batch, self.norm_groups, -1, width])
        centred = groups - mean(groups)
        scaled = centred / tf.sqrt(mean(centred * centred) + self.norm_epsilon)
        planes = tf.reshape(scaled, [batch, self.outputs, height, width])
        gamma, beta = (tf.reshape(weight, [-1, 1, 1]) for weight in (self.gamma, self.beta))
        return tf.cast(tf.transpose(planes * gamma + beta, [0, 2, 3, 1]), x.dtype)

    def _convolve(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        margin = kernel.shape[0] // 2
        if x.shape[-1] != kernel.shape[2]:
            return _convolve_in_groups(pad_sides(x, margin), kernel, self.stride)
        if self.convolve:
            return self.convolve(x, kernel)
        if not margin and self.stride > 1:
            return _convolve_strided_pixels(x, kernel, self.stride)
        if margin and (self.stride == 1 or not self.symmetric):
            return tf.nn.conv2d(x, kernel, self.stride, "SAME")
        return tf.nn.conv2d(pad_sides(x, margin), kernel, self.stride, "VALID")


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
    """A layer made of named units. `<stage>/<unit>/<weight>` names a weight in the network."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.units: dict[str, Unit] = {}
        self.built = True

    def add_unit(self, path: str, shape: tuple[int, ...], **options: Any) -> None:
        self.units[path] = Unit(path.replace("/", "_"), shape, **options)


def normed(spec: NormSpec, norm: Norm) -> dict[str, Any]:
    """A `Unit`'s options for this norm, whose shift stands in for the bias."""
    if norm == "none":
        return {}
    groups = spec.norm_groups if norm == "group" else 0
    return {"bias": False, "norm_epsilon": spec.norm_epsilon, "norm_groups": groups}


def pad_sides(x: tf.Tensor, margin: int) -> tf.Tensor:
    """x: [batch, height, width, channels]."""
    return tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]]) if margin else x
