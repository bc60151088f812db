"""The box head and the mask head, on pooled features."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import BoxHeadSpec, MaskHeadSpec
from rcnn_deploy.network.units import Stage, tag


class BoxHead(Stage):
    def __init__(self, spec: BoxHeadSpec, channels: int) -> None:
        super().__init__("box_head")
        self.spec = spec
        epsilon = spec.norm_epsilon if spec.head_norm else None
        inputs, width = spec.box_pool**2 * channels, spec.box_width
        self.add_unit("fc1", (inputs, width), norm_epsilon=epsilon, relu=True)
        self.add_unit("fc2", (width, width), norm_epsilon=epsilon, relu=True)
        self.add_unit("logits", (width, 1 + spec.num_classes), role=Tag.PREDICTOR)
        self.add_unit("deltas", (width, 4 * spec.num_classes), role=Tag.PREDICTOR)

    def call(self, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """pooled: [N, pool, pool, channels].

        Returns float32 logits [N, background + classes] and deltas [N, classes, 4].
        """
        x = tf.reshape(pooled, [-1, self.units["fc1"].kernel.shape[0]])
        x = self.units["fc2"](self.units["fc1"](x))
        logits, deltas = (tf.cast(self.units[name](x), tf.float32) for name in ("logits", "deltas"))
        return logits, tf.reshape(deltas, [-1, self.spec.num_classes, 4])


class MaskHead(Stage):
    def __init__(self, spec: MaskHeadSpec, channels: int) -> None:
        super().__init__("mask_head")
        self.spec = spec
        epsilon = spec.norm_epsilon if spec.head_norm else None
        inputs, width = channels, spec.mask_width
        for number in range(1, spec.mask_convs + 1):
            self.add_unit(f"conv{number}", (3, 3, inputs, width), norm_epsilon=epsilon, relu=True)
            inputs = width
        # A 2×2 transposed convolution of stride 2 is a dense layer from a pixel to its four parts.
        for name in self._upsamples():
            self.add_unit(name, (width, 4 * width), outputs=width)
        self.add_unit("logits", (width, spec.num_classes))

    def _upsamples(self) -> list[str]:
        return ["upsample", *(f"upsample{n}" for n in range(2, self.spec.mask_upsamples + 1))]

    def call(self, pooled: tf.Tensor, class_ids: tf.Tensor) -> tf.Tensor:
        """pooled: [N, pool, pool, channels]. class_ids: int32 [N].

        Returns float32 logits [N, mask_size, mask_size], each for its own class alone.
        """
        side, size, width = self.spec.mask_pool, self.spec.mask_size, self.spec.mask_width
        x = pooled
        for number in range(1, self.spec.mask_convs + 1):
            x = self.units[f"conv{number}"](x)
        for name in self._upsamples():
            kernel, bias = (tf.cast(weight, x.dtype) for weight in self.units[name].folded())
            x = tag(tf.matmul(tf.reshape(x, [-1, width]), kernel), Tag.LAYER)
            x = tf.nn.relu(tf.nn.bias_add(x, tf.tile(bias, [4])))

        kernel, bias = self.units["logits"].folded()
        own_kernel = tf.cast(tf.gather(tf.transpose(kernel), class_ids), x.dtype)
        logits = tf.matmul(tf.reshape(x, [-1, size * size, width]), own_kernel[:, :, None])
        logits = tf.cast(logits, tf.float32) + tf.gather(bias, class_ids)[:, None, None]
        # Each upsampling left a pixel's four parts side by side. Moving them to their rows and
        # columns waits until here, where there is one channel to move.
        while side < size:
            half = (size // side) ** 2 // 2
            logits = tf.transpose(tf.reshape(logits, [-1, side, side, 2, half]), [0, 1, 3, 2, 4])
            side *= 2
        return tf.reshape(logits, [-1, size, size])
