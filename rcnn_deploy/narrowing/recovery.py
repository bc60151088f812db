"""Recovery: training a narrowed network to give the original's outputs again."""

from __future__ import annotations

import random
import time

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec.layers import Layer
from rcnn_deploy.narrowing.costs import is_transformer_row
from rcnn_deploy.narrowing.imitation import Targets
from rcnn_deploy.narrowing.views import Views
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.stepping.optimiser import Optimiser, learning_rate

# Each array's peak rate is this share of its root mean square, since layers differ in scale.
RATE, WARMUP = 0.0005, 0.05
LEAST_SIZE = 1e-3
# A transformer gets this share of that rate. At the whole rate, its steps add more loss than a cut.
TRANSFORMER_SHARE = 0.1
# New views get this share of the time. Each takes a pass of the original, so they are used again.
NEW_VIEWS = 0.3
# A small network has nothing more to gain by then, however much time is left.
MOST_STEPS = 4000


def _shift_of(layer: Layer) -> str:
    """A norm's scale, and a bias before the norm, would only repeat the kernel and this."""
    return "bias" if layer.norm == "none" else "beta"


class Recovery:
    """It changes `network`'s weights in place."""

    def __init__(self, network: MaskRCNN, views: Views) -> None:
        self.network, self.views, self.steps = network, views, 0
        weights, sizes = [], []
        for unit in network.all_units():
            share = TRANSFORMER_SHARE if is_transformer_row(unit.layer) else 1
            for weight in unit.trainable_weights:
                if unit.layer.cells and weight.name in ("kernel", _shift_of(unit.layer)):
                    size = float(np.sqrt(np.mean(np.square(weight.value))))
                    weights.append(weight.value)
                    sizes.append(share * max(size, LEAST_SIZE))
        self._optimiser = Optimiser(weights, False, [0.0] * len(weights), sizes)
        signature = [views.signature, tf.TensorSpec([])]
        self._step = tf.function(self._train_on, input_signature=signature, autograph=False)

    def run(self, seconds: float) -> None:
        """One whole schedule of the learning rate, which may be followed by another."""
        views, generator = self.views, random.Random(self.steps)
        self._step(views.stored[0], 0.0)  # Tracing is no part of the schedule.
        started, viewing, steps = time.monotonic(), 0.0, 0
        while (done := max((time.monotonic() - started) / seconds, steps / MOST_STEPS)) < 1:
            now = time.monotonic()
            if viewing < NEW_VIEWS * (now - started):
                targets = views.add(self.network.spec)
                viewing += time.monotonic() - now
            else:  # The newer views have been used less, so they are likelier.
                targets = views.stored[int(len(views.stored) * generator.random() ** 0.5)]
            rate = learning_rate(RATE, WARMUP, int(done * MOST_STEPS), MOST_STEPS)
            self._step(targets, rate)
            steps += 1
        self.steps += steps

    def _train_on(self, targets: Targets, rate: tf.Tensor) -> None:
        weights = self._optimiser.weights
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            errors = self.views.residuals(self.network, targets)
            loss = tf.add_n([tf.nn.l2_loss(each) for each in errors])
        gradients = [tf.convert_to_tensor(each) for each in tape.gradient(loss, weights)]
        self._optimiser.apply(gradients, rate)
