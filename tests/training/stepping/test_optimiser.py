import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from rcnn_deploy.training.stepping import optimiser
from rcnn_deploy.training.stepping.optimiser import Optimiser, learning_rate

SCHEDULE = keras.optimizers.schedules.CosineDecay(0.1, 20)
SHAPES = [(3, 2), (4,)]

# Logical devices can be made only before TensorFlow starts.
ONE_REPLICA_OVERFLOWS = """
import numpy as np, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from rcnn_deploy.training.stepping.optimiser import Optimiser

strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
with strategy.scope():
    weight = tf.Variable([1.0])
    adam = Optimiser([weight], True, [0.0])

@tf.function
def step(slopes):
    def here():
        slope = slopes[tf.distribute.get_replica_context().replica_id_in_sync_group]
        with tf.GradientTape() as tape:
            product = tf.cast(weight, tf.float16) * tf.cast(slope, tf.float16)
            loss = adam.scaled(tf.cast(product, tf.float32))
        adam.apply(tape.gradient(loss, [weight]), 0.25)
    strategy.run(here)

def expect(*values):
    for variable, value in zip([weight, adam.loss_scale, adam.steps, adam.moments[0][0]], values):
        copies = strategy.experimental_local_results(variable)
        np.testing.assert_allclose(np.ravel(copies), [value, value], rtol=1e-4)

step(tf.constant([0.5, 100.0]))
expect(1, 2**14, 0, 0)
step(tf.constant([100.0, 0.5]))
expect(1, 2**13, 0, 0)
step(tf.constant([0.5, 1.5]))
expect(0.75, 2**13, 1, 0.2)
"""


@pytest.mark.parametrize("scale_loss", [False, True])
def test_it_goes_on_from_the_state_of_keras_as_keras_does(scale_loss, monkeypatch):
    monkeypatch.setattr(optimiser, "STEPS_TO_DOUBLE", 3)
    random = np.random.default_rng(0)
    theirs = [keras.Variable(np.ones(shape, np.float32)) for shape in SHAPES]
    reference = keras.optimizers.Adam(SCHEDULE, beta_2=0.99)
    if scale_loss:
        reference = keras.optimizers.LossScaleOptimizer(reference, dynamic_growth_steps=3)

    def step_reference(overflow=False):
        size = np.inf if overflow else float(reference.scale_loss(1.0))
        gradients = [tf.constant(size * random.normal(size=shape), "float32") for shape in SHAPES]
        reference.apply(gradients, theirs)
        return gradients

    reference.build(theirs)
    step_reference()
    ours = [tf.Variable(weight.numpy()) for weight in theirs]
    adam = Optimiser(ours, scale_loss, [0.0, 0.0])
    adam.restore([variable.numpy() for variable in reference.variables])
    apply = tf.function(adam.apply, autograph=False)
    for step in range(9):
        rate = SCHEDULE(adam.steps)
        apply(step_reference(overflow=scale_loss and step in (3, 4)), rate)
        assert float(adam.scaled(1.0)) == float(reference.scale_loss(1.0))
    state = reference.variables[2 if scale_loss else 0 :]
    for found, expected in zip(ours + adam.arrays(), theirs + state, strict=True):
        np.testing.assert_allclose(found, expected.numpy(), atol=1e-5)


@pytest.mark.parametrize("warmup", [0, 5])
def test_the_rate_follows_the_schedule_that_released_runs_had(warmup):
    schedule = keras.optimizers.schedules.CosineDecay(
        0.1 / (warmup + 1), 20 - warmup, warmup_target=0.1, warmup_steps=warmup
    )
    for step in range(20):
        assert learning_rate(0.1, warmup / 20, step, 20) == pytest.approx(
            float(schedule(step)), abs=1e-7
        )


def test_one_replicas_overflow_skips_the_step_on_all():
    done = subprocess.run([sys.executable, "-c", ONE_REPLICA_OVERFLOWS], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
