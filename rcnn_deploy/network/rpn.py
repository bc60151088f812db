"""The region proposal network's head: a score and a box for every anchor."""

from __future__ import annotations

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.stages import RpnSpec
from rcnn_deploy.network.units import Stage, tag


class RpnHead(Stage):
    def __init__(self, spec: RpnSpec, inputs: int) -> None:
        super().__init__("rpn")
        self.spec = spec
        ratios, width = spec.anchors_per_cell, spec.rpn_width
        self.add_unit(
            "hidden",
            (3, 3, inputs, width),
            stride=spec.anchor_stride,
            relu=True,
            symmetric=False,
        )
        for number in range(2, spec.rpn_convs + 1):
            self.add_unit(f"hidden{number}", (3, 3, width, width), relu=True)
        self.add_unit("logits", (1, 1, width, ratios))
        self.add_unit("deltas", (1, 1, width, 4 * ratios))

    def call(self, maps: list[tf.Tensor]) -> tuple[tf.Tensor, tf.Tensor]:
        """maps: the pyramid, ending with P5.

        Returns float32 logits [batch, anchors] and deltas [batch, anchors, (dx, dy, dw, dh)],
        with anchors ordered by level, row, column, scale and ratio.
        """
        kernel, bias = (tf.cast(weight, maps[0].dtype) for weight in self.predictor())
        batch = tf.shape(maps[0])[0]
        by_level = []
        for features in self.levels_of(maps):
            hidden = self.units["hidden"](features)
            for number in range(2, self.spec.rpn_convs + 1):
                hidden = self.units[f"hidden{number}"](hidden)
            numbers = tf.nn.bias_add(tf.nn.conv2d(hidden, kernel, 1, "VALID"), bias)
            by_level.append(tf.reshape(tag(numbers, Tag.PREDICTOR), [batch, -1, 5]))
        predicted = tf.cast(tf.concat(by_level, 1), tf.float32)
        return predicted[..., 0], predicted[..., 1:]

    def levels_of(self, maps: list[tf.Tensor]) -> list[tf.Tensor]:
        levels = self.spec.rpn_levels
        return [maps[-1][:, ::2, ::2] if level == 6 else maps[level - 6] for level in levels]

    def predictor(self) -> list[tf.Tensor]:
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
