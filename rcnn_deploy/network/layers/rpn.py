"""The region proposal network's head: a score and a box for every anchor."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.network.units import Stage, apply_kernel, tag


class RpnHead(Stage):
    def call(self, maps: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """maps: the pyramid, ending with P5.

        Returns float32 logits [batch, anchors] and deltas [batch, anchors, (dx, dy, dw, dh)],
        with anchors ordered by level, row, column, scale and ratio.
        """
        return self.predict(self.levels_of(maps), tf.shape(maps[0])[0])

    def predict(self, inputs: list[tf.Tensor], batch: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """As `call`, for all the cells of `inputs`: maps, or rows that each hold a 3×3 patch."""
        kernel, bias = (tf.cast(weight, inputs[0].dtype) for weight in self._predictor())
        parts = []
        for x in inputs:
            for unit in self.units_for("hidden"):
                x = unit(x)
            numbers = tf.nn.bias_add(apply_kernel(self.units["logits"].watched(x), kernel), bias)
            parts.append(tf.reshape(tag(numbers, Tag.PREDICTOR), [batch, -1, 5]))
        predicted = tf.cast(tf.concat(parts, 1), tf.float32)
        return predicted[..., 0], predicted[..., 1:]

    def levels_of(self, maps: list[tf.Tensor]) -> list[tf.Tensor]:
        levels = self.spec.rpn_levels
        return [maps[-1][:, ::2, ::2] if level == 6 else maps[level - 6] for level in levels]

    def _predictor(self) -> list[tf.Tensor]:
        """One kernel and bias for each anchor's five numbers, so the hidden map is read once."""
        pairs = zip(self.units["logits"].folded(), self.units["deltas"].folded(), strict=True)
        return [_interleave(logit, delta, self.spec.anchors_per_cell) for logit, delta in pairs]


def _interleave(logit: tf.Tensor, delta: tf.Tensor, ratios: int) -> tf.Tensor:
    """[..., ratios] and [..., ratios × 4] to [..., ratios × (logit, dx, dy, dw, dh)]."""
    leading = list(logit.shape[:-1])
    joined = tf.concat([logit[..., None], tf.reshape(delta, [*leading, ratios, 4])], -1)
    return tf.reshape(joined, [*leading, 5 * ratios])


def objectness(logits: tf.Tensor) -> tf.Tensor:
    """The sigmoid, spelt out: runtimes approximate theirs, which reorders scores near 1."""
    return 1.0 / (1.0 + tf.exp(-logits))
