"""The box head and the mask head, on pooled features."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.heads import numbered
from rcnn_deploy.network.geometry import apply_deltas, take
from rcnn_deploy.network.units import Stage, Unit, tag


class BoxHead(Stage):
    def call(self, pooled: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """pooled: [N, pool, pool, channels].

        Returns float32 logits [N, background + classes + hidden] and deltas [N, classes, 4].
        Before a cascade's last head, the hidden classes' own deltas follow the others.
        """
        spec, x = self.spec, pooled
        for unit in self.units_for("hidden"):
            x = unit(_as_input_of(unit, x))
        x = _as_input_of(self.units["logits"], x)
        logits, deltas = (tf.cast(self.units[name](x), tf.float32) for name in ("logits", "deltas"))
        deltas = tf.reshape(deltas, [-1, deltas.shape[-1] // 4, 4])
        if not spec.box_per_class:
            deltas = tf.gather(deltas, [0] * spec.num_classes, axis=1)
        return logits, deltas

    def refine(self, rois: tf.Tensor, logits: tf.Tensor, deltas: tf.Tensor) -> tf.Tensor:
        """Move each of `rois` [batch, R, 4] as its likeliest class says, for a cascade's next head.

        logits and deltas: this head's, with [batch, R] in place of N.
        """
        spec = self.spec
        if spec.box_per_class:
            likeliest = tf.reshape(tf.argmax(logits[..., 1:], -1, tf.int32), [-1, 1])
            own = take(tf.reshape(deltas, [-1, *deltas.shape[2:]]), likeliest)
        else:
            own = deltas[:, :, :1]
        scale = spec.delta_scales[spec.box_stages.index(self.name)]
        return apply_deltas(spec, rois, tf.reshape(own, [-1, rois.shape[1], 4]), scale)

    def probabilities(self, *logits: tf.Tensor) -> tf.Tensor:
        """[..., background + classes], from one head's logits or from all of a cascade's.

        A likelier hidden class stands in for the background.
        """
        if self.spec.cascade_scores == "logits":
            shares = tf.nn.softmax(mean_of(logits))
        else:
            shares = mean_of([tf.nn.softmax(each) for each in logits])
        end = 1 + self.spec.num_classes
        if not self.spec.hidden_classes:
            return shares
        hidden = tf.reduce_max(shares[..., end:], -1, keepdims=True)
        return tf.concat([tf.maximum(shares[..., :1], hidden), shares[..., 1:end]], -1)


class MaskHead(Stage):
    def call(
        self, pooled: tf.Tensor, class_ids: tf.Tensor, detail: tf.Tensor | None = None
    ) -> tf.Tensor:
        """pooled: [N, pool, pool, channels]. class_ids: int32 [N]. detail: with twice the side.

        Returns float32 logits [N, mask_size, mask_size], each for its own class alone.
        """
        spec, x = self.spec, pooled
        for number in range(1, spec.mask_convs + 1):
            x = self.units[f"conv{number}"](x)
            if number == 1 and spec.mask_context_convs:
                context = self._in_turn("context", spec.mask_context_convs, x)
                x = _add_upsampled(self.units["context_upsample"], context, x)
        side, size = spec.mask_pool, spec.mask_size
        for number in range(1, spec.mask_upsamples + 1):
            unit = self.units[numbered("upsample", number)]
            if number == 1 and detail is not None:
                x, side = _add_upsampled(unit, x, detail), 2 * side
                x = self._in_turn("detail", spec.mask_detail_convs, x)
            else:
                x = tf.nn.relu(_four_parts(unit, x))

        x = self.units["logits"].watched(x)
        kernel, bias = self.units["logits"].folded()
        if not self.spec.mask_per_class:
            class_ids *= 0
        own_kernel = tf.cast(tf.gather(tf.transpose(kernel), class_ids), x.dtype)
        logits = tf.matmul(
            tf.reshape(x, [-1, size * size, kernel.shape[0]]), own_kernel[:, :, None]
        )
        logits = tf.cast(logits, tf.float32) + tf.gather(bias, class_ids)[:, None, None]
        # Each upsampling left a pixel's four parts side by side. Moving them to their rows and
        # columns waits until here, where there is one channel to move.
        while side < size:
            half = (size // side) ** 2 // 2
            logits = tf.transpose(tf.reshape(logits, [-1, side, side, 2, half]), [0, 1, 3, 2, 4])
            side *= 2
        return tf.reshape(logits, [-1, size, size])

    def _in_turn(self, name: str, count: int, x: tf.Tensor) -> tf.Tensor:
        for number in range(1, count + 1):
            x = self.units[f"{name}{number}"](x)
        return x


def _four_parts(unit: Unit, x: tf.Tensor) -> tf.Tensor:
    """A 2×2 transposed convolution of stride 2 is a dense layer from a pixel to its four parts."""
    kernel, bias = (tf.cast(weight, x.dtype) for weight in unit.folded())
    x = tag(tf.matmul(unit.watched(_as_input_of(unit, x)), kernel), Tag.LAYER)
    return tf.nn.bias_add(x, tf.tile(bias, [4]))


def _add_upsampled(unit: Unit, coarse: tf.Tensor, fine: tf.Tensor) -> tf.Tensor:
    """coarse: [N, side, side, any]. fine and the result: [N, 2 × side, 2 × side, unit's width]."""
    side, width = coarse.shape[1], unit.layer.width
    parts = tf.reshape(_four_parts(unit, coarse), [-1, side, 2, 2 * width])
    upsampled = tf.reshape(tf.transpose(parts, [0, 2, 1, 3]), [-1, 2 * side, 2 * side, width])
    return tf.nn.relu(upsampled + fine)


def mean_of(tensors: Sequence[tf.Tensor]) -> tf.Tensor:
    first, *rest = tensors
    return sum(rest, first) / len(tensors) if rest else first


def _as_input_of(unit: Unit, x: tf.Tensor) -> tf.Tensor:
    """A dense layer takes rows as long as its kernel, and a convolution takes maps as they are."""
    inputs = unit.layer.shape[:-1]
    return x if len(inputs) > 1 or x.shape[1:] == inputs else tf.reshape(x, [-1, *inputs])
