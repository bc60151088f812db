"""Where training runs, and in which precision."""

import os
from pathlib import Path

import tensorflow as tf


def choose_strategy() -> tf.distribute.Strategy:
    """Several machines if `TF_CONFIG` describes them, else all of this machine's devices."""
    if os.environ.get("TF_CONFIG"):
        return tf.distribute.MultiWorkerMirroredStrategy()
    devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
    if len(devices) > 1:
        return tf.distribute.MirroredStrategy([device.name for device in devices])
    return tf.distribute.get_strategy()


def is_chief(strategy: tf.distribute.Strategy) -> bool:
    """Whether this process is the one that validates and writes."""
    return bool(getattr(strategy.extended, "should_checkpoint", True))


def compute_dtype(mixed_precision: bool) -> tf.DType:
    """16 bits where the hardware multiplies them natively. Weights and boxes stay float32."""
    if not mixed_precision:
        return tf.float32
    if tf.config.list_logical_devices("GPU"):
        return tf.float16
    features = Path("/proc/cpuinfo")
    is_native = features.exists() and b"avx512_bf16" in features.read_bytes()
    return tf.bfloat16 if is_native else tf.float32
