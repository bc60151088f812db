"""The box head and the mask head, on pooled features."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import BoxHeadSpec, MaskHeadSpec
from rcnn_deploy.network.units import Stage, normed, tag


class BoxHead(Stage):
    def __init__(self, spec: BoxHeadSpec, channels: int) -> None:
        super().__init__("box_head")
        self.spec = spec
        epsilon = spec.norm_epsilon if spec.head_norm else None
        norm = normed(spec, spec.box_conv_norm)
        for number in range(1, spec.box_convs + 1):
            self.add_unit(f"conv{number}", (3, 3, channels, spec.box_conv_width), relu=True, **norm)
            channels = spec.box_conv_width
        self.flat_width = width = spec.box_pool**2 * channels
        for number in range(1, spec.box_dense_layers + 1):
            self.add_unit(f"fc{number}", (width, spec.box_width), norm_epsilon=epsilon, relu=True)
            width = spec.box_width
        self.box_count = spec.num_classes if spec.box_per_class else 1
        logits = 1 + spec.num_classes + spec.hidden_classes
        self.add_unit("logits", (width, logits), role=Tag.PREDICTOR)
        self.add_unit("deltas", (width, 4 * self.box_count), role=Tag.PREDICTOR)

    def call(self, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """pooled: [N, pool, pool, channels].

        Returns float32 logits [N, background + classes + hidden] and deltas [N, classes, 4].
        """
        spec, x = self.spec, pooled
        for number in range(1, spec.box_convs + 1):
            x = self.units[f"conv{number}"](x)
        x = tf.reshape(x, [-1, self.flat_width])
        for number in range(1, spec.box_dense_layers + 1):
            x = self.units[f"fc{number}"](x)
        logits, deltas = (tf.cast(self.units[name](x), tf.float32) for name in ("logits", "deltas"))
        deltas = tf.reshape(deltas, [-1, self.box_count, 4])
        if not spec.box_per_class:
            deltas = tf.gather(deltas, [0] * spec.num_classes, axis=1)
        return logits, deltas

    def probabilities(self, logits: tf.Tensor) -> tf.Tensor:
        """[..., background + classes]. A likelier hidden class stands in for the background."""
        shares, end = tf.nn.softmax(logits), 1 + self.spec.num_classes
        if not self.spec.hidden_classes:
            return shares
        hidden = tf.reduce_max(shares[..., end:], -1, keepdims=True)
        return tf.concat([tf.maximum(shares[..., :1], hidden), shares[..., 1:end]], -1)


class MaskHead(Stage):
    def __init__(self, spec: MaskHeadSpec, channels: int) -> None:
        super().__init__("mask_head")
        self.spec = spec
        epsilon = spec.norm_epsilon if spec.head_norm else None
        norm = {"norm_epsilon": epsilon} | normed(spec, spec.mask_conv_norm)
        inputs, width = channels, spec.mask_width
        for number in range(1, spec.mask_convs + 1):
            self.add_unit(f"conv{number}", (3, 3, inputs, width), relu=True, **norm)
            inputs = width
        # A 2×2 transposed convolution of stride 2 is a dense layer from a pixel to its four parts.
        self.width = width = spec.mask_upsample_width or width
        for name in self._upsamples():
            self.add_unit(name, (inputs, 4 * width), outputs=width)
            inputs = width
        self.add_unit("logits", (width, spec.num_classes if spec.mask_per_class else 1))

    def _upsamples(self) -> list[str]:
        return ["upsample", *(f"upsample{n}" for n in range(2, self.spec.mask_upsamples + 1))]

    def call(self, pooled: tf.Tensor, class_ids: tf.Tensor) -> tf.Tensor:
        """pooled: [N, pool, pool, channels]. class_ids: int32 [N].

        Returns float32 logits [N, mask_size, mask_size], each for its own class alone.
        """
        side, size, width = self.spec.mask_pool, self.spec.mask_size, self.width
        x = pooled
        for number in range(1, self.spec.mask_convs + 1):
            x = self.units[f"conv{number}"](x)
        for name in self._upsamples():
            kernel, bias = (tf.cast(weight, x.dtype) for weight in self.units[name].folded())
            x = tag(tf.matmul(tf.reshape(x, [-1, kernel.shape[0]]), kernel), Tag.LAYER)
            x = tf.nn.relu(tf.nn.bias_add(x, tf.tile(bias, [4])))

        kernel, bias = self.units["logits"].folded()
        if not self.spec.mask_per_class:
            class_ids *= 0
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
