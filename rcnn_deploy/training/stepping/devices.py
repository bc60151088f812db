"""Where training runs, and in which precision."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import tensorflow as tf

from rcnn_deploy.training.planning.cost import Hardware

_POOLING = "TF_CPU_ALLOCATOR_USE_BFC"
_identity = tf.function(lambda value: tf.identity(value), autograph=False, reduce_retracing=True)


def choose_strategy() -> tf.distribute.Strategy:
    """Several machines if `TF_CONFIG` describes them, else all of this machine's devices."""
    with _reusing_memory():
        if os.environ.get("TF_CONFIG"):
            return tf.distribute.MultiWorkerMirroredStrategy()
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.get_strategy()


@contextmanager
def _reusing_memory() -> Iterator[None]:
    """A CPU device made meanwhile keeps freed tensors' memory, so steps get no fresh pages."""
    with ExitStack() as restore:
        if _POOLING not in os.environ:
            os.environ[_POOLING] = "true"
            restore.callback(os.environ.pop, _POOLING)
        yield


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that validates and writes."""
    return bool(getattr(strategy.extended, "should_checkpoint", True))


def from_chief(strategy: tf.distribute.Strategy, text: str) -> str:
    """The first worker's `text`, on every worker. Each waits here for all the others."""
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return text

    def shared(values: np.ndarray) -> np.ndarray:
        own = strategy.run(_identity, (tf.constant(values * is_chief(strategy), tf.int64),))
        copies = len(strategy.experimental_local_results(own))
        return strategy.reduce("SUM", own, None).numpy() // copies

    encoded = np.frombuffer(text.encode(), np.uint8)
    length = int(shared(np.array(len(encoded))))
    return shared(np.resize(encoded, length)).astype(np.uint8).tobytes().decode()


def compute_dtype(hardware: Hardware, mixed_precision: bool) -> tf.DType:
    """16 bits where the hardware multiplies them natively. Weights and boxes stay float32."""
    if not mixed_precision:
        return tf.float32
    if hardware.gpu:
        return tf.float16
    return tf.bfloat16 if hardware.bfloat16 else tf.float32
