"""Runs the backbone's steps as the table lists them, whichever family it belongs to."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.architecture import CANVAS
from rcnn_deploy.core.spec.layers import MaxPool, Step, Sum
from rcnn_deploy.network.units import Stage, pad_sides, tag


class Backbone(Stage):
    def call(self, canvases: tf.Tensor, known: Sequence[tf.Tensor] = ()) -> list[tf.Tensor]:
        """canvases: [batch, height, width, 3], normalised. Returns the maps at strides 4 to 32.

        known: the first of those maps, which are then not computed again.
        """
        outputs = self.table.backbone_outputs
        steps = [step for step in self.table.steps.values() if step.stage == self.name]
        results = {step.name: x for step, x in zip(outputs, known, strict=False)}
        results[CANVAS.name] = canvases
        for step in steps[steps.index(outputs[len(known) - 1]) + 1 :] if known else steps:
            results[step.name] = self._run(step, *(results[name] for name in step.sources))
        return [results[step.name] for step in outputs]

    def _run(self, step: Step, x: tf.Tensor, shortcut: tf.Tensor | None = None) -> tf.Tensor:
        if isinstance(step, Sum):
            return tf.nn.relu(tag(x + shortcut, Tag.MERGE))
        if not isinstance(step, MaxPool):
            return self.units[step.path](x)
        if not step.symmetric:
            return tf.nn.max_pool2d(x, 3, 2, "SAME")
        # After a ReLU, padding with zeros can't change a maximum.
        return tag(tf.nn.max_pool2d(pad_sides(x, 1), 3, 2, "VALID"), Tag.POOL)
