"""What `doctor` looks at: the packages, the providers, and a real trial of CUDA."""

import platform
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Literal

from PIL import features

from rcnn_deploy.core.errors import SetupError
from rcnn_deploy.inference.outputs.lettering import SHAPING_FIX
from rcnn_deploy.inference.runtime import cuda
from rcnn_deploy.inference.runtime.library import (
    RUNTIME_PACKAGES,
    brief,
    installed_versions,
    load_runtime,
)

OPENCV_PACKAGES = (
    "opencv-python-headless",
    "opencv-python",
    "opencv-contrib-python-headless",
    "opencv-contrib-python",
)
_OTHER_PACKAGES = ("numpy", "pillow", "tensorflow", "keras", "tf2onnx", "onnx", "ray", "tensorrt")


@dataclass(frozen=True)
class Finding:
    topic: str
    # A note is something absent that nothing installed here calls for.
    status: Literal["ok", "note", "fault"]
    detail: str
    fix: str = ""


def versions() -> dict[str, str]:
    packages = ("rcnn-deploy", *RUNTIME_PACKAGES, *OPENCV_PACKAGES, *_OTHER_PACKAGES)
    system = {"system": platform.platform(), "python": platform.python_version()}
    return system | installed_versions(*packages)


def examine() -> list[Finding]:
    return [*_runtime(), _opencv(), _text()]


def _runtime() -> Iterator[Finding]:
    try:
        providers = load_runtime().get_available_providers()
    except SetupError as error:
        yield Finding("onnxruntime", "fault", "It can't be imported", str(error))
        return
    if clash := cuda.runtime_clash():
        yield Finding("onnxruntime", "fault", clash.cause, clash.fix)
    else:
        yield Finding("onnxruntime", "ok", f"Built with {', '.join(providers)}")

    if clash := cuda.cudnn_clash():
        yield Finding("cuDNN", "fault", clash.cause, clash.fix)

    driver, fault = cuda.read_driver(), cuda.cuda_fault(0)
    if driver and driver.devices:
        newest = "{}.{}".format(*driver.cuda_version)
        yield Finding("driver", "ok", f"{', '.join(driver.devices)}; CUDA up to {newest}")
    if fault is None:
        yield Finding("CUDA", "ok", "A convolution ran on cuda:0")
    elif cuda.CUDA in providers:
        yield Finding("CUDA", "fault", fault.cause, fault.fix)
    elif driver and driver.devices:
        yield Finding("CUDA", "note", fault.cause, fault.fix)
    else:
        yield Finding("CUDA", "note", "No NVIDIA GPU or driver was found; models run on the CPU")


def _opencv() -> Finding:
    installed = installed_versions(*OPENCV_PACKAGES)
    fix = (
        f"Run `pip uninstall -y {' '.join(installed or OPENCV_PACKAGES[:1])}`, then install one: "
        "opencv-python-headless, or opencv-python if you need its windows."
    )
    if len(installed) > 1:
        clash = f"{' and '.join(installed)} are installed together, and they overwrite each other"
        return Finding("OpenCV", "fault", clash, fix)
    try:
        version = import_module("cv2").__version__
    except (ImportError, AttributeError) as error:
        return Finding("OpenCV", "fault", f"It can't be imported: {brief(error)}", fix)
    return Finding("OpenCV", "ok", f"Version {version} loads")


def _text() -> Finding:
    if features.check_feature("raqm"):
        return Finding("labels", "ok", "Joined and right-to-left scripts can be drawn")
    return Finding("labels", "note", "Joined and right-to-left scripts can't be drawn", SHAPING_FIX)
