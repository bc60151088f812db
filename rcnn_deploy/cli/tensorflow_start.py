"""Importing TensorFlow for a command."""

from __future__ import annotations

import functools


@functools.cache
def start_tensorflow() -> None:
    """Import it with its warnings off, and let it share a GPU with onnxruntime."""
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)
