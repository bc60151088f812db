"""Mask R-CNN from labelled photos to a fast, verified ONNX file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rcnn_deploy.core.detections import Detections as Detections
    from rcnn_deploy.core.errors import CheckFailedError as CheckFailedError
    from rcnn_deploy.core.errors import InputError as InputError
    from rcnn_deploy.core.errors import RcnnDeployError as RcnnDeployError
    from rcnn_deploy.core.errors import SetupError as SetupError
    from rcnn_deploy.core.images import load_image as load_image
    from rcnn_deploy.core.images import save_image as save_image
    from rcnn_deploy.core.progress import Event as Event
    from rcnn_deploy.inference.outputs.drawing import draw as draw
    from rcnn_deploy.inference.predictor import Predictor as Predictor
    from rcnn_deploy.jobs.bench import bench as bench
    from rcnn_deploy.jobs.convert import convert as convert
    from rcnn_deploy.jobs.datasets import load_dataset as load_dataset
    from rcnn_deploy.jobs.demo import demo as demo
    from rcnn_deploy.jobs.doctor import doctor as doctor
    from rcnn_deploy.jobs.evaluate import evaluate as evaluate
    from rcnn_deploy.jobs.export import export as export
    from rcnn_deploy.jobs.inspect import inspect as inspect
    from rcnn_deploy.jobs.predict import predict as predict
    from rcnn_deploy.jobs.serve import serve as serve
    from rcnn_deploy.jobs.train import train as train
    from rcnn_deploy.jobs.tune import tune as tune
    from rcnn_deploy.jobs.verify import verify as verify

_COMMANDS = "train export verify evaluate tune bench predict serve convert inspect doctor demo"
# Imported on first use, so that importing the package stays quick.
_MODULES = {name: f"jobs.{name}" for name in _COMMANDS.split()} | {
    "CheckFailedError": "core.errors",
    "Detections": "core.detections",
    "Event": "core.progress",
    "InputError": "core.errors",
    "Predictor": "inference.predictor",
    "RcnnDeployError": "core.errors",
    "SetupError": "core.errors",
    "draw": "inference.outputs.drawing",
    "load_dataset": "jobs.datasets",
    "load_image": "core.images",
    "save_image": "core.images",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
