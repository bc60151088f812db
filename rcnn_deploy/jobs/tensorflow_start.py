"""Importing TensorFlow for a job."""

import os
import sys
import threading
from contextlib import ExitStack

from rcnn_deploy.core.errors import SetupError
from rcnn_deploy.jobs.imports import sparing_imports

_LOCK = threading.Lock()


def start_tensorflow() -> None:
    """Import it quietly, sharing a GPU with onnxruntime. One already imported is left as it is."""
    with _LOCK, ExitStack() as restore:
        if "tensorflow" not in sys.modules:
            restore.enter_context(sparing_imports())
        if "keras" not in sys.modules:  # Keras reads its backend once, as it is imported.
            if "KERAS_BACKEND" in os.environ:
                restore.callback(os.environ.update, KERAS_BACKEND=os.environ["KERAS_BACKEND"])
            else:
                restore.callback(os.environ.pop, "KERAS_BACKEND")
            os.environ["KERAS_BACKEND"] = "tensorflow"
        if "tensorflow" not in sys.modules:
            os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
            # Its start-up notices go straight to file descriptor 2, whatever the log level.
            stderr = os.dup(2)
            restore.callback(os.close, stderr)
            restore.callback(os.dup2, stderr, 2)
            with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
                os.dup2(nowhere.fileno(), 2)
            import tensorflow as tf

            tf.get_logger().setLevel("ERROR")
            for gpu in tf.config.list_physical_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)
        import keras

    if keras.backend.backend() != "tensorflow":
        raise SetupError(
            f"Keras is already running on {keras.backend.backend()}, and this needs TensorFlow. "
            "Set KERAS_BACKEND=tensorflow before importing it, or use the command line."
        )
