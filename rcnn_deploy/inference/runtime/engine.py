"""`Engine`: onnxruntime on one device, for any graph."""

from __future__ import annotations

import ctypes
import functools
import numbers
import os
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.inference.runtime.devices import CPU, CUDA, TENSORRT, Device, prepare_providers
from rcnn_deploy.inference.runtime.library import load_runtime

MAX_THREADS = 1024
ON_CPU = Device(CPU)


@dataclass(frozen=True)
class Engine:
    """`profile_prefix` starts onnxruntime's profiler in each session."""

    device: Device = ON_CPU
    threads: int | None = None
    profile_prefix: str | None = None
    optimise: bool = True
    # Run the nodes in the file's order, and free each tensor at once. For graphs of many outputs.
    frugal: bool = False

    def __post_init__(self) -> None:
        threads = self.threads
        if threads is not None and not (
            isinstance(threads, numbers.Integral) and 1 <= threads <= MAX_THREADS
        ):
            raise InputError(f"threads is a whole number from 1 to {MAX_THREADS}, not {threads!r}.")

    @property
    def on_gpu(self) -> bool:
        return self.device.provider != CPU

    @property
    def has_tensorrt(self) -> bool:
        return self.device.provider == TENSORRT

    @property
    def without_tensorrt(self) -> Engine:
        """For a graph whose shapes vary, since TensorRT would rebuild its engines as they did."""
        device = replace(self.device, provider=CUDA) if self.has_tensorrt else self.device
        return replace(self, device=device)

    def open(self, model: Path | bytes, cuda_options: Mapping[str, str] | None = None) -> Any:
        """An `onnxruntime.InferenceSession`."""
        runtime = load_runtime()
        options = runtime.SessionOptions()
        # A GPU leaves the CPU only sums on sizes, and each session would start a pool for those.
        options.intra_op_num_threads = int(self.threads or self.on_gpu)
        # Errors come back as exceptions; the log would repeat them on the host's stderr.
        options.log_severity_level = 4
        # A pattern is planned and kept for every input size ever seen, so memory would keep rising.
        options.enable_mem_pattern = False
        # Workers spin between a run's operators, but give the cores back when it ends.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        if self.frugal:
            options.enable_mem_reuse = False
            options.execution_order = runtime.ExecutionOrder.PRIORITY_BASED
        if not self.optimise:
            options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        if self.device.replays:
            # It would join our Slices into uneven Splits, which copy from the host in each run.
            options.add_session_config_entry(
                "optimization.disable_specified_optimizers", "GatherSliceToSplitFusion"
            )
        if self.on_gpu:
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if self.profile_prefix is not None:
            options.enable_profiling = True
            options.profile_file_prefix = f"{self.profile_prefix}-{uuid.uuid4().hex}"
        providers = prepare_providers(self.device, model, cuda_options or {})
        session = runtime.InferenceSession(model, options, providers=providers, enable_fallback=0)
        _outlive_forks().add(session)
        return session

    def run(self, session: Any, feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Every output, by name. On a GPU, a binding for each call keeps threads apart."""
        names = [output.name for output in session.get_outputs()]
        if not self.on_gpu:
            return dict(zip(names, session.run(None, feeds), strict=True))
        binding = session.io_binding()
        self.bind_inputs(binding, feeds)
        for name in names:
            binding.bind_output(name, "cuda", self.device.index)
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return dict(zip(names, binding.copy_outputs_to_cpu(), strict=True))

    def bind_inputs(self, binding: Any, feeds: Mapping[str, np.ndarray]) -> None:
        """Copy `feeds` to where the session reads them. On the CPU, the caller must keep them."""
        for name, values in feeds.items():
            # Not bind_cpu_input, which doesn't know an input that has a default.
            binding.bind_ortvalue_input(name, load_runtime().OrtValue.ortvalue_from_numpy(values))
        binding.synchronize_inputs()

    def buffer(self, values: np.ndarray) -> Any:
        """An `onnxruntime.OrtValue` on the device, which starts as a copy of `values`."""
        place = ("cuda", self.device.index) if self.on_gpu else ("cpu", 0)
        return load_runtime().OrtValue.ortvalue_from_numpy(values.copy(), *place)


@functools.cache
def _outlive_forks() -> weakref.WeakSet[Any]:
    """Sessions that a forked child never frees: each would wait for threads that it lacks."""
    sessions: weakref.WeakSet[Any] = weakref.WeakSet()

    def keep_for_ever() -> None:
        for session in sessions:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))
        GPU_WORK.__init__()  # type: ignore[misc]

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=keep_for_ever)
    return sessions


class _Turns:
    """Many threads at once, or one alone."""

    def __init__(self) -> None:
        self._entrance, self._changed, self._inside = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def shared(self, needed: bool = True) -> Iterator[None]:
        if not needed:
            yield
            return
        with self._entrance, self._changed:
            self._inside += 1
        try:
            yield
        finally:
            with self._changed:
                self._inside -= 1
                self._changed.notify_all()

    @contextmanager
    def alone(self) -> Iterator[None]:
        with self._entrance:
            with self._changed:
                self._changed.wait_for(lambda: not self._inside)
            yield


# onnxruntime captures in CUDA's global mode, where an allocation or a copy in any other thread of
# the process fails, and spoils the capture.
GPU_WORK = _Turns()
