"""`Session`: one ONNX file loaded on one device, taking and giving the contract's arrays."""

from __future__ import annotations

import numbers
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.errors import InputError, SetupError
from rcnn_deploy.core.spec import MAX_POOLED_VALUES
from rcnn_deploy.inference.cuda import cuda_usable
from rcnn_deploy.inference.devices import (
    CPU,
    Device,
    choose_device,
    prepare_providers,
    provider_error,
)
from rcnn_deploy.inference.runtime import brief, load_runtime

__all__ = ["Node", "Session", "check_threshold", "cuda_usable"]

MAX_THREADS = 1024
# On a CPU, batching pays up to this many canvas pixels a run. More only spills out of the cache.
CPU_RUN_PIXELS = 256 * 512
_CHECKPOINT_SIGNATURES = (b"\x89HDF", b"PK\x03\x04")


class Node(NamedTuple):
    name: str
    op_type: str

    def __str__(self) -> str:
        return f"{self.name} ({self.op_type})"


class Session:
    """An exported model, ready to run. Any number of threads may call `run` at once.

    `exact` turns TF32 off on a GPU. `profile_prefix` starts onnxruntime's profiler.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "auto",
        threads: int | None = None,
        *,
        exact: bool = False,
        profile_prefix: str | None = None,
    ) -> None:
        source = model if isinstance(model, bytes) else Path(model)
        self.name = "The model" if isinstance(source, bytes) else str(source)
        _check_file(source, self.name)
        self._device = choose_device(device)
        options = _options(self._device, threads, profile_prefix)
        providers = prepare_providers(self._device, source, exact)
        runtime = load_runtime()
        try:
            self._session = runtime.InferenceSession(
                source, options, providers=providers, enable_fallback=0
            )
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise self._load_error(error) from error
        # The provider that takes the graph first, by onnxruntime's name for it.
        self.provider: str = self._session.get_providers()[0]
        if self.provider != self._device.provider:
            raise provider_error(self._device)
        metadata = self._session.get_modelmeta().custom_metadata_map
        self.info = contract.ModelInfo.from_metadata(metadata, self.name)
        self._outputs = [output.name for output in self._session.get_outputs()]
        # (batch, height, width) for a file exported with --fixed-shape.
        self.fixed_shape = self._read_signature()

    def _load_error(self, error: Exception) -> Exception:
        if "protobuf" in str(error).lower():
            return InputError(
                f"{self.name} is not an ONNX file, or is cut short. Copy or export it again."
            )
        if self.on_gpu:
            return SetupError(
                f"{self.name} did not load on {self._device.provider}: {brief(error)}. "
                "Check the file with --device cpu and the GPU with `rcnn-deploy doctor`."
            )
        return InputError(
            f"onnxruntime can't load {self.name}: {brief(error)}. "
            "Make the file with `rcnn-deploy export`."
        )

    def _read_signature(self) -> tuple[int, int, int] | None:
        inputs = self._session.get_inputs()
        taken = [(given.name, given.type, len(given.shape)) for given in inputs]
        missing = set(contract.output_names(self.info.spec)) - set(self._outputs)
        if taken != [(contract.IMAGES, "tensor(uint8)", 4)] or missing:
            raise InputError(
                f"{self.name} lacks the inputs or outputs that its metadata promises, so another "
                "tool has changed it. Export it again."
            )
        batch, height, width = sizes = inputs[0].shape[:3]
        return (batch, height, width) if all(isinstance(size, int) for size in sizes) else None

    @property
    def on_gpu(self) -> bool:
        return self._device.provider != CPU

    def check_size(self, height: int, width: int) -> None:
        """Raise unless the model can take an image of this size."""
        if self.fixed_shape and self.fixed_shape[1:] != (height, width):
            _, rows, columns = self.fixed_shape
            raise InputError(
                f"{self.name} was exported with --fixed-shape for images {columns} wide and {rows} "
                f"high, and this one is {width} wide and {height} high. Resize the image, or "
                "export without --fixed-shape."
            )
        place(self.info.spec, height, width)

    def run(
        self, images: np.ndarray, score_threshold: float | None = None
    ) -> dict[str, np.ndarray]:
        """Every output of the graph, by name, for uint8 [batch, height, width, (r, g, b)]."""
        if images.dtype != np.uint8 or images.shape[3:] != (3,) or images.size == 0:
            raise InputError(
                "Expected a uint8 batch of shape (batch, height, width, 3), but got "
                f"{images.dtype.name} of shape {images.shape}."
            )
        self.check_size(*images.shape[1:3])
        if self.fixed_shape and self.fixed_shape[0] != len(images):
            raise InputError(
                f"{self.name} was exported with --fixed-shape for batches of "
                f"{self.fixed_shape[0]}, not {len(images)}."
            )
        # CUDA's Gather counts its elements in 32 bits, and would wrap without an error.
        most = (MAX_POOLED_VALUES - 1) // self.info.spec.gathered_values
        if self.on_gpu and len(images) > most:
            raise InputError(f"On a GPU, this model takes batches up to {most}, not {len(images)}.")
        feeds = {contract.IMAGES: np.ascontiguousarray(images)}
        if score_threshold is not None:
            check_threshold(score_threshold)
            feeds[contract.SCORE_THRESHOLD] = np.array(score_threshold, np.float32)
        try:
            values = self._run_bound(feeds) if self.on_gpu else self._session.run(None, feeds)
        except Exception as error:
            batch, height, width, _ = images.shape
            raise SetupError(
                f"{self.name} failed on {self.provider} with a batch of {batch} at "
                f"{width}×{height}: {brief(error)}. If memory ran out, lower the batch size."
            ) from error
        return dict(zip(self._outputs, values, strict=True))

    def run_in_parts(
        self, images: np.ndarray, score_threshold: float | None = None
    ) -> dict[str, np.ndarray]:
        """`run`'s results, with the batch cut up where that is faster."""
        rows, columns = place(self.info.spec, *images.shape[1:3]).canvas
        size = max(CPU_RUN_PIXELS // (rows * columns), 1)
        if self.on_gpu or self.fixed_shape or len(images) <= size:
            return self.run(images, score_threshold)
        starts = range(0, len(images), size)
        parts = [self.run(images[start : start + size], score_threshold) for start in starts]
        return {name: np.concatenate([part[name] for part in parts]) for name in self._outputs}

    def _run_bound(self, feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
        """One copy to the GPU and one back. A binding for each call keeps threads apart."""
        binding = self._session.io_binding()
        for name, value in feeds.items():
            # Not bind_cpu_input, which doesn't know an input that has a default.
            binding.bind_ortvalue_input(name, load_runtime().OrtValue.ortvalue_from_numpy(value))
        for name in self._outputs:
            binding.bind_output(name, "cuda", self._device.index)
        binding.synchronize_inputs()
        self._session.run_with_iobinding(binding)
        binding.synchronize_outputs()
        return binding.copy_outputs_to_cpu()

    def cpu_nodes(self) -> list[Node]:
        """The nodes that fell back to the CPU under a GPU provider; none in a CPU session."""
        if not self.on_gpu:
            return []
        return [
            Node(node.name, node.op_type)
            for subgraph in self._session.get_provider_graph_assignment_info()
            if subgraph.ep_name == CPU
            for node in subgraph.get_nodes()
        ]

    def end_profiling(self) -> Path:
        """Stop the profiler that `profile_prefix` started, and return its JSON trace."""
        return Path(self._session.end_profiling())


def check_threshold(value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"The score threshold is a number from 0 to 1, not {value!r}.")


def _check_file(model: Path | bytes, name: str) -> None:
    if isinstance(model, bytes):
        start = model[:4]
    else:
        try:
            with model.open("rb") as file:
                start = file.read(4)
        except OSError as error:
            raise InputError(f"Can't read the model {name}: {error.strerror}.") from None
    if not start:
        raise InputError(f"{name} is empty. Copy or export it again.")
    if start in _CHECKPOINT_SIGNATURES:
        raise InputError(
            f"{name} is a checkpoint, not an ONNX file. Convert it with `rcnn-deploy export`."
        )


def _options(device: Device, threads: int | None, profile_prefix: str | None) -> Any:
    options = load_runtime().SessionOptions()
    if threads is not None:
        if not isinstance(threads, numbers.Integral) or not 1 <= threads <= MAX_THREADS:
            raise InputError(f"threads is a whole number from 1 to {MAX_THREADS}, not {threads!r}.")
        options.intra_op_num_threads = int(threads)
    # Errors come back as exceptions; the log would repeat them on the host's stderr.
    options.log_severity_level = 4
    # A pattern is planned and kept for every input size ever seen, so memory would keep rising.
    options.enable_mem_pattern = False
    # Workers spin between a run's operators, but give the cores back when it ends.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if device.provider != CPU:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if profile_prefix is not None:
        options.enable_profiling = True
        options.profile_file_prefix = profile_prefix
    return options
