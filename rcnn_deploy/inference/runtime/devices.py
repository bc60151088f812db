"""From `--device` to onnxruntime's execution providers and their options."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from rcnn_deploy.core.errors import InputError, SetupError, close_match_hint
from rcnn_deploy.core.home import cache_folder
from rcnn_deploy.core.progress import warn_once
from rcnn_deploy.inference.runtime import cuda
from rcnn_deploy.inference.runtime.library import installed_versions, load_runtime

CPU = "CPUExecutionProvider"
CUDA = cuda.CUDA
TENSORRT = "TensorrtExecutionProvider"
REHEARSAL = "cpu-replay"

# TensorRT's TopK stops at 3840, short of the proposal stage's 6000. It stays with CUDA.
NOT_FOR_TENSORRT = ("TopK",)

Providers = list[tuple[str, dict[str, str]]]


@dataclass(frozen=True)
class Device:
    provider: str
    index: int = 0
    # Whether a `--target cuda` file is replayed. On the CPU, that only rehearses a GPU's run.
    replays: bool = False
    # TF32 keeps 10 bits of each factor, which moves boxes by 0.03 px, so an fp32 file goes without.
    # An fp16 file needs it: turning it off takes every convolution off the tensor cores.
    tf32: bool = False


def parse_device(name: str) -> Device | None:
    """Read `cpu`, `cuda[:N]`, `tensorrt[:N]` or `cpu-replay`; `None` for `auto`."""
    text = str(name).strip().lower()
    if text in ("auto", "cpu", REHEARSAL):
        return None if text == "auto" else Device(CPU, replays=text == REHEARSAL)
    match = re.fullmatch(r"(cuda|tensorrt)(?::([0-9]{1,4}))?", text)
    if match is None:
        hint = close_match_hint(text, ("auto", "cpu", "cuda", "tensorrt"))
        raise InputError(f"The device is auto, cpu, cuda, cuda:N or tensorrt, not {name!r}.{hint}")
    return Device(CUDA if match[1] == "cuda" else TENSORRT, int(match[2] or 0), replays=True)


def choose_device(name: str) -> Device:
    """The device called `name`, if it works here. Only `auto` settles for the CPU."""
    device = parse_device(name)
    if device is None:
        fault = cuda.cuda_fault(0)
        if fault and (CUDA in load_runtime().get_available_providers() or cuda.runtime_clash()):
            warn_once(f"Running on the CPU. {fault}")
        return Device(CPU) if fault else Device(CUDA, replays=True)
    if device.provider != CPU and (fault := cuda.cuda_fault(device.index)):
        raise SetupError(f"The device {name} can't be used. {fault}")
    if device.provider == TENSORRT and TENSORRT not in load_runtime().get_available_providers():
        raise provider_error(device)
    return device


def provider_error(device: Device) -> SetupError:
    """For a provider that onnxruntime left out of a session, which it does without raising."""
    if device.provider == TENSORRT:
        return SetupError(
            "onnxruntime could not load TensorRT. Install the TensorRT that this onnxruntime-gpu "
            "was built for (see docs/gpu.md), or use --device cuda."
        )
    return SetupError("onnxruntime could not start CUDA. Run `rcnn-deploy doctor` for the cause.")


def prepare_providers(
    device: Device, model: Path | bytes, cuda_extras: Mapping[str, str]
) -> Providers:
    """The providers in order of preference, with what they need loaded or made."""
    if device.provider == CPU:
        return [(CPU, {})]
    cuda_options = {
        "device_id": str(device.index),
        # The default times every algorithm again for each new shape.
        "cudnn_conv_algo_search": "HEURISTIC",
        "use_tf32": str(int(device.tf32)),
        **cuda_extras,
    }
    providers: Providers = [(CUDA, cuda_options), (CPU, {})]
    if device.provider == TENSORRT:
        # TensorRT's wheel loads its libraries on import; a system install needs nothing.
        with contextlib.suppress(ImportError):
            import_module("tensorrt_libs")
        if not device.tf32:  # onnxruntime has no such option for TensorRT.
            os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        cache = str(_make_engine_cache(device, model))
        tensorrt_options = {
            "device_id": str(device.index),
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": cache,
            "trt_timing_cache_enable": "True",
            "trt_timing_cache_path": cache,
            "trt_op_types_to_exclude": ",".join(NOT_FOR_TENSORRT),
        }
        providers.insert(0, (TENSORRT, tensorrt_options))
    return providers


def _make_engine_cache(device: Device, model: Path | bytes) -> Path:
    """A folder for this model's engines alone.

    onnxruntime names an engine after the graph but not its weights, so a retrained model would
    silently run the old one's engine from a shared folder.
    """
    if isinstance(model, bytes):
        key = hashlib.sha256(model)
    else:
        with model.open("rb") as file:
            key = hashlib.file_digest(file, hashlib.sha256)
    driver = cuda.read_driver()
    built_with = (
        load_runtime().__version__,
        installed_versions("tensorrt", "tensorrt-cu12-libs", "tensorrt-cu13-libs"),
        driver and driver.devices[device.index],
    )
    key.update(repr(built_with).encode())
    folder = cache_folder() / "tensorrt" / key.hexdigest()[:24]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"Can't make the TensorRT cache {folder}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that can be written."
        ) from error
    return folder
