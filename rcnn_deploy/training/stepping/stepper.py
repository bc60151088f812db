"""One optimisation step, on one device or many."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.core.spec.layers import Layer
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.training.batching.batches import BATCH_SIGNATURE, Batch
from rcnn_deploy.training.objective.forward import compute_losses
from rcnn_deploy.training.repeats import Features, FrozenFeatures
from rcnn_deploy.training.settings import TrainSettings
from rcnn_deploy.training.stepping import muon
from rcnn_deploy.training.stepping.optimiser import Optimiser

# Offsets are in pixels, and at the full rate one step could move a tap by a large part of one.
OFFSET_RATE = 0.1
# A replica's batch, and the backbone's maps of it if those are kept.
Inputs = tuple[Batch, Features]


class Stepper:
    """Holds the network and its optimiser on `strategy`'s devices."""

    def __init__(
        self,
        spec: ModelSpec,
        arrays: Mapping[str, np.ndarray],
        settings: TrainSettings,
        strategy: tf.distribute.Strategy,
        dtype: tf.DType,
    ) -> None:
        self.settings, self.strategy, self.dtype = settings, strategy, dtype
        with strategy.scope():
            self.network = MaskRCNN.from_arrays(spec, arrays)
            self.optimizer = _optimiser(self.network, settings, scale_loss=dtype == tf.float16)
        ids = strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group
        )
        self.local_replicas = [int(i) for i in strategy.experimental_local_results(ids)]
        self.frozen = None
        if settings.keeps_features:
            self.frozen = FrozenFeatures(self.network, dtype, settings)
        inputs = BATCH_SIGNATURE, self.frozen.signature if self.frozen else {}
        signature = [[inputs] * len(self.local_replicas), tf.TensorSpec([])]
        self._step = tf.function(self._step_everywhere, input_signature=signature, autograph=False)

    def step(self, batches: Mapping[int, Batch], rate: float, source: int) -> np.ndarray:
        """Train on one batch for each local replica. Returns the losses, averaged over all.

        source: the same for steps that have the same images.
        """
        inputs = []
        for replica in self.local_replicas:
            batch = batches[replica]
            features = self.frozen.of(source, replica, batch.canvases) if self.frozen else {}
            inputs.append((batch, features))
        return self._step(inputs, rate).numpy()

    def _step_everywhere(self, inputs: list[Inputs], rate: tf.Tensor) -> tf.Tensor:
        spread = self.strategy.experimental_distribute_values_from_function(
            lambda context: inputs[self.local_replicas.index(context.replica_id_in_sync_group)]
        )
        losses = self.strategy.run(self._step_here, (spread, rate))
        return self.strategy.reduce("MEAN", losses, None)

    def _step_here(self, inputs: Inputs, rate: tf.Tensor) -> tf.Tensor:
        (batch, features), variables = inputs, self.optimizer.weights
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(variables)
            losses = compute_losses(self.network, self.settings, batch, self.dtype, features)
            total = tf.reduce_sum(losses) / self.strategy.num_replicas_in_sync
            total = self.optimizer.scaled(total)
        gradients = [tf.convert_to_tensor(each) for each in tape.gradient(total, variables)]
        # The RPN's gradient can be ready before the proposals have read its weights, and Grappler
        # drops the control edges that order the two. This makes every update wait for the losses.
        rate = tf.where(tf.reduce_all(tf.math.is_finite(losses)), rate, 0.0)
        self.optimizer.apply(gradients, rate)
        return losses


def _optimiser(network: MaskRCNN, settings: TrainSettings, scale_loss: bool) -> Optimiser:
    variables, muon_rates, adam_rates = [], [], []
    for unit in network.weighted():
        layer = unit.layer
        rate = 1.0 if layer.part is None else settings.backbone_rate
        if isinstance(layer, Layer) and layer.role == "offsets":
            rate *= OFFSET_RATE
        suits_muon = isinstance(layer, Layer) and muon.suits(layer)
        for weight in unit.trainable_weights if settings.trains(layer) else ():
            variables.append(weight.value)
            muon_rates.append(settings.muon if weight.name == "kernel" and suits_muon else 0)
            adam_rates.append(rate)
    return Optimiser(variables, scale_loss, muon_rates, adam_rates)
