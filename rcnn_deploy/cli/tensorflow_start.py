"""Importing TensorFlow for a command."""

from __future__ import annotations

import functools
import os


@functools.cache
def start_tensorflow() -> None:
    """Import it quietly, and let it share a GPU with onnxruntime."""
    # Its start-up notices go straight to file descriptor 2, whatever the log level.
    stderr = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), 2)
        import tensorflow as tf

        gpus = tf.config.list_physical_devices("GPU")
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    tf.get_logger().setLevel("ERROR")
    for gpu in gpus:
        if not tf.config.experimental.get_memory_growth(gpu):
            tf.config.experimental.set_memory_growth(gpu, True)
