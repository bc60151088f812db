"""`Session`: one ONNX file loaded on one device, taking and giving the contract's arrays."""

from __future__ import annotations

import numbers
import os
import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rcnn_deploy.core import contract
from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.errors import InputError, RcnnDeployError, SetupError
from rcnn_deploy.core.progress import warn_once
from rcnn_deploy.core.replay_map import ReplayMap
from rcnn_deploy.core.spec.model import MAX_POOLED_VALUES, PredictorSpec, gathered_values
from rcnn_deploy.inference.runtime.devices import (
    CPU,
    TENSORRT,
    choose_device,
    parse_device,
    provider_error,
)
from rcnn_deploy.inference.runtime.engine import GPU_WORK, ON_CPU, Engine
from rcnn_deploy.inference.runtime.library import brief
from rcnn_deploy.inference.runtime.model_file import ModelFile

if TYPE_CHECKING:
    from rcnn_deploy.inference.replay.replayer import Replayer

# On a CPU, batching pays up to this many canvas pixels a run. More only spills out of the cache.
CPU_RUN_PIXELS = 256 * 512
_NO_VERSION = 2**63 - 1  # What onnxruntime reports for a file that states none.
HEAVY_OPERATORS = ("Conv", "MatMul", "Gemm", "Pool", "Resize", "NonMax", "TopK", "Softmax")


class Node(NamedTuple):
    name: str
    op_type: str

    @property
    def is_heavy(self) -> bool:
        return any(part in self.op_type for part in HEAVY_OPERATORS)

    def __str__(self) -> str:
        return f"{self.name} ({self.op_type})"


