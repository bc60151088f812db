"""Runs the backbone's steps as the table lists them, whichever family it belongs to."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.architecture import CANVAS
from rcnn_deploy.core.spec.layers import Layer, MaxPool, Step, Sum
from rcnn_deploy.network.layers.deformable import DeformableUnit
from rcnn_deploy.network.units import Stage, Unit, pad_sides, tag


class Backbone(Stage):
    def call(self, canvases: tf.Tensor, known: Sequence[tf.Tensor] = ()) -> list[tf.Tensor]:
        """canvases: [batch, height, width, 3], normalised. Returns the maps at strides 4 to 32.

        known: the first of those maps, which are then not computed again.
        """
        outputs = self.table.backbone_outputs
        steps = [step for step in self.table.steps.values() if step.stage == self.name]
        results = {step.name: x for step, x in zip(outputs, known, strict=False)}
        results[CANVAS.name] = canvases
        last_reader = {name: step for step in steps for name in step.sources}
        kept = {step.name for step in outputs}
        for step in steps[steps.index(outputs[len(known) - 1]) + 1 :] if known else steps:
            inputs = [results[name] for name in step.sources]
            if isinstance(step, Layer) and step.offsets:
                inputs.append(results[step.offsets])
            results[step.name] = self._run(step, *inputs)
            for name in set(step.sources) - kept:
                if last_reader[name] is step:  # Run eagerly, all the maps would take gigabytes.
                    del results[name]
        return [results[step.name] for step in outputs]

    def _unit(self, layer: Layer) -> Unit:
        return (DeformableUnit if layer.offsets else Unit)(layer, self.spec)

    def _run(self, step: Step, x: tf.Tensor, *others: tf.Tensor) -> tf.Tensor:
        if isinstance(step, Sum):
            return tf.nn.relu(tag(x + others[0], Tag.MERGE))
        if not isinstance(step, MaxPool):
            return self.units[step.path](x, *others)
        if not step.symmetric:
            return tf.nn.max_pool2d(x, 3, 2, "SAME")
        # After a ReLU, padding with zeros can't change a maximum.
        return tag(tf.nn.max_pool2d(pad_sides(x, 1), 3, 2, "VALID"), Tag.POOL)
