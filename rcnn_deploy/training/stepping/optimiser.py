"""The learning rate, and steps with the loss scaling that float16 needs, on one device or many."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rcnn_deploy.training.stepping import muon

BETA_1, BETA_2, EPSILON = 0.9, 0.99, 1e-7
FIRST_LOSS_SCALE = 2.0**15
# The loss scale halves at each overflow, and doubles after this many steps without one.
STEPS_TO_DOUBLE = 2000


def learning_rate(peak: float, warmup_share: float, step: int, total_steps: int) -> float:
    """A straight rise to the peak, then half a cosine to 0."""
    warmup = int(warmup_share * total_steps)
    if step < warmup:
        return peak * (step + 1) / (warmup + 1)
    return peak * (1 + math.cos(math.pi * (step - warmup) / (total_steps - warmup))) / 2


class Optimiser:
    """Adam in one kernel a weight, where Keras's makes a dozen passes over each; and Muon.

    muon_rates: for each weight, Muon's rate as a multiple of Adam's, or 0 to leave it to Adam.
    adam_rates: for each, the multiple of the rate that Adam gives it; 1 by default.

    Make it in the strategy's scope, and call `scaled` and `apply` on every replica. There a
    variable's `handle` is that replica's own copy, and all copies get the same updates.
    """

    def __init__(
        self,
        weights: Sequence[tf.Variable],
        scale_loss: bool,
        muon_rates: Sequence[float],
        adam_rates: Sequence[float] = (),
    ) -> None:
        self.weights, self.scale_loss, self.muon_rates = weights, scale_loss, muon_rates
        self.adam_rates = adam_rates or [1.0] * len(weights)
        self.clean_steps = tf.Variable(0, dtype=tf.int64)
        self.loss_scale = tf.Variable(FIRST_LOSS_SCALE)
        self.steps = tf.Variable(0, dtype=tf.int64)
        self.moments = [
            [tf.Variable(tf.zeros(weight.shape)) for _ in range(1 if muon_rate else 2)]
            for weight, muon_rate in zip(weights, muon_rates, strict=True)
        ]

    def scaled(self, loss: tf.Tensor) -> tf.Tensor:
        return loss * self.loss_scale if self.scale_loss else loss

    def apply(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        """Step by the sum of all replicas' gradients of their `scaled` losses."""
        # Summed first, so that one replica's overflow reaches the others and all skip the step.
        gradients = tf.distribute.get_replica_context().all_reduce("SUM", gradients)
        if not self.scale_loss:
            self._update(gradients, rate)
            return
        scale = tf.identity(self.loss_scale)
        finite = tf.reduce_all([tf.reduce_all(tf.math.is_finite(each)) for each in gradients])
        tf.cond(finite, lambda: self._update([g / scale for g in gradients], rate), lambda: None)
        clean_steps = (self.clean_steps + 1) * tf.cast(finite, tf.int64)
        growth = tf.where(clean_steps == STEPS_TO_DOUBLE, 2.0, 1.0)
        _assign(self.loss_scale, scale * tf.where(finite, growth, 0.5))
        _assign(self.clean_steps, clean_steps % STEPS_TO_DOUBLE)

    def _update(self, gradients: list[tf.Tensor], rate: tf.Tensor) -> None:
        done = tf.identity(self.steps)
        step = tf.cast(done + 1, tf.float32)
        powers = BETA_1**step, BETA_2**step
        for weight, moments, gradient, muon_rate, adam_rate in zip(
            self.weights, self.moments, gradients, self.muon_rates, self.adam_rates, strict=True
        ):
            if muon_rate:
                momentum = muon.MOMENTUM * moments[0] + gradient
                change = muon_rate * rate * muon.direction(gradient + muon.MOMENTUM * momentum)
                _assign(moments[0], momentum)
                _assign(weight, weight - change)
                continue
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=moments[0].handle,
                v=moments[1].handle,
                beta1_power=powers[0],
                beta2_power=powers[1],
                lr=adam_rate * rate,
                beta1=BETA_1,
                beta2=BETA_2,
                epsilon=EPSILON,
                grad=gradient,
            )
        _assign(self.steps, done + 1)

    def _state(self) -> list[tf.Variable]:
        """In the order of Keras's Adam and LossScaleOptimizer, which format-1 runs stored."""
        scaling = [self.clean_steps, self.loss_scale] if self.scale_loss else []
        return [*scaling, self.steps, *(moment for own in self.moments for moment in own)]

    def arrays(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self._state()]

    def restore(self, arrays: Sequence[np.ndarray]) -> None:
        state = self._state()
        # LossScaleOptimizer's state starts with two more values, which it never uses.
        for variable, values in zip(state, arrays[-len(state) :], strict=True):
            variable.assign(tf.cast(values, variable.dtype))


def _assign(variable: tf.Variable, value: tf.Tensor) -> None:
    """To this replica's copy alone. `assign` would first ask the others for their values."""
    tf.raw_ops.AssignVariableOp(resource=variable.handle, value=value)