class Session:
    """An exported model, ready to run. Any number of threads may call `run` at once.

    `profile_prefix` starts onnxruntime's profiler. Without `optimise`, it loads faster to be read.
    Without `capture_any_time`, a GPU captures only in `warm_up`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        device: str = "auto",
        threads: int | None = None,
        *,
        profile_prefix: str | None = None,
        capture_any_time: bool = True,
        optimise: bool = True,
    ) -> None:
        self._file, self.capture_any_time = ModelFile(model), capture_any_time
        self.name = self._file.name
        chosen = choose_device(device)
        if chosen.provider != CPU:  # The file's precision decides how a GPU is set up.
            self._open(Engine(threads=1, optimise=False))
            chosen = replace(chosen, tf32=self.info.precision == "fp16")
            if self.info.precision == "int8" and parse_device(device) is None:
                chosen = ON_CPU
        self._open(Engine(chosen, threads, profile_prefix, optimise))
        if self.on_gpu and self.info.target == "cpu":
            is_int8 = self.info.precision == "int8"
            how = (
                "CUDA can't run its int8 layers" if is_int8 else "it runs as a plain graph on CUDA"
            )
            warn_once(
                f"{self.name} was exported for a CPU, so {how}, which makes it slower. "
                "Export with --target cuda --precision fp16."
            )

    def _open(self, engine: Engine) -> None:
        self._engine = engine.without_tensorrt
        # Runs side by side would each need the card's memory, for no more speed.
        self._turn = threading.Lock() if engine.on_gpu else nullcontext()
        try:
            with GPU_WORK.shared(engine.on_gpu):
                self._session = self._engine.open(self._file.source)
        except RcnnDeployError:
            raise
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise self._load_error(error) from error
        # The provider that takes the graph first, by onnxruntime's name for it.
        self.provider: str = self._session.get_providers()[0]
        if self.provider != self._engine.device.provider:
            raise provider_error(self._engine.device)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        version = self._session.get_modelmeta().version
        self.graph_version: int = 0 if version == _NO_VERSION else version
        self.info = contract.Metadata[PredictorSpec].from_metadata(self.metadata, self.name)
        outputs = [output.name for output in self._session.get_outputs()]
        self.fixed_shape = self._read_signature(outputs)
        self._outputs = [name for name in outputs if name != contract.INSTANCES]
        self.replayer = self._make_replayer(engine)
        if self.replayer:
            self.provider = engine.device.provider
        self._process = os.getpid()

    def _make_replayer(self, engine: Engine) -> Replayer | None:
        as_exported = self._outputs == contract.output_names(self.info.spec)
        if not (engine.device.replays and self.info.target == "cuda" and as_exported):
            return None
        try:
            if replay_map := ReplayMap.from_metadata(self.metadata):
                from rcnn_deploy.core.graph.unpasting import without_pasting
                from rcnn_deploy.inference.replay.replayer import Replayer

                content = without_pasting(self.content()) if self.info.paste else self.content()
                file = (content, replay_map, self.info, self.fixed_shape)
                with GPU_WORK.shared(engine.on_gpu):
                    return Replayer(engine, *file, self.capture_any_time)
            reason = f"{self.name} lacks what this version's replay needs. Export it again"
        except ImportError as error:
            reason = f'replay needs {error.name}, which comes with: pip install ".[gpu]"'
        except Exception as error:
            reason = f"{self.name} has a graph that replay can't cut up ({brief(error)})"
        where = " on CUDA" * engine.has_tensorrt
        warn_once(f"Running the plain graph{where}, which is slower, as {reason}.")
        return None

    def content(self) -> bytes:
        """The file as it was loaded."""
        return self._file.content()

    def _load_error(self, error: Exception) -> Exception:
        if "protobuf" in str(error).lower():
            return InputError(
                f"{self.name} is not an ONNX file, or is cut short. Copy or export it again."
            )
        if self.on_gpu:
            return SetupError(
                f"{self.name} did not load on {self._engine.device.provider}: {brief(error)}. "
                "Check the file with --device cpu and the GPU with `rcnn-deploy doctor`."
            )
        return InputError(
            f"onnxruntime can't load {self.name}: {brief(error)}. "
            "Make the file with `rcnn-deploy export`."
        )

    def _read_signature(self, outputs: list[str]) -> contract.BatchShape | None:
        inputs = self._session.get_inputs()
        taken = [(given.name, given.type, len(given.shape)) for given in inputs]
        missing = set(self.info.outputs) - set(outputs)
        if taken != [(contract.IMAGES, "tensor(uint8)", 4)] or missing:
            raise InputError(
                f"{self.name} lacks the inputs or outputs that its metadata promises, so another "
                "tool has changed it. Export it again."
            )
        batch, height, width = sizes = inputs[0].shape[:3]
        return (batch, height, width) if all(isinstance(size, int) for size in sizes) else None

    @property
    def on_gpu(self) -> bool:
        return self._engine.on_gpu

    @property
    def replaying(self) -> bool:
        return self.replayer is not None and not self.replayer.failed

    @property
    def where(self) -> str:
        """Where it runs, in a word or two."""
        by_replay = self.replaying and self.provider != TENSORRT
        return self.provider.removesuffix("ExecutionProvider") + " by replay" * by_replay

    @property
    def largest_batch(self) -> int | None:
        """CUDA's Gather counts its elements in 32 bits, and would wrap without an error."""
        images = (MAX_POOLED_VALUES - 1) // gathered_values(self.info.spec)
        return max(images, 1) if self.on_gpu else None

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

    def warm_up(self, shapes: Sequence[contract.BatchShape], objects: int = 0) -> None:
        """Get ready for batches of images of these shapes, with up to `objects` in each image."""
        for shape in shapes:
            self.check_size(*shape[1:])
        self._check_process()
        if self.replayer:
            self.replayer.warm_up(shapes, objects)
        if not self.replaying:  # A first run plans the kernels, and fills the pool of memory.
            by_canvas = {(s[0], place(self.info.spec, *s[1:]).canvas): s for s in shapes}
            for shape in by_canvas.values():
                self.run_in_parts(np.zeros((*shape, 3), np.uint8), None)

    def run(
        self, images: np.ndarray, score_threshold: float | None = None, *, paste: bool = False
    ) -> dict[str, np.ndarray]:
        """The graph's outputs, by name, for uint8 [batch, height, width, (r, g, b)].

        A `--paste` file works out its instance map only with `paste`.
        """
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
        if (most := self.largest_batch) and len(images) > most:
            raise InputError(f"On a GPU, this model takes batches up to {most}, not {len(images)}.")
        feeds = {contract.IMAGES: np.ascontiguousarray(images)}
        if score_threshold is not None:
            check_threshold(score_threshold)
            feeds[contract.SCORE_THRESHOLD] = np.array(score_threshold, np.float32)
        if self.info.paste:
            feeds[contract.PASTE] = np.array(paste, np.int32)
        self._check_process()
        if self.replayer and not paste:
            least = self.info.spec.score_threshold if score_threshold is None else score_threshold
            if outputs := self.replayer.run(feeds[contract.IMAGES], float(least)):
                return outputs
        try:
            with self._turn, GPU_WORK.shared(self.on_gpu):
                outputs = self._engine.run(self._session, feeds)
        except Exception as error:
            batch, height, width, _ = images.shape
            raise SetupError(
                f"{self.name} failed on {self.provider} with a batch of {batch} at "
                f"{width}×{height}: {brief(error)}. If memory ran out, lower the batch size."
            ) from error
        return outputs if paste else {name: outputs[name] for name in self._outputs}

    def _check_process(self) -> None:
        """A forked child has none of its parent's threads, so its own session is the faster one."""
        if self._process == os.getpid():
            return
        if self.on_gpu:
            raise SetupError(
                "CUDA does not survive a fork. Make the Predictor in each worker process, "
                "as gunicorn does without --preload."
            )
        self._process, self.replayer = os.getpid(), None
        if self._engine.threads != 1 and self._file.is_unchanged:
            self._open(self._engine)

    def run_in_parts(
        self, images: np.ndarray, score_threshold: float | None = None
    ) -> dict[str, np.ndarray]:
        """`run`'s results, with the batch cut up where that is faster or it is too large."""
        rows, columns = place(self.info.spec, *images.shape[1:3]).canvas
        size = self.largest_batch or max(CPU_RUN_PIXELS // (rows * columns), 1)
        self._check_process()
        if self.replaying and not self.on_gpu:
            size = len(images)
        may_split = min(len(images), size) > 1 and not self.fixed_shape
        if may_split and self.replayer and self.replayer.replays_singly(images[:size]):
            size = 1
        if self.fixed_shape or len(images) <= size:
            return self.run(images, score_threshold)
        starts = range(0, len(images), size)
        parts = [self.run(images[start : start + size], score_threshold) for start in starts]
        return {name: np.concatenate([part[name] for part in parts]) for name in self._outputs}

    def cpu_nodes(self) -> list[Node]:
        """The work that a GPU leaves to the CPU, but for sums on sizes, which belong there."""
        if not self.on_gpu:
            return []
        nodes = [
            Node(node.name, node.op_type)
            for subgraph in self._session.get_provider_graph_assignment_info()
            if subgraph.ep_name == CPU
            for node in subgraph.get_nodes()
        ]
        if not find_spec("onnx_ir"):
            return [node for node in nodes if node.is_heavy]
        from rcnn_deploy.core.graph.editing import downstream, parse

        images = parse(self.content()).graph.inputs[0]
        on_pixels = {node.name for node in downstream(images, through_shapes=False)}
        return [node for node in nodes if node.is_heavy or node.name in on_pixels]

    def end_profiling(self) -> Path:
        """Stop the profiler that `profile_prefix` started, and return its JSON trace."""
        return Path(self._session.end_profiling())


def check_threshold(value: object) -> None:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise InputError(f"The score threshold is a number from 0 to 1, not {value!r}.")
