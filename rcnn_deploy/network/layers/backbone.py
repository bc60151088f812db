"""Runs the backbone's steps as the table lists them, whichever family it belongs to."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

import tensorflow as tf

from rcnn_deploy.core.graph.tags import Tag
from rcnn_deploy.core.spec.architecture import CANVAS
from rcnn_deploy.core.spec.layers import Join, Layer, MaxPool, Step, Sum, Weighted
from rcnn_deploy.core.spec.transformer import (
    AsMap,
    Attention,
    IntoWindows,
    LayerNorm,
    OutOfWindows,
    Patches,
    Positions,
    Windows,
)
from rcnn_deploy.network.layers.deformable import DeformableUnit
from rcnn_deploy.network.layers.transformer import AttentionUnit, LayerNormUnit, PositionsUnit
from rcnn_deploy.network.layers.windows import WindowLayout
from rcnn_deploy.network.units import Stage, Unit, Weights, pad_sides, tag

_UNITS = {Attention: AttentionUnit, LayerNorm: LayerNormUnit, Positions: PositionsUnit}


class Backbone(Stage):
    def call(self, canvases: tf.Tensor) -> list[tf.Tensor]:
        """canvases: [batch, height, width, 3], normalised. Returns the maps at strides 4 to 32."""
        return self.results(self.table.backbone_outputs, canvases)

    def results(
        self,
        wanted: Sequence[Step],
        canvases: tf.Tensor,
        known: Mapping[str, tf.Tensor] | None = None,
    ) -> list[tf.Tensor]:
        """What these steps give. known: results by name, which are then not computed again."""
        results = {CANVAS.name: canvases, **(known or {})}
        steps = self.table.leading_to(wanted, results.keys())
        last_reader = {name: step for step in steps for name in step.reads}
        kept = {step.name for step in wanted}
        with tf.name_scope(self.name):
            size = tf.shape(canvases)
            layout = cache(partial(WindowLayout, canvases=size))
            for step in steps:
                results[step.name] = self._run(step, size, layout, *map(results.get, step.reads))
                for name in set(step.reads) - kept:
                    if last_reader[name] is step:  # Run eagerly, all the maps would take gigabytes.
                        del results[name]
        return [results[step.name] for step in wanted]

    def _unit(self, layer: Weighted) -> Weights:
        if isinstance(layer, Layer):
            return (DeformableUnit if layer.offsets else Unit)(layer, self.spec)
        return _UNITS[type(layer)](layer, self.spec)

    def _run(
        self,
        step: Step,
        size: tf.Tensor,
        layout: Callable[[Windows], WindowLayout],
        x: tf.Tensor,
        *others: tf.Tensor,
    ) -> tf.Tensor:
        """size: the shape of the canvases."""
        match step:
            case Attention() | Positions():
                return self.units[step.path](x, layout(step.windows))
            case Sum(relu=True):
                return tf.nn.relu(tag(x + others[0], Tag.MERGE))
            case Sum():
                return x + others[0]
            case Join():
                return tf.concat([x, *others], -1)
            case MaxPool(symmetric=True):
                # After a ReLU, padding with zeros can't change a maximum.
                return tag(tf.nn.max_pool2d(pad_sides(x, 1), 3, 2, "VALID"), Tag.POOL)
            case MaxPool():
                return tf.nn.max_pool2d(x, 3, 2, "SAME")
            case Patches(side=side):
                rows = tf.reshape(
                    x, [-1, side, size[2] // step.stride_on_canvas, step.width // side]
                )
                return tf.reshape(tf.transpose(rows, [0, 2, 1, 3]), [-1, step.width])
            case AsMap():
                height, width = (size[axis] // step.stride_on_canvas for axis in (1, 2))
                return tf.reshape(x, [-1, height, width, step.width])
            case IntoWindows():
                return layout(step.windows).cut(x)
            case OutOfWindows():
                return layout(step.windows).join(x)
        return self.units[step.path](x, *others)
