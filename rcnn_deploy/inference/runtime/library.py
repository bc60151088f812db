"""Importing onnxruntime, which the base package leaves to the `cpu` and `gpu` extras."""

import os
from importlib import metadata
from typing import Any

from rcnn_deploy.core.errors import SetupError, install_hint

RUNTIME_PACKAGES = ("onnxruntime", "onnxruntime-gpu")
REINSTALL = (
    "Run `pip uninstall -y onnxruntime onnxruntime-gpu`, then, in the rcnn-deploy checkout, "
    '`pip install ".[gpu]"` or `pip install ".[cpu]"`.'
)


def installed_versions(*packages: str) -> dict[str, str]:
    """The version of each of `packages` that is installed."""
    return {name: found.version for name in packages for found in metadata.distributions(name=name)}


def load_runtime() -> Any:
    """The `onnxruntime` module, with its telemetry off unless the environment says otherwise."""
    # Its wheels upload usage events by default, and read this once, as they start.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
        from onnxruntime import InferenceSession  # noqa: F401
    except ImportError as error:
        if installed := installed_versions(*RUNTIME_PACKAGES):
            raise SetupError(
                f"onnxruntime can't be imported ({error}); installed: {' and '.join(installed)}. "
                f"{REINSTALL}"
            ) from error
        raise SetupError(
            "Running a model needs onnxruntime, which comes with the 'cpu' or the 'gpu' extra. "
            + install_hint("cpu")
        ) from error
    return onnxruntime


def brief(error: BaseException) -> str:
    """onnxruntime's message on one line, without its status code."""
    text = " ".join(str(error).split())
    if text.startswith("[ONNXRuntimeError]"):
        text = text.split(" : ", 3)[-1]
    return (text if len(text) <= 400 else f"{text[:150]} … {text[-250:]}").rstrip(".")
