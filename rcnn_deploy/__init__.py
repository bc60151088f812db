"""Mask R-CNN from labelled photos to a fast, verified ONNX file."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rcnn_deploy.core.detections import Detections
    from rcnn_deploy.core.errors import InputError, RcnnDeployError, SetupError
    from rcnn_deploy.core.images import load_image, save_image
    from rcnn_deploy.inference.outputs.drawing import draw
    from rcnn_deploy.inference.predictor import Predictor

__all__ = [
    "Detections",
    "InputError",
    "Predictor",
    "RcnnDeployError",
    "SetupError",
    "draw",
    "load_image",
    "save_image",
]

# Imported on first use, so that importing the package, or asking for --help, stays quick.
_MODULES = {
    "Detections": "core.detections",
    "InputError": "core.errors",
    "Predictor": "inference.predictor",
    "RcnnDeployError": "core.errors",
    "SetupError": "core.errors",
    "draw": "inference.outputs.drawing",
    "load_image": "core.images",
    "save_image": "core.images",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
