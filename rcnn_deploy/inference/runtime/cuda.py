"""Whether CUDA works here, found by running a convolution on it, and if not, why not."""

import contextlib
import ctypes
import functools
import io
import sys
from dataclasses import dataclass

import numpy as np

from rcnn_deploy.core.errors import SetupError, install_hint
from rcnn_deploy.inference.runtime.library import (
    REINSTALL,
    RUNTIME_PACKAGES,
    brief,
    installed_versions,
    load_runtime,
)

CUDA = "CUDAExecutionProvider"

# y = Conv(x, w) as an ONNX file, since the base package has no `onnx` to build one with.
TRIAL_MODEL = bytes.fromhex(
    "08083a390a0f0a01780a01771201792204436f6e761205747269616c5a090a0178"
    "12040a0208015a090a017712040a02080162090a017912040a02080142040a001011"
)
_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_ERRORS_ONLY = 3
_FIRST_DRIVER = {12: 525, 13: 580}


@dataclass(frozen=True)
class Fault:
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}. {self.fix}"


@dataclass(frozen=True)
class Driver:
    cuda_version: tuple[int, int]  # the newest that it supports
    status: int  # cuInit's
    devices: tuple[str, ...]


def cuda_usable() -> bool:
    """Whether onnxruntime is installed and really runs on the first GPU."""
    try:
        return cuda_fault(0) is None
    except SetupError:
        return False


@functools.cache
def cuda_fault(index: int) -> Fault | None:
    """What keeps onnxruntime off GPU `index`, or `None` if a trial ran there."""
    runtime = load_runtime()
    # Being listed only means that the wheel was built with CUDA.
    if CUDA not in runtime.get_available_providers():
        return runtime_clash() or Fault("The installed onnxruntime is for CPUs only", REINSTALL)
    driver = read_driver()
    major = int((getattr(runtime, "cuda_version", None) or "0").split(".")[0])
    if fault := _driver_fault(driver, index, major):
        return fault
    # Its process-wide log warns of plug-in devices and of ScatterND as each healthy session loads.
    runtime.set_default_logger_severity(_ERRORS_ONLY)
    with contextlib.redirect_stdout(io.StringIO()):  # It prints its failures.
        runtime.preload_dlls()
    failure = _trial_failure(index)
    if failure is None:
        return None
    unknown = Fault(f"A trial convolution failed: {failure}", "Check `nvidia-smi`.")
    return runtime_clash() or cudnn_clash() or _library_fault(major) or unknown


def runtime_clash() -> Fault | None:
    if len(installed_versions(*RUNTIME_PACKAGES)) < 2:
        return None
    return Fault(
        "onnxruntime and onnxruntime-gpu are both installed, and they overwrite each other",
        REINSTALL,
    )


def cudnn_clash() -> Fault | None:
    """TensorFlow's `and-cuda` extra brings the first, and onnxruntime-gpu from 1.27 the second."""
    wheels = ("nvidia-cudnn-cu12", "nvidia-cudnn-cu13")
    if len(installed_versions(*wheels)) < 2:
        return None
    return Fault(
        f"{' and '.join(wheels)} are both installed, and they overwrite each other's files",
        'Make a new environment: `pip install ".[train-gpu]"` gives TensorFlow and onnxruntime one '
        'CUDA, and ".[gpu,train]" leaves TensorFlow on the CPU.',
    )


def load_library(linux: str, windows: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(windows if sys.platform == "win32" else linux)
    except OSError:
        return None


def read_driver() -> Driver | None:
    """Ask NVIDIA's driver about itself; `None` if there is none."""
    library = load_library("libcuda.so.1", "nvcuda.dll")
    if library is None:
        return None
    version, count, device = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    status = library.cuInit(0)
    library.cuDeviceGetCount(ctypes.byref(count))
    names = []
    for ordinal in range(count.value):
        name = ctypes.create_string_buffer(256)
        library.cuDeviceGet(ctypes.byref(device), ordinal)
        library.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode())
    return Driver((version.value // 1000, version.value % 1000 // 10), status, tuple(names))


def _driver_fault(driver: Driver | None, index: int, major: int) -> Fault | None:
    if driver is None:
        return Fault(
            "No NVIDIA driver was found", "Install one, or start the container with `--gpus all`."
        )
    if driver.status not in (0, _NO_DEVICE):
        return Fault(
            f"The NVIDIA driver did not start (CUDA error {driver.status})",
            "Check `nvidia-smi`, and restart the machine if the driver was just updated.",
        )
    if not driver.devices:
        return Fault(
            "The NVIDIA driver sees no GPU", "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        )
    if index >= len(driver.devices):
        known = ", ".join(f"cuda:{i} ({name})" for i, name in enumerate(driver.devices))
        return Fault(f"There is no cuda:{index}", f"Choose from {known}.")
    newest, minor = driver.cuda_version
    if newest < major:
        older = ', or run: pip install "onnxruntime-gpu[cuda,cudnn]<1.27"' if newest == 12 else "."
        return Fault(
            f"This onnxruntime-gpu needs CUDA {major}, but the driver stops at {newest}.{minor}",
            f"Update the driver to {_FIRST_DRIVER.get(major, 'the current one')} or later{older}",
        )
    return None


def _library_fault(major: int) -> Fault | None:
    def has_cuda(version: int) -> bool:
        return all(
            load_library(f"lib{name}.so.{version}", f"{name}64_{version}.dll")
            for name in ("cudart", "cublas")
        )

    if not has_cuda(major):
        others = [str(version) for version in (11, 12, 13) if has_cuda(version)]
        found = f"only CUDA {' and '.join(others)}'s were found" if others else "they are missing"
        return Fault(
            f"This onnxruntime-gpu needs CUDA {major}'s libraries, but {found}", install_hint("gpu")
        )
    if not load_library("libcudnn.so.9", "cudnn64_9.dll"):
        return Fault("cuDNN 9 is missing", install_hint("gpu"))
    return None


def _trial_failure(index: int) -> str | None:
    runtime = load_runtime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    ones = np.ones((1, 1, 3, 3), np.float32)
    try:
        session = runtime.InferenceSession(
            TRIAL_MODEL, options, providers=[(CUDA, {"device_id": str(index)})], enable_fallback=0
        )
        if CUDA not in session.get_providers():
            return "onnxruntime could not load its CUDA provider"
        total = session.run(None, {"x": ones, "w": ones})[0].item()
    except Exception as error:  # onnxruntime's errors share no narrower base.
        return brief(error)
    return None if total == ones.size else f"it summed nine ones to {total}"
