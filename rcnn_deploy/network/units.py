"""The one weighted layer that every stage is made of."""

from __future__ import annotations

from typing import Any

import keras
import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag


def tag(tensor: tf.Tensor, role: Tag) -> tf.Tensor:
    """Tell the graph passes what the operation that made `tensor` is for. It adds no node."""
    if tf.is_symbolic_tensor(tensor):
        tensor.graph.add_to_collection(role.name, tensor)
    return tensor


class Unit(keras.layers.Layer):
    """A convolution or dense layer, with an optional bias, frozen batch norm and ReLU.

    It computes in its input's dtype, which is all that mixed precision needs. Weights start at
    zero; they are loaded from a checkpoint or drawn by `training.starting_point`.

    shape: [height, width, inputs, outputs] for a convolution, [inputs, outputs] for dense.
    outputs: the length of the bias, where several outputs share each one.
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
        relu: bool = False,
        symmetric: bool = True,
        role: Tag = Tag.LAYER,
    ) -> None:
        super().__init__(name=name, autocast=False)
        self.stride, self.relu, self.symmetric, self.role = stride, relu, symmetric, role
        self.norm_epsilon, self.outputs = norm_epsilon, outputs or shape[-1]
        self.kernel = self.add_weight(name="kernel", shape=shape, initializer="zeros")
        self.bias = self._vector("bias", "zeros") if bias else None
        if norm_epsilon is not None:
            self.gamma, self.beta = self._vector("gamma", "ones"), self._vector("beta", "zeros")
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
        if self.norm_epsilon is None:
            return kernel, bias
        scale = self.gamma / tf.sqrt(self.variance + self.norm_epsilon)
        return kernel * scale, (bias - self.mean) * scale + self.beta

    def call(self, x: tf.Tensor) -> tf.Tensor:
        kernel, bias = (tf.cast(weight, x.dtype) for weight in self.folded())
        x = tf.matmul(x, kernel) if kernel.shape.rank == 2 else self._convolve(x, kernel)
        x = tag(tf.nn.bias_add(x, bias), self.role)
        return tf.nn.relu(x) if self.relu else x

    def _convolve(self, x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        margin = kernel.shape[0] // 2
        if margin and (self.stride == 1 or not self.symmetric):
            return tf.nn.conv2d(x, kernel, self.stride, "SAME")
        return tf.nn.conv2d(pad_sides(x, margin), kernel, self.stride, "VALID")


class Stage(keras.layers.Layer):
    """A layer made of named units. `<stage>/<unit>/<weight>` names a weight in the network."""

    def __init__(self, name: str) -> None:
        super().__init__(name=name, autocast=False)
        self.units: dict[str, Unit] = {}
        self.built = True

    def add_unit(self, path: str, shape: tuple[int, ...], **options: Any) -> None:
        self.units[path] = Unit(path.replace("/", "_"), shape, **options)


def pad_sides(x: tf.Tensor, margin: int) -> tf.Tensor:
    """x: [batch, height, width, channels]."""
    return tf.pad(x, [[0, 0], [margin, margin], [margin, margin], [0, 0]]) if margin else x
